"""The installed library, as a C program meets it."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT, XFRUN, is_sanitized, run
from sample_text import MARIAN

pytestmark = pytest.mark.skipif(
    is_sanitized() or not (XFRUN.parent / "libxfrun.so.0").exists() or "emulated" in XFRUN.name,
    reason="needs the shared library of a plain build",
)


def output(*words: object, **options: object) -> str:
    return subprocess.run(
        list(map(str, words)), capture_output=True, text=True, check=True, **options
    ).stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory: pytest.TempPathFactory) -> Path:
    """What has been built is installed as it is, whatever it was built with."""
    folder = tmp_path_factory.mktemp("prefix")
    build = Path(os.path.relpath(XFRUN.parent, ROOT))  # make takes no spaces, which ROOT may have
    built = [
        f"--old-file={build / name}" for name in ("xfrun", "libxfrun.so.0", "xfrun.1", "xfrun.bash")
    ]
    plain = {name: value for name, value in os.environ.items() if not name.startswith("MAKE")}
    output("make", "install", f"BUILD={build}", f"PREFIX={folder}", *built, cwd=ROOT, env=plain)
    return folder


def symbols(prefix: Path, which: str) -> set[str]:
    listed = output("nm", "--dynamic", which, prefix / "lib" / "libxfrun.so")
    return {line.split()[-1].split("@")[0] for line in listed.splitlines()}


def test_it_exports_what_its_header_declares(prefix: Path) -> None:
    declared = set(re.findall(r"\b(xfrun_\w+)\(", (prefix / "include" / "xfrun.h").read_text()))
    assert symbols(prefix, "--defined-only") == declared - {"xfrun_listener"}


def test_it_never_prints_exits_or_handles_a_signal(prefix: Path) -> None:
    forbidden = {
        "stdout",
        "printf",
        "__printf_chk",
        "puts",
        "putchar",
        "perror",
        "exit",
        "signal",
        "sigaction",
    }
    assert not symbols(prefix, "--undefined-only") & forbidden


@pytest.mark.parametrize("number", [0, 1])
def test_the_manual_s_examples(prefix: Path, number: int, tmp_path: Path) -> None:
    source = re.findall(r"```c\n(.*?)```", (ROOT / "docs" / "library.md").read_text(), re.S)[number]
    assert source.count("\n") < 40
    (tmp_path / "example.c").write_text(source)
    env = os.environ | {
        "PKG_CONFIG_PATH": f"{prefix}/lib/pkgconfig",
        "LD_LIBRARY_PATH": f"{prefix}/lib",
    }
    flags = output("pkg-config", "--cflags", "--libs", "xfrun", env=env).split()
    output("cc", "-std=c11", "-Wall", "-Wextra", "-Werror", "example.c", *flags, cwd=tmp_path)
    texts = ["the house is wonderful", "Anna reads a book"][: number + 1]
    wanted = run("translate", "-m", MARIAN, "--beam", 4, *texts).stdout
    assert output(tmp_path / "a.out", MARIAN, *texts, env=env) == wanted
    failed = subprocess.run(
        [tmp_path / "a.out", "./none", "a"], env=env, capture_output=True, check=False
    )
    assert (failed.returncode, failed.stderr.count(b"\n")) == (1, 1)
