"""Protobuf by hand, and xfrun's records as docs/weight-format.md defines them.

It shares no code with xfrun, so a file made here checks the reader against the document.
"""

import struct
import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conftest import FIXTURES, run

LIGHTSEQ = FIXTURES / "lightseq"
VERSION_1 = FIXTURES / "version-1"
CONTAINERS = ("pb", "pb.gz", "h5")
SECTIONS = {3: "description", 4: "assets", 5: "tensors"}

Value = int | float | str | bytes


def varint(value: int) -> bytes:
    out = bytearray()
    value %= 1 << 64
    while value >= 128:
        out.append(value % 128 + 128)
        value //= 128
    return bytes([*out, value])


def encode(*items: tuple[int, Value]) -> bytes:
    """A message from (field number, value) pairs."""
    out = b""
    for number, value in items:
        if isinstance(value, int):
            out += varint(number * 8) + varint(value)
        elif isinstance(value, float):
            out += varint(number * 8 + 5) + struct.pack("<f", value)
        else:
            payload = value.encode() if isinstance(value, str) else value
            out += varint(number * 8 + 2) + varint(len(payload)) + payload
    return out


def decode(data: bytes) -> list[tuple[int, Any]]:
    """The inverse. A four-byte value comes back as a float, as it does in LightSeq's files."""
    items, at = [], 0

    def take_varint() -> int:
        nonlocal at
        end = next(i for i in range(at, len(data)) if data[i] < 128) + 1
        digits, at = data[at:end], end
        return sum((digit % 128) << (7 * place) for place, digit in enumerate(digits))

    while at < len(data):
        number, kind = divmod(take_varint(), 8)
        value: Any = 4 if kind == 5 else take_varint()
        if kind != 0:
            value, at = data[at : at + value], at + value
        items.append((number, struct.unpack("<f", value)[0] if kind == 5 else value))
    return items


def fixed32(number: int, value: int) -> bytes:
    return varint(number * 8 + 5) + struct.pack("<I", value % (1 << 32))


@dataclass
class Record:
    section: int
    data: bytes
    type: str = ""
    rows: int = 0
    columns: int = 0
    scales: bytes = b""

    def checksum(self, name: str) -> int:
        shape = f" {self.type} {self.rows} {self.columns}" if self.type else ""
        line = f"{SECTIONS[self.section]}/{name}{shape}\n"
        return zlib.crc32(line.encode() + self.scales + self.data)

    def encode(self, name: str) -> bytes:
        rest = {3: self.type, 4: self.rows, 5: self.columns, 14: self.scales, 15: self.data}
        opening = encode((1, name)) + fixed32(2, self.checksum(name))
        body = opening + encode(*((number, value) for number, value in rest.items() if value))
        return encode((self.section, body))

    def floats(self) -> list[float]:
        """A tensor's values, scales applied."""
        count = self.rows * self.columns
        if self.type == "bf16":
            halves = struct.unpack(f"<{count}H", self.data)
            return list(struct.unpack(f"<{count}f", struct.pack(f"<{count * 2}H", *widen(halves))))
        if self.type == "fp8":
            values = [e4m3(byte) for byte in self.data]
        else:
            letter = {"fp32": "f", "fp16": "e", "int8": "b"}[self.type]
            values = list(struct.unpack(f"<{count}{letter}", self.data))
        scales = struct.unpack(f"<{self.rows}f", self.scales) if self.scales else [1] * self.rows
        return [value * scales[i // self.columns] for i, value in enumerate(values)]


def widen(halves: tuple[int, ...]) -> list[int]:
    return [part for half in halves for part in (0, half)]


def e4m3(byte: int) -> float:
    exponent, fraction = byte >> 3 & 15, byte & 7
    magnitude = (8 + fraction) * 2.0 ** (exponent - 10) if exponent else fraction * 2.0**-9
    return -magnitude if byte & 128 else magnitude


def field(value: object) -> Record:
    return Record(3, str(value).encode())


def read_records(path: Path) -> dict[str, Record]:
    records = {}
    for section, body in decode(path.read_bytes()):
        if section in SECTIONS:
            x = dict(decode(body))
            shape = x.get(3, b"").decode(), x.get(4, 0), x.get(5, 0)
            records[x[1].decode()] = Record(section, x.get(15, b""), *shape, x.get(14, b""))
    return records


def file_of(records: dict[str, Record], version: int = 2) -> bytes:
    total = sum(record.checksum(name) for name, record in records.items())
    body = b"".join(record.encode(name) for name, record in records.items())
    end = encode((1, len(records))) + fixed32(2, total)
    return encode((1, "xfrun"), (2, version)) + body + encode((6, end))


def convert(model: Path, out: Path, *options: str) -> Path:
    run("convert", "-m", model, "-o", out, *options)
    return out


def inspect(model: Path, *options: str) -> dict[str, str]:
    lines = run("inspect", "-m", model, *options).stdout.splitlines()
    return dict(line.split(": ", 1) for line in lines if line)


def refusal(model: Path) -> str:
    """The one line with which xfrun turns a file down. It must name the file."""
    done = run("inspect", "-m", model, status=1)
    assert done.stdout == "" and done.stderr.count("\n") == 1, done.stderr
    assert str(model) in done.stderr
    return done.stderr.replace(str(model), "")
