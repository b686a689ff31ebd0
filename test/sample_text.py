"""Seeded input for the tests of the line commands, and the fixtures that they use most."""

import random
from collections.abc import Iterable
from pathlib import Path

from conftest import FIXTURES

T5, MARIAN, GPT2 = FIXTURES / "t5", FIXTURES / "marian", FIXTURES / "gpt2"
BERT, TAGGER = FIXTURES / "bert", FIXTURES / "bert-token"
CLASSIFIER = FIXTURES / "bert-sequence"
VOCABULARY = "the house is wonderful Anna reads a book in garden and then she walks to Berlin rain"
WORDS = VOCABULARY.split()


def sentences(count: int, seed: int = 0) -> list[str]:
    """Sentences of 1 to 8 words, each short enough for every fixture."""
    draw = random.Random(seed)
    return [
        "The " + " ".join(draw.choices(WORDS, k=draw.randint(1, 7))) + "." for _ in range(count)
    ]


def as_text(lines: Iterable[str]) -> str:
    return "".join(line + "\n" for line in lines)


def as_lines(text: str) -> list[str]:
    """Only LF ends a line, and every line must have one."""
    assert text.endswith("\n") or not text
    return text.split("\n")[:-1]


def write_lines(path: Path, lines: Iterable[str]) -> Path:
    path.write_bytes(as_text(lines).encode())
    return path
