#!/usr/bin/env python3
"""Records what the references make of pairs and of texts around each limit on length.

    python3 scripts/make_input_fixtures.py

Writes test/fixtures/inputs.json from the tiny checkpoints and tokenizers that are already there.
Needs PyTorch, transformers 5.17 and sentence-transformers. It never runs xfrun.
"""

import json
import random
import shutil
import tempfile
from pathlib import Path
from typing import Any

import sentence_transformers
import torch
import transformers
from make_fixtures import ROOT, rounded, write_expected

Changes = dict[str, dict[str, Any]]  # to the JSON files of a fixture

LIMIT = 16
SHORT = {"model_max_length": LIMIT}
LEFT = {"truncation_side": "left"}
PAIR = ("Is the house wonderful?", "The weather is nice today.")
TOKENIZERS = ("bert", "distilbert-json", "roberta", "bart-json", "xlm-roberta", "t5", "t5-json",
              "llama3", "mixed-bpe", "mixed-unigram", "mixed-wordpiece")  # fmt: skip
# Three of the limit's tokens are the template's, which leaves an odd number to share.
PAIR_LENGTHS = ((6, 6), (6, 7), (7, 7), (7, 8), (8, 7), (3, 10), (3, 11), (11, 3), (20, 30),
                (30, 20), (0, 13), (0, 14), (14, 0))  # fmt: skip


def letters(count: int, seed: int) -> str:
    """A text of that many tokens."""
    return " ".join(random.Random(seed).choices("abcdefghilmnoprstu", k=count))


def changed_copy(name: str, changes: Changes, scratch: str) -> str:
    folder = Path(tempfile.mkdtemp(dir=scratch))
    shutil.copytree(ROOT / name, folder, dirs_exist_ok=True)
    for file, change in changes.items():
        (folder / file).write_text(json.dumps(json.loads((folder / file).read_text()) | change))
    return str(folder)


def classified(settings: dict[str, Any], inputs: list[list[str]], scratch: str) -> dict[str, Any]:
    changes = {"tokenizer_config.json": settings}
    folder = changed_copy("bert-sequence", changes, scratch)
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    model = transformers.BertForSequenceClassification.from_pretrained(folder, dtype="float32")
    lines = []
    for texts in inputs:
        batch = [[text] for text in texts]  # only in a batch is an empty second text a text
        cut = tokenizer(*batch, truncation=True, return_tensors="pt")
        truncated = len(tokenizer(*batch).input_ids[0]) > len(cut.input_ids[0])
        logits = rounded(model(**cut).logits[0])
        lines.append({"texts": texts, "truncated": truncated, "logits": logits})
    return {"changes": changes, "lines": lines}


def embedded(changes: Changes, scratch: str) -> dict[str, Any]:
    folder = changed_copy("bert", changes, scratch)
    model = sentence_transformers.SentenceTransformer(folder, device="cpu")
    limit = model.max_seq_length
    lines = [
        {
            "texts": [text := letters(length - 2, length)],
            "truncated": length > limit,
            "vector": rounded(model.encode(text, convert_to_tensor=True)),
        }
        for length in (limit - 1, limit, limit + 1, limit + 40)
    ]
    return {"changes": changes, "lines": lines}


def tokenized(name: str) -> dict[str, Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(ROOT.parent / "tokenizers" / name)
    encoded = tokenizer(*PAIR)
    types = [] if "distilbert" in name else encoded.get("token_type_ids", [])  # it reads none
    segments = {"token_type_ids": types} if any(types) else {}
    return {"tokenizer": name, "texts": PAIR, "output": {"ids": encoded.input_ids, **segments}}


def main() -> None:
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    pairs = [[letters(first, 1), letters(second, 2)] for first, second in PAIR_LENGTHS]
    singles = [[letters(length - 2, 3)] for length in (LIMIT - 1, LIMIT, LIMIT + 1, 3 * LIMIT)]
    whole_table = [[letters(62, 4), letters(count, 5)] for count in (63, 64)]
    no_segments = {"model_input_names": ["input_ids", "attention_mask"]}
    sentence, tokenizer = "sentence_bert_config.json", "tokenizer_config.json"
    unset: Changes = {sentence: {"max_seq_length": None}}
    with torch.no_grad(), tempfile.TemporaryDirectory() as scratch:
        values = {
            "classify": [
                classified({}, [list(PAIR), *whole_table], scratch),
                classified(SHORT, pairs + singles, scratch),
                classified(SHORT | LEFT, pairs + singles, scratch),
                classified(no_segments, [list(PAIR)], scratch),
            ],
            "embed": [
                embedded({}, scratch),
                embedded({tokenizer: SHORT}, scratch),
                embedded({sentence: {"max_seq_length": LIMIT}, tokenizer: LEFT}, scratch),
                embedded({sentence: {"tokenizer_args": SHORT | LEFT}}, scratch),
                embedded(unset | {tokenizer: SHORT}, scratch),
                embedded(unset | {tokenizer: {"model_max_length": 4096}}, scratch),
            ],
            "tokenize": [tokenized(name) for name in TOKENIZERS],
        }
    write_expected(ROOT / "inputs.json", values)


if __name__ == "__main__":
    main()
