"""Finding a tokenizer's files, keeping them through `convert`, and refusing bad ones."""

import json
import random
import shutil
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, ROOT, run, run_jsonl

TOKENIZERS = ROOT / "test" / "tokenizers"
TEXTS = json.loads((TOKENIZERS / "texts.json").read_text())
HOSTS = {"encoder decoder": "flan-t5", "decoder": "llama", "encoder": "distilbert"}


def expected(name: str) -> tuple[Path, list[str], list[list[int]]]:
    """A model without a tokenizer to carry this one, its language flags, and the texts' ids."""
    head, *cases = json.loads((TOKENIZERS / name / "expected.json").read_text())
    source, target = head["languages"] or (None, None)
    flags = ["--from", source, "--to", target] if source else []
    return FIXTURES / HOSTS[head["stacks"]], flags, [case["ids"] for case in cases[: len(TEXTS)]]


def tokenize(model: Path, *flags: object, texts: list[str] = TEXTS) -> list[list[int]]:
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    records = run_jsonl("tokenize", "-m", model, "--input-format", "jsonl", *flags, stdin=lines)
    return [record["ids"] for record in records]


def copy_of(name: str, folder: Path) -> Path:
    return Path(shutil.copytree(TOKENIZERS / name, folder / name))


@pytest.mark.parametrize(
    ("name", "suffix"),
    [("t5-json", "pb"), ("marian-separate", "h5"), ("nllb-json", "pb.gz"), ("llama3", "h5")],
)
def test_a_weight_file_keeps_its_tokenizer(name: str, suffix: str, tmp_path: Path) -> None:
    host, flags, ids = expected(name)
    out = tmp_path / f"model.{suffix}"
    run("convert", "-m", host, "--tokenizer", TOKENIZERS / name, "-o", out)
    assert tokenize(out, *flags) == ids


@pytest.mark.parametrize(
    "path",
    ["t5/spiece.model", "gpt2/vocab.json", "bert/vocab.txt", "mistral/tokenizer.json"],
)
def test_a_file_is_read_with_the_settings_beside_it(path: str) -> None:
    host, _, ids = expected(path.split("/")[0])
    assert tokenize(host, "--tokenizer", TOKENIZERS / path) == ids


@pytest.mark.parametrize(
    "path",
    [
        "t5/spiece.model",
        "llama2/tokenizer.model",
        "xlm-roberta/sentencepiece.bpe.model",
        "bert/vocab.txt",
        "llama3/tokenizer.json",
    ],
)
def test_a_renamed_file_stands_alone(path: str, tmp_path: Path) -> None:
    host, _, ids = expected(path.split("/")[0])
    alone = shutil.copy(TOKENIZERS / path, tmp_path / f"mine{Path(path).suffix}")
    (tmp_path / "tokenizer_config.json").write_text("belongs to something else")
    assert tokenize(host, "--tokenizer", alone, texts=TEXTS[:2]) == ids[:2]


def test_a_named_tokenizer_replaces_the_models_own() -> None:
    assert tokenize(FIXTURES / "marian", "--tokenizer", TOKENIZERS / "t5") == expected("t5")[2]


def refusal(tokenizer: Path) -> str:
    done = run("tokenize", "-m", FIXTURES / "llama", "--tokenizer", tokenizer, "a", status=1)
    assert done.stderr.count("\n") == 1
    return done.stderr


@pytest.mark.parametrize(
    ("part", "change", "named"),
    [
        ("normalizer", {"type": "Later"}, "normalizer Later"),
        ("pre_tokenizer", {"type": "UnicodeScripts"}, "pre-tokenizer UnicodeScripts"),
        ("pre_tokenizer", {"type": "Split", "pattern": {"Regex": "[a[b]]"}}, "nested"),
        ("post_processor", {"type": "Later"}, "post-processor Later"),
        ("decoder", {"type": "CTC"}, "decoder CTC"),
        ("model", {"type": "WordLevel"}, "model WordLevel"),
        ("model", {"end_of_word_suffix": "</w>"}, "end_of_word_suffix"),
        ("model", {"dropout": 0.1}, "dropout"),
        ("model", {"vocab": {"a": 2**31}}, "token id"),
        ("model", {"vocab": {"a" * 5000: 0}}, "longer than 4096 bytes"),
        ("model", {"merges": [["a", "no such token"]]}, "merge 1"),
        ("normalizer", {"type": "Precompiled", "precompiled_charsmap": "BAAAAP////8A"}, "damaged"),
    ],
)
def test_refused_by_name(part: str, change: dict[str, Any], named: str, tmp_path: Path) -> None:
    saved = json.loads((TOKENIZERS / "llama3" / "tokenizer.json").read_text())
    saved[part] = (saved[part] or {}) | change
    path = tmp_path / "tokenizer.json"
    path.write_text(json.dumps(saved))
    message = refusal(tmp_path)
    assert named in message
    assert str(path) in message


