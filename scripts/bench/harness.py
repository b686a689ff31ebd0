"""What the benchmark scripts share: options, turns at the device, figures and running xfrun."""

import argparse
import fcntl
import functools
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NoReturn

Json = dict[str, Any]

ROOT = Path(__file__).resolve().parents[2]
NINE_CELLS = [(batch, length) for batch in (1, 8, 32) for length in (16, 32, 64)]


class Turn:
    """Sole use of the device, among all these scripts and their workers.

    They can therefore be started together: imports, conversions and compilation overlap, and timed
    work never does. A thread takes one turn at a time.
    """

    def __init__(self) -> None:
        self.path = Path(tempfile.gettempdir()) / f"xfrun-bench-{os.getuid()}.lock"
        self.descriptor = os.open(self.path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o600)
        self.since: float | None = None
        self.seconds = 0.0

    def take(self) -> None:
        if self.since is None:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX)
            self.since = time.perf_counter()

    def leave(self) -> None:
        if self.since is None:
            return
        try:
            if (cuda := sys.modules.get("torch.cuda")) and cuda.is_initialized():
                cuda.synchronize()
                cuda.empty_cache()
        finally:
            self.seconds += time.perf_counter() - self.since
            self.since = None
            fcntl.flock(self.descriptor, fcntl.LOCK_UN)

    def __enter__(self) -> None:
        self.take()

    def __exit__(self, *_: object) -> None:
        self.leave()


TURN = Turn()


class TimeIsUp(BaseException):
    """Not an Exception, so that no part takes it for a failure of its own."""


def raise_time_is_up(*_: object) -> NoReturn:
    raise TimeIsUp


def write_json(path: Path, value: object) -> None:
    """A script that is killed leaves the last whole version."""
    partial = path.with_suffix(".partial")
    partial.write_text(json.dumps(value, indent=1) + "\n")
    partial.replace(path)


def read_lines(path: Path) -> list[str]:
    return path.read_text(encoding="utf-8").removesuffix("\n").split("\n")


def write_lines(path: Path, lines: Sequence[str]) -> Path:
    path.write_text("".join(line + "\n" for line in lines), encoding="utf-8")
    return path


def read_records(path: Path) -> list[Json]:
    return [json.loads(line) for line in read_lines(path)]


def number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"


def target_of(figure: Json) -> str:
    """Such as "at most 5, met"; empty for a figure without a target."""
    for word, sign in (("most", 1), ("least", -1)):
        if word in figure:
            met = sign * figure["value"] <= sign * figure[word]
            return f"at {word} {number(figure[word])}, {'met' if met else 'MISSED'}"
    return ""


