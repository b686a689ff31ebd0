"""Weight files are untrusted: damaged and hostile ones get one clear line, quickly and cheaply.

$XFRUN_DAMAGE_COUNT sets how many seeded truncations and byte flips are tried in all.
"""

import dataclasses
import gzip
import itertools
import math
import os
import random
import resource
import shutil
import struct
import subprocess
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, command, is_sanitized, run
from weight_files import (
    CONTAINERS,
    LIGHTSEQ,
    VERSION_1,
    Record,
    convert,
    decode,
    encode,
    field,
    file_of,
    read_records,
    refusal,
    varint,
)

MEMORY_CAP, TIME_CAP = 2 << 30, 10
WEIGHT = "decoder.0.ff.up.weight"


def run_capped(model: Path, verb: str = "generate") -> subprocess.CompletedProcess[bytes]:
    """AddressSanitizer reserves terabytes of addresses, so there its own limit is the cap."""

    def cap() -> None:
        if not is_sanitized():
            resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))

    options = f"{os.environ.get('ASAN_OPTIONS', '')}:hard_rss_limit_mb={MEMORY_CAP >> 20}"
    arguments = [verb, "-m", model, "--device", "cpu", "--ids", "--format", "jsonl", "--quiet"]
    return subprocess.run(
        command(*arguments, "5 9 3 7"),
        capture_output=True,
        env=os.environ | {"ASAN_OPTIONS": options},
        preexec_fn=cap,
        timeout=TIME_CAP,
        check=False,
    )


def checkpoint_with(file: str, start: bytes = b"") -> Path:
    """The smallest fixture file of this name that starts so, of a model that takes text."""
    found = [x for x in FIXTURES.glob(f"*/{file}") if x.read_bytes().startswith(start)]
    found = [x for x in found if not x.with_name("preprocessor_config.json").exists()]
    return min(found, key=lambda path: (path.stat().st_size, path))


OWN = {f"xfrun {container}": VERSION_1 / f"model.{container}" for container in CONTAINERS}
OWN |= {f"xfrun grouped {x}": FIXTURES / "version-2" / f"awq.{x}" for x in ("pb", "h5")}
FORMATS = OWN | {
    "LightSeq protobuf": LIGHTSEQ / "post-norm.pb",
    "LightSeq int8 protobuf": LIGHTSEQ / "gpt-int8.pb",
    "LightSeq HDF5": LIGHTSEQ / "t5.hdf5",
    "LightSeq int8 HDF5": LIGHTSEQ / "pre-norm-int8.hdf5",
    "GGUF": FIXTURES / "gguf" / "blocks.gguf",
    "GPTQ": FIXTURES / "quantized" / "gptq-order" / "model.safetensors",
    "safetensors": checkpoint_with("model.safetensors"),
    "PyTorch zip": checkpoint_with("pytorch_model.bin", b"PK"),
    "PyTorch legacy": checkpoint_with("pytorch_model.bin", b"\x80"),
}


def damage(content: bytes, chance: random.Random) -> bytes:
    """Most of a file is numbers, so half of the damage goes near the ends, where structure is."""

    def place() -> int:
        edge = min(len(content), 4096)
        ends = chance.choice((chance.randrange(edge), len(content) - 1 - chance.randrange(edge)))
        return chance.choice((ends, chance.randrange(len(content))))

    if chance.random() < 0.25:
        return content[: place()]
    damaged = bytearray(content)
    for _ in range(chance.choice((1, 1, 2, 8))):
        damaged[place()] ^= chance.choice((1 << chance.randrange(8), chance.randrange(1, 256)))
    return bytes(damaged)


@pytest.mark.parametrize("name", FORMATS)
def test_truncations_and_byte_flips(name: str, tmp_path: Path) -> None:
    source = FORMATS[name]
    model = file = tmp_path / source.name
    if (source.parent / "config.json").exists():
        model = shutil.copytree(source.parent, tmp_path / "checkpoint")
        file = model / source.name
    content = source.read_bytes()
    file.write_bytes(content)
    verb = "generate" if run_capped(model).returncode == 0 else "embed"
    sound = run_capped(model, verb)
    assert sound.returncode == 0, sound.stderr
    refused = 0
    for seed in range(math.ceil(int(os.environ.get("XFRUN_DAMAGE_COUNT", 200)) / len(FORMATS))):
        file.write_bytes(damage(content, random.Random(f"{name} {seed}")))
        done = run_capped(model, verb)
        note = f"seed {seed}: {done.stderr!r}"
        assert done.returncode in (0, 1, 2, 3), note  # 2: it now seems another kind of model
        assert all(line.startswith(b"xfrun: ") for line in done.stderr.splitlines()), note
        assert done.returncode == 0 or done.stderr, note
        if name in OWN:  # which may only be refused, or be as good as before
            assert done.stdout == (sound.stdout if done.returncode == 0 else b""), note
        refused += done.returncode != 0
    assert refused > 0


