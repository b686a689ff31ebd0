"""Times xfrun, CTranslate2 and transformers in turn on this CPU: t5-small, newstest2014, beam 4.

Each engine gets the same threads and search, and a process of its own for every run, so that peak
memory is its own. Over the file a peer counts at its best batch size, and xfrun at its default.
"""

import os
import resource
import statistics
import sys
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path

from harness import Study, integers, make_parser, read_lines, write_lines
from translation import DIRECTION, TestSet, add_options
from usage import run_watched

PEER = Path(__file__).with_name("peer_cpu.py")
CONVERT = """
import sys, ctranslate2
ctranslate2.converters.TransformersConverter(sys.argv[1]).convert(sys.argv[2], None, sys.argv[3])
"""


@dataclass
class Result:
    batch: int | None
    rate: float
    process_seconds: float
    peak_mb: float
    texts: list[str]


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


@cache
def converted(study: Study, precision: str) -> Path:
    folder = study.scratch / f"ctranslate2-{precision}"
    name = "float32" if precision == "fp32" else precision
    study.execute([sys.executable, "-c", CONVERT, study.args.model, folder, name])
    return folder


class Comparison:
    def __init__(self, study: Study) -> None:
        self.study, self.args = study, study.args
        self.test = TestSet(study.args)
        self.source, self.output = study.scratch / "source.txt", study.scratch / "output.txt"

    def command(self, engine: str, precision: str) -> list[object]:
        if engine == "xfrun":
            files = ["-m", self.args.model, "-i", self.source, "-o", self.output]
            quantize = ["--quantize", "int8"] if precision == "int8" else []
            return self.study.command("translate", *files, *DIRECTION, "--raw", *quantize)
        own = ["--converted", converted(self.study, precision)] if engine == "CTranslate2" else []
        return [sys.executable, PEER, self.args.model, self.source, self.output, *own]

    def translate(self, engine: str, precision: str, lines: list[str], batch: int | None) -> Result:
        write_lines(self.source, lines)
        command = [*self.command(engine, precision), "--threads", self.args.threads]
        before = children_cpu_seconds()
        run, usage = run_watched(self.study, command + (["--batch", batch] if batch else []))
        rate, seconds = run.rate, run.wall_seconds
        if self.args.cpu_time:
            seconds = children_cpu_seconds() - before
            # xfrun does not say what loading took, so that counts against it.
            loading = 0 if engine == "xfrun" else run.said(r"([\d.]+) CPU s to load")
            rate = run.said(r"(\d+) tokens?, ") / (seconds - loading)
        self.study.keep(f"{engine} {batch}", {"rate": rate, "load_average": os.getloadavg()[0]})
        return Result(batch, rate, seconds, usage.host_mb, read_lines(self.output))

    def best(self, engine: str, precision: str, batches: list[int] | list[None]) -> Result:
        results = [self.translate(engine, precision, self.test.sources, size) for size in batches]
        best = max(results, key=lambda result: result.rate)
        notes = [f"BLEU {self.test.bleu(best.texts):.2f}", f"{best.peak_mb:.0f} MB"]
        notes += [f"batch {r.batch}: {r.rate:.0f}, {r.peak_mb:.0f} MB" for r in results if r.batch]
        self.study.figure(f"{engine} {precision}, tokens a second", best.rate, "; ".join(notes))
        return best

    def against_ctranslate2(self, precision: str, single: bool) -> None:
        ours = self.best("xfrun", precision, [1] if single else [None])
        theirs = self.best("CTranslate2", precision, [1] if single else self.args.peer_batches)
        name = f"{precision}, {'one sentence at a time' if single else 'over the file'}"
        self.study.figure(f"{name}, speed-up", ours.rate / theirs.rate, least=1.2)
        self.study.figure(f"{name}, peak memory ratio", ours.peak_mb / theirs.peak_mb, most=1)

    def against_transformers(self) -> None:
        ours = self.best("xfrun", "fp32", [None])
        theirs = self.best("transformers", "fp32", self.args.peer_batches)
        self.study.figure("speed-up over transformers", ours.rate / theirs.rate)

    def start(self) -> None:
        seconds = {}
        for engine in ("xfrun", "transformers"):
            runs = [
                self.translate(engine, "fp32", ["The house is wonderful."], 1) for _ in range(3)
            ]
            seconds[engine] = statistics.median(run.process_seconds for run in runs)
            self.study.figure(
                f"{engine}, one sentence, seconds from start to exit", seconds[engine]
            )
        self.study.figure("ratio", seconds["xfrun"] / seconds["transformers"], most=0.1)


def main() -> None:
    parser = make_parser(
        __doc__, ["fp32", "int8", "fp32-single", "int8-single", "transformers", "start"]
    )
    add_options(parser)
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--peer-batches", type=integers, default=[8, 16, 32, 64])
    parser.add_argument(
        "--cpu-time",
        action="store_true",
        help="count CPU seconds instead of the clock's, for one thread on a busy machine",
    )
    parser.set_defaults(device="cpu", lines=300, limit=7200, command_limit=3600)
    args = parser.parse_args()
    if args.device != "cpu" or (args.cpu_time and args.threads != 1):
        parser.error("this script is for the CPU, and --cpu-time for --threads 1")
    study = Study("cpu", args)
    comparison = Comparison(study)
    versus = comparison.against_ctranslate2
    study.run(
        {
            "fp32": partial(versus, "fp32", single=False),
            "int8": partial(versus, "int8", single=False),
            "fp32-single": partial(versus, "fp32", single=True),
            "int8-single": partial(versus, "int8", single=True),
            "transformers": comparison.against_transformers,
            "start": comparison.start,
        }
    )
    study.finish(f"{args.threads} threads; load average {os.getloadavg()[0]:.1f} at the end")


if __name__ == "__main__":
    main()
