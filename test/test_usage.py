"""Help, and the one clear line and exit status that each mistake gets."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT, XFRUN, command, run
from sample_text import BERT, GPT2, MARIAN, T5, write_lines

LINE_COMMANDS = ["translate", "generate", "score", "embed", "classify", "tokenize"]
COMMANDS = [*LINE_COMMANDS, "bench", "serve", "convert", "inspect", "doctor"]


def refusal(*arguments: object, status: int) -> str:
    done = run(*arguments, status=status)
    assert done.stdout == ""
    assert re.fullmatch(r"xfrun: error: [^\n]+\n", done.stderr), done.stderr
    return done.stderr


def test_version_and_overview() -> None:
    assert re.fullmatch(r"xfrun \d+\.\d+\.\d+\n", run("--version").stdout)
    overview = run("--help").stdout
    assert all(f"\n  {name} " in overview for name in COMMANDS)
    assert run(status=2).stderr == overview


@pytest.mark.parametrize("name", COMMANDS)
def test_help_has_examples(name: str) -> None:
    text = run(name, "--help").stdout
    assert f"Examples:\n  xfrun {name}" in text
    assert run("help", name).stdout == text


def test_manual_names_every_option() -> None:
    manual = (ROOT / "docs" / "cli.md").read_text()
    for name in LINE_COMMANDS:
        for option in re.findall(r"^  (?:-\w, |    )(--[\w-]+)", run(name, "-h").stdout, re.M):
            assert re.search(rf"{option}[ `]", manual), option


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("tranlsate", "did you mean translate?"),
        ("translate --baem 4", "did you mean --beam?"),
        ("translate --num-beams=4", "did you mean --beam?"),
        ("generate --temp 1", "did you mean --temperature?"),
        ("translate -model x", "did you mean --model?"),
        ("translate --zzzzzz", "unknown option --zzzzzz; see"),
        ("embed --beam 4", "embed has no option --beam"),
        ("translate --beam", "--beam needs a whole number from 1 to 64"),
        ("translate --beam 0", "--beam takes a whole number from 1 to 64, not '0'"),
        ("translate --beam 65", "not '65'"),
        ("translate --beam 4x", "not '4x'"),
        ("translate --beam 1,2", "not '1,2'"),
        ("translate --batch 99999999999999999999999", "--batch takes"),
        ("bench --batch 1,,2", "separated by commas"),
        ("generate --top-p 1.5", "from 0 to 1"),
        ("generate --temperature -1", "0 or more"),
        ("generate --length-penalty nan", "--length-penalty takes a number"),
        ("generate --seed -1", "--seed takes"),
        ("translate --dtype fp64", "one of auto|fp32|fp16|bf16"),
        ("translate --max-memory 3X", "a size such as"),
        ("translate --shard 0/4", "K from 1 to N"),
        ("translate --shard 5/4", "K from 1 to N"),
        ("translate --quiet=yes", "--quiet takes no value"),
        ("translate -m x --device tpu a", "--device takes"),
        ("translate -m x --device cpu, a", "--device takes"),
        ("translate hello", "give a model with -m"),
        ("translate -m x -i f hello", "not both"),
        ("translate -m x --n-best 2 a", "--n-best needs --format jsonl"),
        ("translate -m x --resume a", "--resume needs an output file"),
        ("translate -m x --resume -o y", "not a pipe"),
        ("translate -m x --shard 1/2", "not a pipe"),
        ("translate -m test/fixtures/t5 --ids --split-sentences 1", "cannot be split"),
        ("classify -m test/fixtures/bert-sequence --long-lines split a", "embed and tagging"),
        ("embed -m x --pooling none -o y.npy a", "needs jsonl"),
        ("translate -m x -o y.npy a", "only embed"),
    ],
)
def test_wrong_usage(words: str, expected: str) -> None:
    assert expected in refusal(*words.split(), status=2)


@pytest.mark.parametrize(
    ("model", "words", "expected"),
    [
        (MARIAN, "translate --sample --beam 4", "sampling needs --beam 1"),
        (MARIAN, "translate --no-sample --top-k 4", "contradicts"),
        (MARIAN, "translate --n-best 5 --format jsonl", "--n-best must be from 1 to the beam"),
        (MARIAN, "translate --min-tokens 5 --max-tokens 4", "is above --max-tokens"),
        (MARIAN, "translate --beam-rule lightseq --early-stopping true", "no --early-stopping"),
        (MARIAN, "translate --max-input-tokens 65", "64 positions"),
        (MARIAN, "translate --ids --ban 191", "outside the vocabulary"),
        (MARIAN, "translate --ids --target-prefix x", "not a token id"),
        (MARIAN, "score", "needs --target"),
        (T5, "translate --from en --to xx", "fr"),
        (GPT2, "translate", "use generate"),
        (GPT2, "classify", ""),
        (BERT, "generate", "use embed or classify"),
    ],
)
def test_options_that_do_not_fit_the_model(
    model: Path, words: str, expected: str, tmp_path: Path
) -> None:
    earlier = write_lines(tmp_path / "out", ["earlier work"])
    assert expected in refusal(*words.split(), "-m", model, "-o", earlier, "5", status=2)
    assert earlier.read_text() == "earlier work\n"
    assert list(tmp_path.iterdir()) == [earlier]


def test_missing_files(tmp_path: Path) -> None:
    absent = tmp_path / "absent" / "file.pb"
    assert str(absent) in refusal("translate", "-m", absent, "a", status=1)
    assert str(absent) in refusal("translate", "-m", T5, "-i", absent, status=1)
    output = absent.with_suffix(".txt")
    assert str(output) in refusal("translate", "-m", T5, "-o", output, "a", status=1)
    assert "directory" in refusal("tokenize", "-m", T5, "-i", tmp_path, status=1)


@pytest.mark.parametrize(
    ("name", "old", "new", "expected"),
    [
        ("model.safetensors", None, None, "model.safetensors"),
        ("config.json", b'"t5"', b'"mamba"', "mamba"),
        ("config.json", b": 37", b": 38", "38"),
    ],
    ids=["cut off", "unknown architecture", "wrong shape"],
)
def test_damaged_model(
    name: str, old: bytes | None, new: bytes | None, expected: str, tmp_path: Path
) -> None:
    model = shutil.copytree(T5, tmp_path / "model")
    data = (model / name).read_bytes()
    (model / name).write_bytes(data.replace(old, new) if old and new else data[:-100])
    assert expected in refusal("translate", "-m", model, "a", status=1)


def test_id_outside_the_vocabulary() -> None:
    done = run("translate", "-m", T5, "--ids", "-q", stdin="5 1\n5 199\n-1\n5 x\n", status=3)
    assert done.stdout.split("\n")[1:] == [""] * 4
    assert done.stderr.splitlines()[:3] == [
        "xfrun: error: line 2: id 199 is outside the vocabulary (0 to 198)",
        "xfrun: error: line 3: id -1 is outside the vocabulary (0 to 198)",
        "xfrun: error: line 4: 'x' is not a token id; ids are whole numbers separated by spaces",
    ]


def test_cuda_without_a_card() -> None:
    hidden = {"CUDA_VISIBLE_DEVICES": ""}
    done = run("translate", "-m", T5, "--device", "cuda", "a", status=1, env=hidden)
    assert re.fullmatch(r"xfrun: error: --device cuda: [^\n]+\n", done.stderr)
    assert "using cpu" in run("translate", "-m", T5, "--device", "auto", "a", env=hidden).stderr


def test_languages_choose_a_model(tmp_path: Path) -> None:
    offline = {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path)}
    done = run("translate", "--from", "en", "--to", "de", "a", status=1, env=offline)
    assert "using Helsinki-NLP/opus-mt-en-de" in done.stderr


def test_input_is_never_overwritten(tmp_path: Path) -> None:
    source = write_lines(tmp_path / "out.unfinished", ["a"])
    (tmp_path / "link").symlink_to(source)
    for output in (source, tmp_path / "link", tmp_path / "out"):
        assert "same file" in refusal("translate", "-m", T5, "-i", source, "-o", output, status=2)
    with source.open("ab") as appended:
        words = command("translate", "-m", T5, "-i", source)
        assert subprocess.run(words, stdout=appended, check=False).returncode == 2
    assert source.read_text() == "a\n"


def test_text_that_begins_with_a_dash() -> None:
    given = run("tokenize", "-m", GPT2, "- a", "-5", "--", "--beam").stdout
    assert given == run("tokenize", "-m", GPT2, stdin="- a\n-5\n--beam\n").stdout


def test_help_that_cannot_be_written() -> None:
    with Path("/dev/full").open("wb") as full:
        assert subprocess.run([XFRUN, "--help"], stdout=full, check=False).returncode == 1