@pytest.mark.parametrize(("name", "key"), [("pegasus", "offset"), ("t5", "extra_ids")])
def test_one_number_cannot_ask_for_very_many_tokens(name: str, key: str, tmp_path: Path) -> None:
    (copy_of(name, tmp_path) / "tokenizer_config.json").write_text(json.dumps({key: 65536}))
    assert f"{key} is more than 8192" in refusal(tmp_path / name)


def test_an_unsupported_tokenizer_leaves_the_model_usable_with_ids(tmp_path: Path) -> None:
    folder = Path(shutil.copytree(FIXTURES / "llama", tmp_path / "model"))
    saved = json.loads((TOKENIZERS / "llama3" / "tokenizer.json").read_text())
    (folder / "tokenizer.json").write_text(json.dumps(saved | {"decoder": {"type": "CTC"}}))
    assert "decoder CTC" in run("generate", "-m", folder, "--ids", "--max-tokens", 1, "7").stderr
    assert "decoder CTC" in run("generate", "-m", folder, "a", status=None).stderr


def test_missing_and_wrong_files(tmp_path: Path) -> None:
    assert "No such file" in refusal(tmp_path / "nothing")
    assert "no tokenizer.json" in refusal(tmp_path)
    assert "not a SentencePiece model" in refusal(ROOT / "Makefile")
    (copy_of("marian", tmp_path) / "target.spm").unlink()
    assert "needs target.spm" in refusal(tmp_path / "marian")
    (copy_of("t5", tmp_path) / "spiece.model").write_text("version https://git-lfs.github.com/\n")
    assert "Git LFS" in refusal(tmp_path / "t5")


@pytest.mark.parametrize(
    "path", ["t5/spiece.model", "marian/source.spm", "marian/vocab.json", "t5-json/tokenizer.json"]
)
def test_damage_is_survived_and_a_cut_is_noticed(path: str, tmp_path: Path) -> None:
    folder = copy_of(path.split("/")[0], tmp_path)
    file = tmp_path / path
    whole = file.read_bytes()
    draw = random.Random(0)
    for _ in range(8):
        at = draw.randrange(len(whole) - 2)
        file.write_bytes(whole[:at])
        assert file.name in refusal(folder)
        file.write_bytes(whole[:at] + bytes([draw.randrange(256)]) + whole[at + 1 :])
        arguments = ("tokenize", "-m", FIXTURES / "flan-t5", "--tokenizer", folder, TEXTS[1])
        assert run(*arguments, status=None).returncode in (0, 1, 3)


def test_madlad_takes_its_target_as_a_token(tmp_path: Path) -> None:
    """Its model card puts the token and a space before the text."""
    folder = Path(shutil.copytree(FIXTURES / "t5", tmp_path / "madlad"))
    content = json.loads((folder / "tokenizer.json").read_text())
    names = {"W": "<2translate>", "X": "<2de>", "Y": "<2zh>", "Z": "<2zh_Hant>"}
    pieces = content["model"]["vocab"]
    ids = {names[piece]: id for id, (piece, _) in enumerate(pieces) if piece in names}
    for name, id in ids.items():
        pieces[id] = [name, 0.0]
    (folder / "tokenizer.json").write_text(json.dumps(content))
    for code, token in (("de-AT", "<2de>"), ("zh-CN", "<2zh>"), ("zh-TW", "<2zh_Hant>")):
        (found,) = tokenize(folder, "--from", "en", "--to", code, texts=["the house"])
        assert ids[token] in found[:2]
        assert tokenize(folder, "--to", "de", texts=[f"{token} the house"]) == [found]
    message = run("translate", "-m", folder, "the house", status=2).stderr
    assert message.endswith("needs --to; choose from de, zh, zh_Hant\n")
