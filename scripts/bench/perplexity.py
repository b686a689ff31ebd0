"""Measures what 8-bit weights cost a language model, on paragraphs of newstest2014's English."""

import math
from functools import cache, partial

from harness import Study, make_parser, read_records, write_lines
from translation import TestSet, add_options

LINES_A_PARAGRAPH = 10


@cache
def perplexity(study: Study, *options: str) -> tuple[float, int]:
    lines = TestSet(study.args).sources
    starts = range(0, len(lines), LINES_A_PARAGRAPH)
    paragraphs = [" ".join(lines[start : start + LINES_A_PARAGRAPH]) for start in starts]
    source = write_lines(study.scratch / "source.txt", paragraphs)
    output = study.scratch / "scores.jsonl"
    study.xfrun("score", "-m", study.args.model, "-i", source, "-o", output, *options)
    scores = [score for record in read_records(output) for score in record["token_scores"]]
    return math.exp(-sum(scores) / len(scores)), len(scores)


def compare(study: Study, kind: str) -> None:
    exact, tokens = perplexity(study, "--dtype", "fp32")
    rough, _ = perplexity(study, "--quantize", kind)
    note = f"{rough:.2f} against {exact:.2f} in fp32, over {tokens:,} tokens"
    goal = {"most": 2} if kind == "int8" else {}
    study.figure(f"{kind}, % rise in perplexity", 100 * (rough / exact - 1), note, **goal)


def main() -> None:
    kinds = ["int8", "fp8"]
    parser = make_parser(__doc__, kinds)
    add_options(parser, "GPT-2")
    parser.set_defaults(lines=300, command_limit=600)
    study = Study("perplexity", parser.parse_args())
    study.run({kind: partial(compare, study, kind) for kind in kinds})
    study.finish()


if __name__ == "__main__":
    main()
