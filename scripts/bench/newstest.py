"""Translates newstest2014 at beam 4 with transformers in fp32 and with xfrun in each precision.

Those runs pass --raw. The part `defaults` measures what cutting into sentences, protecting and
repairing do to BLEU, with one sentence a line and with four.

transformers' output is saved, and used again while the weights and the lines are the same.
"""

import hashlib
import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

from harness import Json, Study, make_parser, read_records, write_json, write_lines
from translation import DIRECTION, TestSet, add_options, count_equal, joined

# For each of xfrun's parts: the weight files, the options and how much BLEU it may lose.
RUNS = {
    "fp32": (["pb", "h5"], ["--dtype", "fp32"], 0.3),
    "half": (["pb", "h5"], [], 0.3),
    "int8": (["pb"], ["--quantize", "int8"], 0.3),
    "fp8": (["pb"], ["--quantize", "fp8"], 0.5),
}
PARAGRAPH = 4  # sentences


class Newstest:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.test = TestSet(study.args)
        self.source = write_lines(study.scratch / "source.txt", self.test.sources)
        background = ThreadPoolExecutor()
        self.files = {
            form: background.submit(study.convert, study.args.model, f"model.{form}")
            for form in ("pb", "h5")
        }
        self.saved: Path = study.args.reference or study.args.out / "newstest-transformers.json"
        digest = hashlib.sha256((study.args.model / "model.safetensors").read_bytes())
        digest.update(self.source.read_bytes())
        self.fingerprint = digest.hexdigest()
        self.peer: Json = json.loads(self.saved.read_text()) if self.saved.exists() else {}
        if self.peer.get("fingerprint") != self.fingerprint:
            self.peer = {}

    def transformers(self) -> None:
        args = self.study.args
        if not self.peer:
            from peer_translation import Translator

            translator = Translator(args.model, args.device, "float32")
            self.peer = translator.timed(self.test.sources, args.peer_batch)
            self.peer["bleu"] = self.test.bleu(self.peer["texts"])
            self.peer["fingerprint"] = self.fingerprint
            write_json(self.saved, self.peer)
        note = f"{self.peer['seconds']:.2f} s at batch {self.peer['batch']}"
        self.study.figure("transformers fp32, BLEU", self.peer["bleu"], note)

    def xfrun(self, part: str) -> None:
        forms, options, allowance = RUNS[part]
        for form in forms:
            output = self.study.scratch / f"{part}-{form}.jsonl"
            files = ["-m", self.files[form].result(), "-i", self.source, "-o", output]
            run = self.study.xfrun("translate", *files, *DIRECTION, "--raw", *options)
            self.study.keep(form, run.stderr)
            texts = [record["text"] for record in read_records(output)]
            name = f"xfrun {part} from .{form}"
            note = f"{run.seconds:.2f} s; {run.wall_seconds:.2f} s with loading"
            goal = {"least": self.peer["bleu"] - allowance} if self.peer else {}
            self.study.figure(f"{name}, BLEU", self.test.bleu(texts), note, **goal)
            if self.peer:
                equal = count_equal(texts, self.peer["texts"])
                goal = {"least": 99} if part == "fp32" else {}
                share, note = 100 * equal / len(texts), f"{equal} of {len(texts)}"
                self.study.figure(f"{name}, % of lines equal", share, note, **goal)

    def translate(self, name: str, lines: list[str], *options: str) -> list[str]:
        source = write_lines(self.study.scratch / f"{name}.en", lines)
        output = source.with_suffix(".jsonl")
        files = ["-m", self.files["pb"].result(), "-i", source, "-o", output]
        self.study.keep(name, self.study.xfrun("translate", *files, *DIRECTION, *options).stderr)
        return [record["text"] for record in read_records(output)]

    def defaults(self) -> None:
        test, figure = self.test, self.study.figure
        raw, apart = (
            self.translate("raw", test.sources, "--raw"),
            self.translate("apart", test.sources),
        )
        figure("a sentence a line with --raw, BLEU", test.bleu(raw))
        note = f"{len(raw) - count_equal(raw, apart)} of {len(raw)} lines differ from --raw"
        figure("a sentence a line, BLEU", test.bleu(apart), note, least=test.bleu(raw) - 0.1)
        paragraphs = joined(test.sources, PARAGRAPH)
        goal = test.bleu(joined(apart, PARAGRAPH), PARAGRAPH)
        figure("run apart and then joined in fours, BLEU", goal)
        together = self.translate("joined", paragraphs)
        figure("four sentences a line, BLEU", test.bleu(together, PARAGRAPH), least=goal - 1)
        uncut = self.translate("joined-raw", paragraphs, "--raw")
        figure("four sentences a line with --raw, BLEU", test.bleu(uncut, PARAGRAPH))


def main() -> None:
    parser = make_parser(__doc__, ["transformers", *RUNS, "defaults"])
    add_options(parser)
    parser.add_argument("--reference", type=Path, help="where transformers' output is saved")
    parser.add_argument("--peer-batch", type=int, default=512)
    study = Study("newstest", parser.parse_args())
    test = Newstest(study)
    precisions = {part: partial(test.xfrun, part) for part in RUNS}
    study.run({"transformers": test.transformers, **precisions, "defaults": test.defaults})
    study.finish()


if __name__ == "__main__":
    main()
