"""Translates many copies of newstest2014, text file to text file, in the default precision.

The parts: xfrun's rate and how busy it keeps the card; what the defaults cost against --raw;
transformers' rate on one copy; a second run; fixed batches; ten times the lines; other batch
sizes; and what --reproducible gives and costs.
"""

import importlib
from dataclasses import dataclass
from functools import cached_property

from harness import Run, Study, integers, make_parser, read_lines, write_lines
from translation import DIRECTION, TestSet, add_options, count_equal
from usage import Usage, run_watched

PARTS = ["rate", "raw", "repeat", "fixed", "scaling", "batches", "reproducible", "transformers"]


@dataclass
class Pass:
    lines: list[str]
    run: Run
    usage: Usage


class Corpus:
    def __init__(self, study: Study) -> None:
        self.study, self.copies = study, study.args.copies
        self.test = TestSet(study.args)

    def translate(self, name: str, copies: int, *options: object) -> Pass:
        study = self.study
        source = write_lines(study.scratch / f"{name}.en", self.test.sources * copies)
        output = source.with_suffix(".de")
        files = ["-m", study.convert(study.args.model, "model.pb"), "-i", source, "-o", output]
        command = study.command("translate", *files, *DIRECTION, *options)
        run, usage = run_watched(study, command, busy=name == "whole")
        study.keep(name, {"stderr": run.stderr, "wall_seconds": run.wall_seconds, **vars(usage)})
        lines = read_lines(output)
        if len(lines) != copies * len(self.test.sources):
            raise RuntimeError(f"{len(lines)} lines came out of {name}")
        return Pass(lines, run, usage)

    @cached_property
    def whole(self) -> Pass:
        return self.translate("whole", self.copies)

    def rate(self) -> None:
        whole = self.whole
        note = f"{len(whole.lines):,} lines in {whole.run.seconds:.2f} s"
        note += f"; {whole.run.wall_seconds:.2f} s with loading"
        self.study.figure("xfrun, tokens a second", whole.run.rate, note)
        self.study.figure("xfrun, BLEU", self.test.bleu(whole.lines[: len(self.test.sources)]))
        if whole.usage.busy_seconds:
            share = 100 * whole.usage.busy_seconds / whole.run.seconds
            self.study.figure("card busy after loading, % by NVML", share, least=90)

    @cached_property
    def whole_raw(self) -> Pass:
        return self.translate("raw", self.copies, "--raw")

    def raw(self) -> None:
        """By time for the same lines, since the defaults also write more tokens."""
        usual, raw = self.whole.run, self.whole_raw.run
        self.study.figure("xfrun --raw, tokens a second", raw.rate, f"{raw.seconds:.2f} s")
        bleu = self.test.bleu(self.whole_raw.lines[: len(self.test.sources)])
        self.study.figure("xfrun --raw, BLEU", bleu)
        note = f"{usual.seconds:.2f} s against {raw.seconds:.2f} s"
        share = 100 * raw.seconds / usual.seconds
        self.study.figure("lines a second by default, % of --raw's", share, note, least=95)

    def repeat(self) -> None:
        lines, again = self.whole.lines, self.translate("again", self.copies, "--verbose")
        changed = len(lines) - count_equal(lines, again.lines)
        self.study.figure(
            "lines that differ in a second run", changed, f"{again.run.seconds:.2f} s", most=0
        )
        busy = again.run.said(r"busy ([\d.]+)%")
        self.study.figure("device busy in that run, % by xfrun's own events", busy, least=90)

    def fixed(self) -> None:
        rate, fixed = self.whole.run.rate, self.translate("fixed", self.copies, "--fixed-batches")
        note = f"fixed: {fixed.run.rate:,.0f} tokens a second"
        self.study.figure("speed-up over fixed batches", rate / fixed.run.rate, note)

    def scaling(self) -> None:
        few = self.study.args.scaling_copies
        tenth = self.whole if few == self.copies else self.translate("tenth", few)
        whole = self.whole if 10 * few == self.copies else self.translate("tenfold", 10 * few)
        for name, large, small, unit, most in [
            ("time", whole.run.seconds, tenth.run.seconds, "s", 11),
            ("host memory", whole.usage.host_mb, tenth.usage.host_mb, "MB", 1.05),
            ("device memory", whole.usage.device_mb, tenth.usage.device_mb, "MB", 1.05),
        ]:
            if small:
                note = f"{large:.5g} against {small:.5g} {unit}"
                self.study.figure(
                    f"{10 * few} copies over {few}, {name}", large / small, note, most=most
                )

    def batches(self) -> None:
        usual = self.translate("one", 1).lines
        for batch in self.study.args.batches:
            other = self.translate(f"batch-{batch}", 1, "--batch", batch)
            changed = len(usual) - count_equal(usual, other.lines)
            note = f"of {len(usual)}; BLEU {self.test.bleu(other.lines):.2f}"
            note += f"; {other.run.seconds:.2f} s"
            self.study.figure(f"lines that change with --batch {batch}", changed, note)

    def reproducible(self) -> None:
        whole = self.translate("same", self.copies, "--reproducible")
        ratio = whole.run.seconds / self.whole.run.seconds
        self.study.figure("time with --reproducible over without", ratio, most=1.15)
        usual = whole.lines[: len(self.test.sources)]
        for batch in self.study.args.batches:
            other = self.translate(f"same-{batch}", 1, "--reproducible", "--batch", batch)
            changed = len(usual) - count_equal(usual, other.lines)
            name = f"lines that change with --reproducible --batch {batch}"
            self.study.figure(name, changed, f"{other.run.seconds:.2f} s", most=0)

    def transformers(self) -> None:
        from peer_translation import Translator

        args, dtype = self.study.args, "bfloat16" if self.study.on_card else "float32"
        translator = Translator(args.model, args.device, dtype)
        rates, texts = {}, {}
        for batch in args.peer_batches:
            result = translator.timed(self.test.sources, batch)
            rates[batch], texts[batch] = result["tokens"] / result["seconds"], result["texts"]
            self.study.keep("rates", rates)
        best = max(rates, key=rates.__getitem__)
        note = "; ".join(f"batch {batch}: {rate:,.0f}" for batch, rate in rates.items())
        self.study.figure(f"transformers {dtype} on one copy, tokens a second", rates[best], note)
        self.study.figure("transformers, BLEU", self.test.bleu(texts[best]))
        speedup = self.whole_raw.run.rate / rates[best]
        self.study.figure("speed-up over transformers, with --raw", speedup, least=10)


def main() -> None:
    parser = make_parser(__doc__, PARTS)
    add_options(parser)
    parser.add_argument("--copies", type=int, default=30)
    parser.add_argument("--scaling-copies", type=int, default=3, help="against ten times as many")
    parser.add_argument("--batches", type=integers, default=[32, 256], help="for xfrun")
    parser.add_argument("--peer-batches", type=integers, default=[256, 512, 1024])
    study = Study("corpus", parser.parse_args())
    corpus = Corpus(study)
    if "transformers" in study.args.parts:
        importlib.import_module("peer_translation")  # now, while other scripts have the device
    study.run({part: getattr(corpus, part) for part in PARTS})
    study.finish()


if __name__ == "__main__":
    main()
