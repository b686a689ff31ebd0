"""Times xfrun and faster-whisper in turn on this CPU: Whisper in int8, English recordings.

Both get the same threads and beam, decode each window once, and are timed from files to texts
without loading. Each has a process of its own for every run, and counts at its best run.
"""

import json
import os
import shutil
import sys
from dataclasses import dataclass
from functools import cached_property, partial
from pathlib import Path

from cpu import CONVERT
from harness import Study, make_parser
from usage import run_watched

PEER = Path(__file__).with_name("peer_whisper.py")


@dataclass
class Result:
    seconds: float
    tokens: int
    peak_mb: float
    texts: list[str]
    version: str = ""


class Comparison:
    def __init__(self, study: Study) -> None:
        self.study, self.args = study, study.args

    @cached_property
    def converted(self) -> Path:
        folder = self.study.scratch / "ctranslate2"
        self.study.execute([sys.executable, "-c", CONVERT, self.args.model, folder, "int8"])
        shutil.copy(self.args.model / "tokenizer.json", folder)
        return folder

    def xfrun(self, shared: list[object]) -> Result:
        words = ["-m", self.args.model, "--quantize", "int8", "--from", "en", "--raw"]
        command = self.study.command("transcribe", *words, "--format", "jsonl", *shared)
        run, usage = run_watched(self.study, command)
        records = [json.loads(line) for line in run.stdout.splitlines()]
        tokens = sum(len(record["ids"]) for record in records)
        texts = [record["text"] for record in records]
        return Result(run.said(r"of audio, ([\d.]+) s"), tokens, usage.host_mb, texts)

    def peer(self, shared: list[object]) -> Result:
        command = [sys.executable, PEER, "faster-whisper", self.converted, *shared]
        run, usage = run_watched(self.study, command)
        return Result(peak_mb=usage.host_mb, **json.loads(run.stdout))

    def compare(self, beam: int) -> None:
        shared = [*self.args.recordings, "--beam", beam, "--threads", self.args.threads]
        runs = [(self.xfrun(shared), self.peer(shared)) for _ in range(self.args.repeat)]
        ours, theirs = (min(each, key=lambda run: run.seconds) for each in zip(*runs, strict=True))
        for name, result in (("xfrun", ours), (theirs.version, theirs)):
            note = f"{result.tokens} tokens; {result.peak_mb:.0f} MB"
            self.study.figure(f"{name}, beam {beam}, s", result.seconds, note)
        same = sum(a == b for a, b in zip(ours.texts, theirs.texts, strict=True))
        note = f"{self.args.threads} threads; {same} of {len(ours.texts)} texts are the same"
        self.study.figure(f"speed-up at beam {beam}", theirs.seconds / ours.seconds, note, least=1)


def main() -> None:
    parser = make_parser(__doc__, ["greedy", "beam"])
    parser.add_argument("recordings", type=Path, nargs="+", help="of up to 30 seconds each")
    parser.add_argument("--model", type=Path, required=True, help="a checkpoint's folder")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--repeat", type=int, default=2)
    parser.set_defaults(device="cpu", command_limit=600)
    args = parser.parse_args()
    if args.device != "cpu":
        parser.error("this script is for the CPU")
    study = Study("speech_cpu", args)
    compare = Comparison(study).compare
    study.run({"greedy": partial(compare, 1), "beam": partial(compare, 5)})
    study.finish(f"load average {os.getloadavg()[0]:.1f} at the end")


if __name__ == "__main__":
    main()
