"""What every command-line test shares: running the binary, the device and the fixtures' place."""

import functools
import json
import os
import resource
import socket
import subprocess
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import pytest
from mock_hub import MockHub, read_folder

ROOT = Path(__file__).resolve().parent.parent
FIXTURES = ROOT / "test" / "fixtures"
XFRUN = Path(os.environ.get("XFRUN", ROOT / "build" / "xfrun")).resolve()
DEVICE = os.environ.get("XFRUN_DEVICE", "cpu")
MODEL_COMMANDS = (
    "translate",
    "generate",
    "chat",
    "score",
    "embed",
    "classify",
    "transcribe",
    "bench",
)

needs_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="needs XFRUN_DEVICE=cuda")


@functools.cache
def is_sanitized() -> bool:
    return any(start in XFRUN.read_bytes() for start in (b"__asan_init", b"__tsan_init"))


def command(*arguments: object) -> list[str]:
    """The argument list of a run. A command that runs a model gets the device under test, and one
    thread, since tests run side by side; arguments that say otherwise win."""
    words = [str(argument) for argument in arguments]
    if words and words[0] in MODEL_COMMANDS:
        for flag, value in (("--device", DEVICE), ("--threads", "1")):
            if not any(word.split("=")[0] == flag for word in words):
                at = 2 if words[:2] == ["bench", "decoding"] else 1
                words[at:at] = [flag, value]
    return [str(XFRUN), *words]


def run(
    *arguments: object,
    stdin: str | bytes = "",
    status: int | None = 0,
    env: Mapping[str, str] | None = None,
    cwd: Path | None = None,
    timeout: float = 300,
) -> subprocess.CompletedProcess[str]:
    """Runs xfrun and checks its exit status, unless `status` is None. `env` adds to the
    environment. Output is decoded with its line ends as they are."""
    done = subprocess.run(
        command(*arguments),
        input=stdin.encode() if isinstance(stdin, str) else stdin,
        capture_output=True,
        env={**os.environ, **(env or {})},
        cwd=cwd,
        timeout=timeout,
        check=False,
    )
    out, err = (raw.decode(errors="surrogateescape") for raw in (done.stdout, done.stderr))
    assert status in (None, done.returncode), f"{done.args} exited {done.returncode}:\n{err}"
    return subprocess.CompletedProcess(done.args, done.returncode, out, err)


def run_jsonl(*arguments: object, **options: Any) -> list[dict[str, Any]]:
    """The records of a run with `--format jsonl`."""
    out = run(*arguments, "--format", "jsonl", **options).stdout
    return [json.loads(line) for line in out.split("\n") if line]


def fill_disk(words: Sequence[object], size: int) -> None:
    """Runs until a file reaches the size, where writes fail as they do on a full disk."""
    done = subprocess.run(
        command(*words),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (size, size)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert done.returncode == 1
    assert "cannot write" in done.stderr


def id_lines(rows: Iterable[Iterable[int]]) -> str:
    """Rows of ids as `--ids` reads them."""
    return "".join(" ".join(map(str, row)) + "\n" for row in rows)


def outside_data(variable: str) -> Path:
    """The folder that an environment variable names; without one the test is skipped."""
    folder = os.environ.get(variable)
    if not folder or not Path(folder).is_dir():
        pytest.skip(f"{variable} does not name a folder")
    return Path(folder)


@pytest.fixture
def cache(tmp_path, monkeypatch) -> Path:
    """The repository's folder in an empty cache. None of the user's own settings apply."""
    for name in list(os.environ):
        if name.startswith(("HF_", "HUGGING", "TRANSFORMERS_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    return tmp_path / "home" / "hub" / "models--owner--tiny"


@pytest.fixture
def hub(cache, monkeypatch):
    hub = MockHub()
    hub.publish(read_folder(FIXTURES / "t5"))
    monkeypatch.setenv("HF_ENDPOINT", hub.front.url)
    yield hub
    hub.close()


@pytest.fixture
def dead_url():
    """An address that refuses connections, and that nothing else can take meanwhile."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield f"http://127.0.0.1:{held.getsockname()[1]}"