def make_parser(description: str | None, parts: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        description=description, formatter_class=argparse.RawDescriptionHelpFormatter
    )

    def part_list(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(parts):
            raise argparse.ArgumentTypeError(f"no part {unknown.pop()}")
        return text.split(",")

    parser.add_argument("--xfrun", type=Path, default=ROOT / "build/xfrun", help="the binary")
    parser.add_argument("--out", type=Path, default=ROOT / "build/results", help="a folder")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--parts", type=part_list, default=parts, help=",".join(parts))
    parser.add_argument("--limit", type=int, default=900, help="seconds for the whole script")
    parser.add_argument("--command-limit", type=int, default=120, help="for one run of xfrun")
    return parser


@functools.cache
def device_name(on_card: bool) -> str:
    if on_card and shutil.which("nvidia-smi"):
        query = ["nvidia-smi", "--id=0", "--query-gpu=name", "--format=csv,noheader"]
        return subprocess.run(query, capture_output=True, text=True, check=False).stdout.strip()
    return "a CUDA card" if on_card else "the CPU"


def integers(text: str) -> list[int]:
    return [int(word) for word in text.split(",")]


@dataclass
class Run:
    """One finished process."""

    stdout: str
    stderr: str
    wall_seconds: float

    def said(self, pattern: str) -> float:
        """The number that the pattern's group picks from standard error."""
        if found := re.search(pattern, self.stderr):
            return float(found[1])
        raise RuntimeError(f"xfrun did not say {pattern!r}: {self.stderr[-300:]}")

    @property
    def rate(self) -> float:
        """Tokens a second after loading, from the closing line."""
        return self.said(r"(\d+) tokens/s")

    @property
    def seconds(self) -> float:
        """After loading. The closing line has the rate to more digits than the time."""
        return self.said(r"(\d+) tokens?, ") / self.rate


Watcher = Callable[[subprocess.Popen[str]], None]


class Study:
    """One script's parts. OUT/NAME.json holds each part's figures, data and error, if any."""

    def __init__(self, name: str, args: argparse.Namespace) -> None:
        self.name, self.args = name, args
        self.on_card: bool = args.device == "cuda"
        self.half = "fp16" if self.on_card else "fp32"
        args.out.mkdir(parents=True, exist_ok=True)
        self.path: Path = args.out / f"{name}.json"
        self.parts: Json = json.loads(self.path.read_text()) if self.path.exists() else {}
        self.current: Json = {}
        self.folder = tempfile.TemporaryDirectory(prefix="xfrun-bench-")
        self.scratch = Path(self.folder.name)
        self.started = time.perf_counter()

    def save(self) -> None:
        write_json(self.path, self.parts)

    def keep(self, key: str, data: object) -> None:
        self.current["data"][key] = data
        self.save()

    def figure(self, name: str, value: float, note: str = "", **target: float) -> None:
        """`target` is `most` or `least`."""
        self.current["figures"].append({"name": name, "value": value, "note": note, **target})
        self.save()

    def execute(self, command: Sequence[object], watch: Watcher | None = None) -> Run:
        words = [str(word) for word in command]
        start = time.perf_counter()
        pipe = subprocess.PIPE
        with subprocess.Popen(
            words, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True
        ) as process:
            try:
                if watch:
                    watch(process)
                stdout, stderr = process.communicate(timeout=self.args.command_limit)
            finally:
                process.kill()
        if process.returncode:
            shown = " ".join([Path(words[0]).name, *words[1:]])
            raise RuntimeError(f"{stderr.strip()[-300:]} (status {process.returncode}: {shown})")
        return Run(stdout, stderr, time.perf_counter() - start)

    def command(self, *words: object) -> list[object]:
        return [self.args.xfrun, *words, "--device", self.args.device]

    def xfrun(self, *words: object) -> Run:
        with TURN:
            return self.execute(self.command(*words))

    def bench(self, *words: object) -> Json:
        result: Json = json.loads(self.xfrun("bench", *words, "--format", "json").stdout)
        for row in result["rows"]:
            if row["steps"] != row["out_len"]:
                raise RuntimeError(f"xfrun took {row['steps']} steps, not {row['out_len']}")
        return result

    def convert(self, model: Path, name: str) -> Path:
        path = self.scratch / name
        if not path.exists():
            self.execute([self.args.xfrun, "convert", "-m", model, "-o", path])
        return path

    def run_part(self, name: str, work: Callable[[], None]) -> None:
        self.current = self.parts[name]
        self.current |= {"device": device_name(self.on_card), "error": "not finished"}
        try:
            work()
            del self.current["error"]
        except Exception as error:
            if not isinstance(error, RuntimeError | subprocess.TimeoutExpired):
                traceback.print_exc(limit=-3)
            self.current["error"] = " ".join(f"{type(error).__name__}: {error}".split())[:600]
        finally:
            self.save()

    def run(self, parts: dict[str, Callable[[], None]]) -> None:
        """Runs the chosen parts in order. One that fails is recorded, and the rest go on."""
        chosen = [name for name in parts if name in self.args.parts]
        for name in chosen:
            self.parts[name] = {"figures": [], "data": {}, "error": "not reached"}
        for stop in (signal.SIGALRM, signal.SIGTERM):
            signal.signal(stop, raise_time_is_up)
        signal.alarm(self.args.limit)
        try:
            for name in chosen:
                self.run_part(name, parts[name])
        except TimeIsUp:
            print(f"{self.name}: stopped at the time limit", file=sys.stderr)
        signal.alarm(0)

    def finish(self, *more: str) -> NoReturn:
        """Prints the summary in one piece. The status is 1 if a part could not be measured."""
        elapsed = time.perf_counter() - self.started
        lines = [f"== {self.name}: {elapsed:.0f} s, {TURN.seconds:.0f} s with the device", *more]
        parts = {name: part for name, part in self.parts.items() if name in self.args.parts}
        for name, part in parts.items():
            for figure in part["figures"]:
                remarks = "; ".join(filter(None, [target_of(figure), figure["note"]]))
                value = number(figure["value"])
                lines.append(f"{figure['name']}: {value}" + (f" ({remarks})" if remarks else ""))
            if "error" in part:
                lines.append(f"FAILED {name}: {part['error']}")
        print("\n".join(lines), flush=True)
        self.folder.cleanup()
        sys.exit(any("error" in part for part in parts.values()))
