"""Measures on a chat model what an FP8 cache costs and what n-gram drafts gain.

The passages are paragraphs of newstest2014's English.
"""

import json
import math
import os
import unicodedata
from pathlib import Path

from harness import Json, Study, make_parser, read_lines, read_records, write_lines

LINES_A_PASSAGE = 6
REWRITE = "Correct the spelling in this text. Repeat the whole text and change nothing else.\n\n"
SAMPLING = "--sample --temperature 1 --top-k 0 --top-p 1 --max-tokens 128 --top-logprobs 1"
QUESTIONS = [
    "Explain why the sky is blue.",
    "Write a short story about a lighthouse keeper.",
    "What should I see on a weekend in Rome?",
    "How does a vaccine work?",
]


class Generation:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.model = ["-m", study.args.model, *study.args.options.split()]
        lines = read_lines(study.args.data / "newstest2014.en")
        self.lines = [unicodedata.normalize("NFC", line.strip()) for line in lines]

    def passages(self, count: int, lines: int) -> list[str]:
        starts = range(0, len(self.lines), len(self.lines) // count)[:count]
        return [" ".join(self.lines[start : start + lines]) for start in starts]

    def write(self, records: list[Json]) -> Path:
        return write_lines(self.study.scratch / "in.jsonl", [json.dumps(r) for r in records])

    def run(self, command: str, records: list[Json], *options: object) -> list[Json]:
        output = self.study.scratch / "out.jsonl"
        self.study.xfrun(command, *self.model, "-i", self.write(records), "-o", output, *options)
        return read_records(output)

    def cache(self) -> None:
        """Samples with the FP8 cache, and scores the same tokens in a pass that has no cache."""
        passages = self.passages(self.study.args.passages, 2 * LINES_A_PASSAGE)
        source, ids = self.write([{"text": t} for t in passages]), self.study.scratch / "ids.jsonl"
        model = self.study.args.model
        self.study.execute(
            [self.study.args.xfrun, "tokenize", "-m", model, "-i", source, "-o", ids]
        )
        prompts = [{"ids": record["ids"]} for record in read_records(ids)]
        answers = self.run("generate", prompts, "--ids", "--cache-dtype", "fp8", *SAMPLING.split())
        both = [{"ids": p["ids"] + a["ids"]} for p, a in zip(prompts, answers, strict=True)]
        gaps = [
            exact - rough
            for answer, score in zip(answers, self.run("score", both, "--ids"), strict=True)
            for rough, exact in zip(
                answer["token_scores"], score["token_scores"][-len(answer["ids"]) :], strict=True
            )
        ]
        # Over samples, each of these terms has the divergence as its mean, and none is negative.
        divergence = sum(math.expm1(gap) - gap for gap in gaps) / len(gaps)
        context = sum(len(prompt["ids"]) for prompt in prompts) / len(prompts)
        note = f"{len(gaps):,} tokens after {len(prompts)} prompts of about {context:.0f}"
        self.study.figure("FP8 cache, KL divergence in nats a token", divergence, note)

    def drafts(self, name: str, prompts: list[str], goal: float) -> None:
        source = self.write([{"text": prompt} for prompt in prompts])
        words = ["chat", *self.model, "-i", source, "--batch", 1, "--max-tokens", 200, "-v"]
        plain, drafted = (self.study.xfrun(*words, *more) for more in ([], ["--draft", "ngram"]))
        if not self.study.on_card and plain.stdout != drafted.stdout:
            raise RuntimeError("drafts changed the output")
        stepping = [run.said(r"steps ([\d.]+) s") for run in (plain, drafted)]
        whole = [run.said(r"% of ([\d.]+) s") for run in (plain, drafted)]
        accepted, made = drafted.said(r"(\d+) of \d+ drafts"), drafted.said(r"of (\d+) drafts")
        note = f"{stepping[0] / stepping[1]:.2f} without the prompts; {accepted:.0f} of {made:.0f}"
        name = f"speed-up by n-gram drafts, {name}"
        self.study.figure(name, whole[0] / whole[1], f"{note} stood", least=goal)

    def rewrite(self) -> None:
        passages = self.passages(len(QUESTIONS), LINES_A_PASSAGE)
        prompts = [REWRITE + text.replace(" the ", " teh ", 2) for text in passages]
        self.drafts("rewriting", prompts, 1.8)


def main() -> None:
    folder = os.environ.get("XFRUN_WMT_DIR")
    parser = make_parser(__doc__, ["cache", "rewrite", "answer"])
    parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-360M-Instruct")
    parser.add_argument(
        "--data", type=Path, default=folder, required=not folder, help="holds newstest2014.en"
    )
    parser.add_argument("--passages", type=int, default=12, help="for the cache")
    parser.add_argument("--options", default="", help="for every run, such as '--threads 1'")
    parser.set_defaults(command_limit=600)
    study = Study("generation", parser.parse_args())
    generation = Generation(study)
    study.run(
        {
            "cache": generation.cache,
            "rewrite": generation.rewrite,
            "answer": lambda: generation.drafts("answering", QUESTIONS, 0.95),
        }
    )
    study.finish()


if __name__ == "__main__":
    main()
