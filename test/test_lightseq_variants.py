"""LightSeq's MoE and multilingual files, built so that by the format's rules they must give the
results of the plain fixture that they are made from."""

import struct
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from conftest import run
from expected import marked
from test_lightseq import check_results, own_results, rebuilt
from weight_files import convert, encode

Fields = dict[int, Any]
WIDTH, VOCABULARY, START = 12, 23, 2
SOURCE, ENCODER, TARGET, DECODER, SETTINGS, GATES = range(1, 7)
FIRST_KERNEL = {ENCODER: 9, DECODER: 15}  # then its bias, and the second kernel and bias
TOKENS, POSITIONS, LANGUAGES, GATE_KERNEL = 1, 2, 8, 19
NOISE = [(i * 7 % 11 - 5) / 3 for i in range(WIDTH)]


def floats(data: bytes) -> list[float]:
    return [value for (value,) in struct.iter_unpack("<f", data)]


def packed(values: list[float]) -> bytes:
    return struct.pack(f"<{len(values)}f", *values)


def edited(folder: Path, *edits: Callable[[int, Fields], None]) -> Path:
    def rewrite(number: int, items: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
        fields = dict(items)
        for edit in edits:
            edit(number, fields)
        return list(fields.items())

    return rebuilt("post-norm.pb", folder, rewrite)


def experts(gains: list[float], settings: Fields) -> Callable[[int, Fields], None]:
    """Expert N gives gains[N] times the plain layer's output. All score the same at a soft gate."""

    def edit(number: int, fields: Fields) -> None:
        if number == SETTINGS:
            fields |= {16: len(gains), 17: len(gains), 20: b"\0", 21: b"\0\1"} | settings
        if first := FIRST_KERNEL.get(number):
            for field in (first, first + 1):
                fields[field] *= len(gains)
            for field in (first + 2, first + 3):
                fields[field] = packed([g * x for g in gains for x in floats(fields[field])])
            fields[GATE_KERNEL] = bytes(4 * WIDTH * len(gains))

    return edit


def added_languages(number: int, fields: Fields) -> None:
    """Source language 1 and target language 2 give back what the positions lack."""
    if number == SETTINGS:
        fields[15] = 1
    if number in (SOURCE, TARGET):
        table = floats(fields[POSITIONS])
        fields[POSITIONS] = packed([x - NOISE[i % WIDTH] for i, x in enumerate(table)])
        fields[LANGUAGES] = packed([0.0] * WIDTH * (1 if number == SOURCE else 2) + NOISE)


def with_pair(source: int, target: int, results: Any = None) -> Any:
    return (results or own_results("post-norm")) | {"options": ("--from", source, "--to", target)}


@pytest.mark.parametrize(("gains", "chosen"), [([1.5, 0.5, 9], 2), marked(True, [2, 9], 1)])
def test_a_soft_gate(gains: list[float], chosen: int, tmp_path: Path) -> None:
    """Two experts share a weight of 1, but a single one keeps its probability."""
    model = edited(tmp_path, experts(gains, {18: chosen, 19: chosen}))
    check_results(model, own_results("post-norm"), tmp_path)


def hard_gate(folder: Path, languages: bytes, gates: bytes) -> Path:
    model = edited(folder, added_languages, experts([9, 5, 1], {22: 1}))
    model.write_bytes(model.read_bytes() + encode((GATES, encode((1, languages), (2, gates)))))
    return model


@pytest.mark.device
def test_added_languages_and_a_hard_gate(tmp_path: Path) -> None:
    model = convert(hard_gate(tmp_path, b"\1\0", b"\2\1"), tmp_path / "converted.pb")
    check_results(model, with_pair(1, 2), tmp_path)


@pytest.mark.parametrize(("kind", "source"), [marked(True, 2, 1), (3, 0)])
def test_a_language_leads_the_input(kind: int, source: int, tmp_path: Path) -> None:
    """Language 1 has the rows of an input's first token and of the true start token."""
    results = own_results("post-norm")
    case = results["cases"][2]

    def edit(number: int, fields: Fields) -> None:
        if number == SETTINGS:
            fields |= {15: kind, 6: START + 1}
        if number == SOURCE:
            row = floats(fields[TOKENS])[case["input"][0] * WIDTH :][:WIDTH]
            fields[LANGUAGES] = packed(NOISE + row)
        if number == TARGET:
            fields[LANGUAGES] = packed(NOISE + floats(fields[TOKENS])[START::VOCABULARY])

    rest = results | {"cases": [case | {"input": case["input"][1:]}]}
    check_results(edited(tmp_path, edit), with_pair(source, 1, rest), tmp_path)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ([], "--from, 0 to 1, and --to, 0 to 2"),
        (["--from", "en", "--to", "de"], "by number"),
        (["--from", 2, "--to", 0], "by number"),
        (["--from", 0, "--to", 0], "no expert for --from 0"),
    ],
)
def test_a_wrong_pair_is_refused(options: list[object], words: str, tmp_path: Path) -> None:
    model = hard_gate(tmp_path, b"\1", b"\2")
    assert words in run("translate", "-m", model, "--ids", *options, "5 2", status=2).stderr


@pytest.mark.parametrize(("languages", "gates"), [(b"\1", b""), (b"\7", b"\0"), (b"\1\1", b"\0\1")])
def test_a_wrong_table_of_gates_is_refused(languages: bytes, gates: bytes, tmp_path: Path) -> None:
    assert (
        "lang2gate" in run("inspect", "-m", hard_gate(tmp_path, languages, gates), status=1).stderr
    )
