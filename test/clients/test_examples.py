"""Runs the examples of README.md and docs/ as a reader would, one page in one folder.

An output shown after `$ command` must be what comes. Small models stand in for large ones, and a
server gets a free port on loopback. Whatever is not run has to have its reason in NOT_RUN, and
a page has to say so of whatever needs a card.
"""

import contextlib
import gzip
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import pytest
from conftest import FIXTURES, ROOT, XFRUN, run
from recordings import syllables, write_wav
from serving import Server, said
from test_lightseq_variants import added_languages, edited

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
T5, CHAT = "google-t5/t5-small", "HuggingFaceTB/SmolLM2-135M-Instruct"
CARD, WHOLE_PAGE = "needs a card", "The commands on this page need a card"
NOT_RUN = {
    CARD: rf"# {CARD}|cuda|--gres|--profile|--shape|bench decoding|time_tilings|test-gpu",
    "is a benchmark of minutes": r"speedup-table|scripts/bench/",
    "sets up a system, as the release checks do": r"^(make|conda|ln|export|sudo) ",
    "is run by test_library.py": r"^cc example\.c|#include",
    "is a program that no test needs": r"^ffmpeg ",
    "is data or output": r"^(\{|xfrun: |description/)",
}
RUNNABLE = (
    r"(\$ )?((build/|coproc )?xfrun|cat|curl|echo|printf|head|test|protoc|h5dump|from openai) "
)
STAND_INS = {
    r"build/xfrun": "xfrun",
    r"(?<=xfrun translate )(?=--from)": f"-m {T5} ",
    r"facebook/bart-large-cnn": T5,
    r"Qwen/Qwen3-Embedding\S+": f"{FIXTURES / 'qwen3-embedding'} --tokenizer vocab.txt",
    r"path/to/wenet": str(FIXTURES / "wenet-u2pp"),
    r"path/to/bart-base": str(FIXTURES / "marian"),
    r"Qwen/\S+|HuggingFaceTB/SmolLM2-(360M|1\.7B)-Instruct": CHAT,
    r"openai/whisper-\S+": "openai/whisper-tiny",
    r"-Iproto": f"-I{ROOT / 'proto'}",
    r" --host \S+| --port \d+": "",
}


def blocks(page: Path) -> Iterator[str]:
    pattern = r"^```\w*\n(.*?)^```|(?<=\n\n)((?:    [^\n]*\n)+)"
    for fenced, indented in re.findall(pattern, page.read_text(), re.M | re.S):
        yield fenced or re.sub(r"(?m)^    ", "", indented)


def steps(block: str) -> Iterator[tuple[str, str | None]]:
    """Each command, and its output if that is shown."""
    if block.startswith(("from ", "coproc ", "#include", "cc ", "description/")):
        yield block, None
    elif block.startswith("$ "):
        for shown in re.split(r"(?m)^\$ ", block.replace("\\\n", ""))[1:]:
            command, _, output = shown.partition("\n")
            yield command, output
    else:
        yield from ((line, None) for line in re.sub(r"\\\n|(?<=&&)\n", "", block).splitlines())


def reason_not_to_run(command: str) -> str | None:
    return next((why for why, pattern in NOT_RUN.items() if re.search(pattern, command)), None)


def supply_model(path: Path) -> None:
    if path.name == "transformer.pb":
        shutil.copy(FIXTURES / "lightseq/pre-norm.pb", path)
    elif path.stem == "multilingual":
        edited(path.parent, added_languages).rename(path)
    else:
        run("convert", "-m", FIXTURES / ("vit" if path.stem == "vit" else "marian"), "-o", path)


