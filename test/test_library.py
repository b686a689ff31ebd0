"""The installed library, as a C program meets it."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT, XFRUN, is_sanitized, run
from sample_text import MARIAN, T5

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


def compile_program(prefix: Path, source: str, folder: Path) -> Path:
    (folder / "own.c").write_text(source)
    places = [f"-I{prefix}/include", f"-L{prefix}/lib", f"-Wl,-rpath,{prefix}/lib"]
    output("cc", "own.c", *places, "-lxfrun", "-o", "own", cwd=folder)
    return folder / "own"


IN_OWN_LOCALE = """
#include <locale.h>
#include <stdio.h>
#include <xfrun.h>

int main(int argc, char **argv) {
  xfrun_error error;
  setlocale(LC_ALL, "");
  xfrun_settings *settings = xfrun_settings_create(&error);
  for (int i = 3; i < argc; i += 2)
    if (!xfrun_set(settings, argv[i], argv[i + 1], &error)) return !puts(error.message);
  xfrun_model *model = xfrun_model_open(argv[1], settings, &error);
  xfrun_engine *engine = model ? xfrun_engine_open(model, settings, &error) : NULL;
  const xfrun_value *result =
      engine ? xfrun_run(engine, "translate", argv[2], settings, &error) : NULL;
  printf("%s\\n%.1f\\n", result ? xfrun_get_text(result, "text") : error.message, 0.5);
}
"""


@pytest.mark.skipif(not Path("/usr/share/i18n/locales/de_DE").exists(), reason="needs locales")
def test_a_decimal_comma_changes_nothing_and_is_kept(prefix: Path, tmp_path: Path) -> None:
    output("localedef", "-i", "de_DE", "-f", "ISO-8859-1", tmp_path / "de_DE")
    settings = {"from": "en", "to": "de", "beam": 2, "length-penalty": 0.6, "max-tokens": 8}
    wanted = run("translate", "-m", T5, *(f"--{a}={b}" for a, b in settings.items()), "the house")
    words = [word for pair in settings.items() for word in pair]
    env = os.environ | {"LOCPATH": str(tmp_path), "LC_ALL": "de_DE"}
    program = compile_program(prefix, IN_OWN_LOCALE, tmp_path)
    assert output(program, T5, "the house", *words, env=env) == wanted.stdout + "0,5\n"


OF_NO_FORMAT = """
#include <xfrun.h>

int main(void) {
  xfrun_error error;
  return xfrun_document_open(xfrun_document_format("a.png"), "a", 1, NULL, &error) != NULL;
}
"""


def test_a_name_that_suggests_no_format_is_an_error(prefix: Path, tmp_path: Path) -> None:
    output(compile_program(prefix, OF_NO_FORMAT, tmp_path))
