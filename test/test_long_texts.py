"""Texts past the model's limit: a tagger's windows, and embed's chunks."""

import json
import math
import random
import unicodedata
from typing import Any

import pytest
from conftest import FIXTURES, run, run_jsonl
from expected import flat, marked

WINDOWS = json.loads((FIXTURES / "windows.json").read_text())
TAGGER = ("classify", "-m", FIXTURES / "bert-token", "--dtype", "fp32")
EMBEDDER = ("embed", "-m", FIXTURES / "bert", "--dtype", "fp32")
WORDS = ["house", "the", "Haus", "café", "cafe\u0301", "x" * 40, "東京", "it's", "3.4%", "Dr."]


def answers(command: tuple[object, ...], texts: list[str], *options: object) -> list[Any]:
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    return run_jsonl(*command, "--input-format", "jsonl", *options, stdin=lines)


def prose(seed: int) -> str:
    draw = random.Random(seed)
    joints = draw.choices([" ", ". ", "!\n\n", ", "], [20, 3, 1, 2], k=draw.randrange(1, 90))
    return "".join(draw.choice(WORDS) + joint for joint in joints).strip()


@pytest.mark.parametrize("case", [marked(c["limit"] == 23, c) for c in WINDOWS["cases"]])
def test_each_token_is_tagged_in_the_window_where_it_has_most_context(case: Any) -> None:
    (record,) = answers(TAGGER, [WINDOWS["text"]], "--max-input-tokens", case["limit"])
    assert flat(record["logits"]) == pytest.approx(flat(case["logits"]), abs=1e-4)
    assert len(record["tags"]) == len(case["logits"]) > case["limit"]
    assert "truncated" not in record


def test_entities_of_a_long_text_quote_it() -> None:
    texts = [prose(seed) for seed in range(20)]
    records = answers(TAGGER, texts, "--max-input-tokens", 16, "--prefix", "the house: ")
    for text, record in zip(texts, records, strict=True):
        assert all(text[x["start"] : x["end"]] == x["text"] for x in record["entities"])
    assert max(x["start"] for record in records for x in record["entities"]) > 300


def test_every_window_has_the_prefix() -> None:
    options = ["--max-input-tokens", 16, "--prefix", "a b "]
    whole, last = answers(TAGGER, ["c d e f g h " * 9, "c d e f g h " * 2], *options)
    assert flat(whole["logits"][-5:]) == pytest.approx(flat(last["logits"][-5:]), abs=1e-5)


def test_a_tagger_can_still_refuse_a_long_line() -> None:
    done = run(*TAGGER, "--long-lines", "fail", "a " * 200, status=None)
    assert "202 tokens are more than the limit of 128" in done.stderr
    assert "more than the limit" in run(*TAGGER, "--ids", "7 " * 200, status=None).stderr


@pytest.mark.parametrize("prefix", ["", "the house: "])
def test_chunks_cover_the_text_and_each_is_embedded_alone(prefix: str) -> None:
    texts = [prose(seed) for seed in range(30)]
    options = ["--max-input-tokens", 24, "--prefix", prefix]
    records = answers(EMBEDDER, texts, "--long-lines", "split", *options)
    parts = []
    for text, record in zip(texts, records, strict=True):
        own = [text[chunk["start"] : chunk["end"]] for chunk in record["chunks"]]
        assert "".join("".join(own).split()) == "".join(text.split())
        parts += [unicodedata.normalize("NFC", part) for part in own]
        total = [sum(column) for column in zip(*(x["vector"] for x in record["chunks"]))]
        assert record["vector"] == pytest.approx([x / math.hypot(*total) for x in total], abs=1e-5)
    alone = answers(EMBEDDER, parts, "--long-lines", "fail", *options)
    found = [chunk["vector"] for record in records for chunk in record["chunks"]]
    assert flat(found) == pytest.approx(flat([record["vector"] for record in alone]), abs=1e-5)
    assert len(parts) > 5 * len(texts)


def test_a_chunk_holds_as_many_whole_sentences_as_fit() -> None:
    text = "Is the house? " * 7  # four tokens each, and two of the template
    options = ["--long-lines", "split", "--max-input-tokens", 17]
    record, blank = answers(EMBEDDER, [text, " "], *options)
    assert [(x["start"], x["end"]) for x in record["chunks"]] == [(0, 41), (42, 83), (84, 97)]
    assert blank["vector"] == blank["chunks"] == []


@pytest.mark.parametrize("command", [TAGGER, EMBEDDER])
def test_a_limit_without_room_for_text_is_named(command: Any) -> None:
    done = run(*command, "--long-lines", "split", "--max-input-tokens", 2, "a b c", status=None)
    assert "leaves no room" in done.stderr