def supply_file(path: Path, command: str) -> None:
    kind = path.name.rpartition(".")[2].replace("pot", "po")
    text = "The house is wonderful.\nGood morning.\n"
    record = {"text": text} if " embed " in command else {"messages": said("Hi"), "max_tokens": 5}
    forms = {
        "jsonl": json.dumps(record) + "\n",
        "csv": "name,description\nhouse,The house is wonderful.\n",
        "srt": "1\n00:00:01,000 --> 00:00:02,000\nGood morning.\n",
        "po": 'msgid "Good morning."\nmsgstr ""\n',
    }
    if kind in ("pb", "hdf5"):
        supply_model(path)
    elif kind in ("wav", "mp3", "flac"):
        write_wav(path, syllables(1, 1))
    elif kind == "scp":
        path.write_text(f"utt1 {write_wav(path.with_name('utt1.wav'), syllables(1, 1))}\n")
    elif kind in ("docx", "jpg", "png"):
        shutil.copy(min(FIXTURES.glob(f"*/*.{kind}")), path)
    elif path.name == "images.txt":
        path.write_text(f"{FIXTURES / 'images/large.jpg'}\n")
    elif path.name == "vocab.txt":
        path.write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nhouse\n")
    elif path.name == "my-model":
        shutil.copytree(FIXTURES / "gpt2", path)
        (path / "generation_config.json").write_text('{"penalty_alpha": 0.6, "top_k": 4}')
    elif kind == path.name:
        path.mkdir()
        (path / "index.md").write_text(text)
    else:
        data = forms.get(kind, text).encode()
        path.write_bytes(gzip.compress(data) if kind == "gz" else data)


def supply_files(command: str, folder: Path) -> None:
    """Makes up each file that the command reads, unless an earlier one has written it."""
    words = r"(?:-i|-m|--pair|--target|--tokenizer)\s+|=@|\s(?=\S+\.(?:wav|mp3|flac|jpg|png)\b)"
    for name in re.findall(rf"(?:{words})([\w.-]+)(?=\s|$)", command):
        if not (folder / name).exists():
            supply_file(folder / name, command)


def matches(shown: str, printed: str) -> bool:
    """`...` stands for anything, and the last digits of a fraction depend on the processor."""
    pattern = re.escape(re.sub(r"(?<=\.\d\d)\d+", "...", shown)).replace(re.escape("..."), ".*")
    return bool(re.fullmatch(pattern.removesuffix("\\\n"), printed.removesuffix("\n"), re.S))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_every_example_can_be_run_or_says_why_not(page: Path) -> None:
    for command, _ in (step for block in blocks(page) for step in steps(block)):
        reason = reason_not_to_run(command)
        assert reason or re.match(RUNNABLE, command), command
        if reason == CARD and page.parent.name == "docs":
            assert f"# {CARD}" in command or WHOLE_PAGE in page.read_text(), command


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run(page: Path, tmp_path: Path, monkeypatch) -> None:
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{XFRUN.parent}:{os.environ['PATH']}")
    monkeypatch.setenv("no_proxy", ",".join(["127.0.0.1", os.environ.get("no_proxy", "")]))
    todo = [step for block in blocks(page) for step in steps(block)]
    todo = [step for step in todo if re.match(RUNNABLE, step[0]) and not reason_not_to_run(step[0])]
    if not todo:
        pytest.skip("it has no example that can be run here")
    with contextlib.ExitStack() as serving:
        url = ""
        for command, shown in todo:
            for pattern, stand_in in STAND_INS.items():
                command = re.sub(pattern, stand_in, command)
            if shown and command.startswith("cat "):
                Path(command.removeprefix("cat ")).write_text(shown)
            supply_files(command, tmp_path)
            if command.startswith("xfrun serve"):
                serving.close()
                url = serving.enter_context(Server(*shlex.split(command.rstrip("&"))[2:])).url
                continue
            assert url or "://" not in command, "it calls a server that the page has not started"
            command = re.sub(r"https?://[\w.:-]+", url, command)
            shell = sys.executable if command.startswith("from ") else "bash"
            done = subprocess.run(
                [shell, "-c", command], stdin=subprocess.DEVNULL, capture_output=True, text=True
            )
            if shown and shown.startswith("xfrun: error"):
                assert done.returncode and matches(shown, done.stderr), (command, done.stderr)
                continue
            assert done.returncode == 0 and '{"error"' not in done.stdout, (command, done)
            assert not shown or matches(shown, done.stdout), (command, done.stdout)


def anchors(page: Path) -> set[str]:
    headings = re.findall(r"(?m)^#+ (.*)", page.read_text().lower())
    return {"", *(re.sub(r"[^\w -]", "", heading).replace(" ", "-") for heading in headings)}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page: Path) -> None:
    for name, anchor in re.findall(r"\]\(([\w./-]*)#?([\w-]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists() and anchor in anchors(target), f"{name}#{anchor}"