@pytest.mark.parametrize("container", ["pb", "h5"])
@pytest.mark.parametrize("part", ["data", "scales"])
def test_a_failed_checksum_names_its_tensor(container: str, part: str, tmp_path: Path) -> None:
    source = convert(VERSION_1 / "model.pb", tmp_path / "source.pb", "--quantize", "int8")
    model = convert(source, tmp_path / f"model.{container}")
    content = bytearray(model.read_bytes())
    content[content.index(getattr(read_records(source)[WEIGHT], part)) + 5] ^= 1
    model.write_bytes(content)
    assert f"tensor {WEIGHT} fails its checksum" in refusal(model)


def crafted(folder: Path, content: bytes) -> Path:
    (folder / "model.pb").write_bytes(content)
    return folder / "model.pb"


def reshaped(**changes: Any) -> Record:
    return dataclasses.replace(read_records(VERSION_1 / "model.pb")[WEIGHT], **changes)


@pytest.mark.parametrize(
    ("name", "record", "words"),
    [
        ("experts", field(8), "description field experts: this version of xfrun does not know"),
        ("activation", field("mish"), '"mish"'),
        ("encoder.layers", field("2x"), "encoder.layers"),
        ("encoder.layers", field(1 << 32), "32-bit"),
        ("encoder.layers", field((1 << 31) - 1), "layers"),
        ("search.end_ids", field("1  2"), "list of ids"),
        ("family", field("a\0b"), "zero byte"),
        ("labels.2000000000", field("x"), "gap"),
        ("tasks.7.prefix", field("x"), "gap"),
        ("../passwd\n", Record(4, b"x"), '"../passwd?" is not a valid record name'),
        ("surplus.weight", Record(5, bytes(4), "fp32", 1, 1), "surplus.weight"),
        (WEIGHT, None, WEIGHT),
        (WEIGHT, {"type": "int3"}, f"{WEIGHT} has a type"),
        (WEIGHT, {"type": "int4"}, f"{WEIGHT} is int4"),
        (WEIGHT, {"rows": 1 << 62}, WEIGHT),
        (WEIGHT, {"rows": -1, "columns": -1}, WEIGHT),
        (WEIGHT, {"scales": bytes(4)}, WEIGHT),
        (WEIGHT, {"type": "fp32", "rows": 1, "columns": 1, "data": bytes(4)}, WEIGHT),
    ],
)
def test_faults_under_valid_checksums(name: str, record: Any, words: str, tmp_path: Path) -> None:
    records = read_records(VERSION_1 / "model.pb")
    records[name] = reshaped(**record) if isinstance(record, dict) else record
    present = {key: value for key, value in records.items() if value}
    assert words in refusal(crafted(tmp_path, file_of(present)))


def test_lost_repeated_and_foreign_records(tmp_path: Path) -> None:
    records = read_records(VERSION_1 / "model.pb")
    whole, optional = file_of(records), records["family"].encode("family")
    for content, words in (
        (whole.replace(optional, b""), "records of"),
        (whole.replace(optional, optional * 2), "family occurs twice"),
        (whole.replace(optional, field("other").encode("family")), "closing checksum"),
        (whole.replace(optional, encode((7, b""))), "unknown kind"),
        (encode(*decode(whole)[:-1]), "cut off"),
        (whole[:-20], "cut off"),
        (whole + whole, "damaged"),
        (file_of(records, version=3), "format version 3"),
    ):
        assert words in refusal(crafted(tmp_path, content))


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("decoder.max_positions", (1 << 31) - 1),
        ("relative_max_distance", (1 << 31) - 1),
        ("decoder.vocabulary", (1 << 31) - 1),
        ("search.max_length", (1 << 31) - 1),
        ("search.no_repeat_ngram", (1 << 31) - 1),
        ("search.extra_length", (1 << 31) - 1),
        ("search.beams", 1 << 20),
    ],
)
def test_a_small_file_cannot_ask_for_much(name: str, value: int, tmp_path: Path) -> None:
    if name.endswith("_length") and is_sanitized():
        pytest.skip("a sanitized build takes longer than the cap over the 4096 steps allowed")
    records = read_records(VERSION_1 / "model.pb") | {name: field(value)}
    done = run_capped(crafted(tmp_path, file_of(records)))
    assert done.returncode in (0, 1, 2) and b"memory" not in done.stderr, done.stderr


