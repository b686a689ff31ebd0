"""Published tokenizers against transformers, in both directions."""

import functools
import json
import shutil
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, ROOT, id_lines, outside_data, run_jsonl

FILES = ["config.json", "*token*.json", "vocab.*", "merges.txt", "*.model", "*.spm"]
QUICK = [
    "google-t5/t5-small",
    "openai-community/gpt2",
    "sentence-transformers/all-MiniLM-L6-v2",
]
SLOW = [
    "google/flan-t5-small",
    "facebook/bart-large-cnn",
    "FacebookAI/roberta-base",
    "FacebookAI/xlm-roberta-base",
    "HuggingFaceTB/SmolLM2-135M-Instruct",
    "dslim/bert-base-NER",
    "distilbert/distilbert-base-uncased-finetuned-sst-2-english",
    "google-bert/bert-base-multilingual-cased",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2",
]
# These are tested once more without their tokenizer.json.
OLDER = ["google-t5/t5-small", "openai-community/gpt2", "FacebookAI/xlm-roberta-base"]
CASES = [
    *((name, "published") for name in QUICK),
    *(pytest.param((name, "published"), marks=pytest.mark.slow) for name in SLOW),
    *(pytest.param((name, "older"), marks=pytest.mark.slow) for name in OLDER),
    (QUICK[0], "marian"),
]


def turn_into_marian(folder: Path) -> None:
    """Puts a full-sized model through the SentencePiece library, as OPUS-MT's tokenizers do."""
    import sentencepiece

    model = sentencepiece.SentencePieceProcessor(model_file=str(folder / "spiece.model"))
    pieces = ["</s>", "<unk>", *sorted(map(model.id_to_piece, range(3, len(model)))), "<pad>"]
    (folder / "vocab.json").write_text(json.dumps({piece: i for i, piece in enumerate(pieces)}))
    for name in ("source.spm", "target.spm"):
        shutil.copyfile(folder / "spiece.model", folder / name)
    (folder / "config.json").write_text('{"model_type": "marian"}')
    (folder / "tokenizer_config.json").unlink()


@pytest.fixture(scope="module", params=CASES, ids="-".join)
def folder(request: pytest.FixtureRequest, tmp_path_factory: pytest.TempPathFactory) -> Path:
    """The tokenizer's files alone, which saves downloading the weights."""
    import huggingface_hub

    name, form = request.param
    snapshot = Path(huggingface_hub.snapshot_download(name, allow_patterns=FILES))
    copy = tmp_path_factory.mktemp("tokenizer")
    for path in (path for pattern in FILES for path in snapshot.glob(pattern)):
        if form == "published" or path.name != "tokenizer.json":
            shutil.copyfile(path, copy / path.name)
    if form == "marian":
        turn_into_marian(copy)
    return copy


@functools.lru_cache(maxsize=1)
def reference(folder: Path) -> Any:
    import transformers

    return transformers.AutoTokenizer.from_pretrained(folder)


def compare(folder: Path, texts: list[str]) -> None:
    tokenize = ("tokenize", "-m", FIXTURES / "flan-t5", "--tokenizer", folder)
    ids = reference(folder)(texts)["input_ids"]
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    found = run_jsonl(*tokenize, "--input-format", "jsonl", stdin=lines)
    assert [record["ids"] for record in found] == ids
    decoded = reference(folder).batch_decode(ids, skip_special_tokens=True)
    found = run_jsonl(*tokenize, "--decode", stdin=id_lines(ids))
    assert [record["text"] for record in found] == decoded


def test_hard_texts(folder: Path) -> None:
    texts = json.loads((ROOT / "test" / "tokenizers" / "texts.json").read_text())
    compare(folder, texts + [a + b for a in texts for b in texts])


@pytest.mark.parametrize("side", ["en", "de"])
def test_newstest2014(folder: Path, side: str) -> None:
    path = outside_data("XFRUN_WMT_DIR") / f"newstest2014.{side}"
    compare(folder, path.read_text().removesuffix("\n").split("\n"))