@pytest.mark.parametrize("shape", ["one record", "many records", "empty records"])
def test_gzip_bombs(shape: str, tmp_path: Path) -> None:
    """Each unpacks to 4 GiB."""
    size = 1 << 22
    head, block = {
        "one record": (b"\x22" + varint(1 << 32), bytes(size)),
        "many records": (b"", encode((4, bytes(size)))),
        "empty records": (b"", b"\x22\x00" * (size // 2)),
    }[shape]
    content = gzip.compress(encode((1, "xfrun"), (2, 1)) + head) + gzip.compress(block) * 1024
    done = run_capped(crafted(tmp_path, content))
    assert done.returncode == 1
    assert b"times its size" in done.stderr or b"more than 131072 records" in done.stderr


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("external-link", "token_embedding is an external or soft link"),
        ("soft-link", "token_embedding is an external or soft link"),
        ("external-storage", "token_embedding has external storage"),
        ("virtual", "token_embedding has external storage"),
        ("filter", "token_embedding is filtered"),
        ("unallocated", "token_embedding has no data inside the file"),
        ("overlap", "overlap"),
        ("foreign", "neither xfrun's nor LightSeq's"),
    ],
)
def test_hdf5_features_that_are_refused(name: str, words: str) -> None:
    assert words in refusal(LIGHTSEQ / "refused" / f"{name}.hdf5")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n", "Git LFS"),
        (b"<!DOCTYPE html><title>404</title>", "web page"),
        (b"GGUF\3\0\0\0", "cut off"),
        (encode((1, 8), (2, "pytorch"), (7, b"")), "ONNX"),
        (gzip.compress(b"some text"), "gzip"),
        (b"some text", "not an xfrun, GGUF, LightSeq, safetensors or PyTorch weight file"),
        ((LIGHTSEQ / "t5.pb").read_bytes()[:99], "cut off"),
        ((LIGHTSEQ / "t5.pb").read_bytes()[:9999], "cut off"),
        ((LIGHTSEQ / "t5.hdf5").read_bytes()[:9999], "cut off"),
    ],
    ids=range(10),
)
def test_other_files_are_explained(content: bytes, words: str, tmp_path: Path) -> None:
    assert words in refusal(crafted(tmp_path, content))


@pytest.mark.parametrize(
    ("name", "options"),
    [
        pytest.param("encoder.0.ff.up.weight", [], marks=pytest.mark.device),
        ("encoder.0.ff.up.weight", ["--quantize", "int8"]),
        ("decoder.0.cross.k.weight", []),
        ("decoder.0.cross.k.weight", ["--quantize", "int8"]),
        ("decoder.0.ff.norm.scale", []),
    ],
)
def test_a_nan_weight_gives_an_error(name: str, options: list[str], tmp_path: Path) -> None:
    """A ReLU or a softmax's maximum, carelessly written, turns these into ordinary numbers."""
    records = read_records(convert(LIGHTSEQ / "pre-norm.pb", tmp_path / "sound.pb"))
    records[name].data = struct.pack("<f", math.nan) + records[name].data[4:]
    model = crafted(tmp_path, file_of(records))
    done = run("translate", "-m", model, "--ids", *options, "5 9 3 7", status=None)
    assert done.returncode in (1, 3) and done.stdout.strip() == ""
    assert "NaN" in done.stderr or "finite" in done.stderr


@pytest.mark.parametrize("options", [[], ["--quantize", "int8"]])
@pytest.mark.parametrize(
    ("source", "command"),
    [(LIGHTSEQ / "bert-crf.pb", "classify"), (FIXTURES / "llama", "generate")],
)
def test_every_tensor_must_be_finite(
    source: Path, command: str, options: list[str], tmp_path: Path
) -> None:
    """Even where the answer would not show it: in an unused row, behind a ReLU, or in a CRF."""
    records = read_records(convert(source, tmp_path / "sound.pb", "--dtype", "fp32"))
    tensors = {name: record for name, record in records.items() if record.type == "fp32"}
    assert len(tensors) > 10
    for (name, record), value in zip(tensors.items(), itertools.cycle([math.nan, -math.inf])):
        spoilt = dataclasses.replace(record, data=record.data[:-4] + struct.pack("<f", value))
        model = crafted(tmp_path, file_of({**records, name: spoilt}))
        done = run(command, "-m", model, "--ids", *options, "5 9 3 7", status=1)
        assert done.stdout == ""
        assert f"tensor {name} holds a value that is not finite" in done.stderr
