"""Shrinks a Hugging Face folder for the trip to a GPU host with no network, and restores it.

    pack_model.py pack --bits 7 FOLDER t5-small.zip
    pack_model.py unpack t5-small.zip FOLDER

Packing rounds the weights: to fp16, or the matrices to 7 bits with a scale for each row. The
restored folder is an ordinary fp32 checkpoint of the rounded values, so every engine that reads it
has the same weights.
"""

import argparse
import json
import zipfile
import zlib
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save_file

Array: TypeAlias = NDArray[Any]

WEIGHTS = "model.safetensors"
SMALL_FILES = {".json", ".txt", ".model", ".spm"}
LEAST_ROUNDED = 1 << 14  # smaller tensors cost little and matter much
# No step is finer than a row's root mean square over this, which holds it to 5.7 bits a weight.
STEPS_PER_DEVIATION = 12.5


def squeeze(values: Array) -> bytes:
    """Huffman-codes each byte plane: weights have no repeats for a dictionary to find."""
    planes = values.reshape(-1).view(np.uint8).reshape(-1, values.itemsize).T
    coder = zlib.compressobj(9, zlib.DEFLATED, 15, 9, zlib.Z_HUFFMAN_ONLY)
    return coder.compress(planes.tobytes()) + coder.flush()


def expand(data: bytes, dtype: str, shape: list[int]) -> Array:
    planes = np.frombuffer(zlib.decompress(data), np.uint8).reshape(np.dtype(dtype).itemsize, -1)
    return np.ascontiguousarray(planes.T).view(dtype).reshape(shape)


def rounded(tensor: Array, bits: int) -> dict[str, Array]:
    if tensor.dtype.kind == "f" and bits == 16:
        return {"values": tensor.astype(np.float16)}
    if tensor.dtype.kind != "f" or tensor.ndim != 2 or tensor.size < LEAST_ROUNDED:
        return {"values": tensor}
    tensor = tensor.astype(np.float32)
    deviation = np.sqrt(np.square(tensor).mean(axis=1, keepdims=True))
    largest = np.abs(tensor).max(axis=1, keepdims=True)
    scales = np.maximum(largest / 63, deviation / STEPS_PER_DEVIATION).clip(min=1e-30)
    return {"values": np.rint(tensor / scales).astype(np.int8), "scales": scales}


def pack(folder: Path, archive: Path, bits: int) -> None:
    index: dict[str, dict[str, Any]] = {}
    with zipfile.ZipFile(archive, "w") as out:
        for path in sorted(folder.rglob("*")):
            if path.suffix in SMALL_FILES:
                out.write(path, f"files/{path.relative_to(folder)}", zipfile.ZIP_LZMA)
        for name, tensor in load_file(folder / WEIGHTS).items():
            parts = rounded(tensor, bits)
            index[name] = {part: [a.dtype.name, a.shape] for part, a in parts.items()}
            for part, array in parts.items():
                out.writestr(f"{part}/{name}", squeeze(array))
        out.writestr("index.json", json.dumps(index), zipfile.ZIP_LZMA)
    print(f"{archive}: {archive.stat().st_size / 2**20:.1f} MiB")


def unpack(archive: Path, folder: Path) -> None:
    with zipfile.ZipFile(archive) as source, ThreadPoolExecutor() as pool:
        index = json.loads(source.read("index.json"))

        def restore(name: str) -> Array:
            parts = {
                part: expand(source.read(f"{part}/{name}"), *layout)
                for part, layout in index[name].items()
            }
            values = parts["values"]
            if "scales" in parts:
                values = values * parts["scales"]
            return values.astype(np.float32, copy=False) if values.dtype.kind == "f" else values

        tensors = pool.map(restore, index)
        for entry in source.infolist():
            if entry.filename.startswith("files/"):
                entry.filename = entry.filename.removeprefix("files/")
                source.extract(entry, folder)
        save_file(dict(zip(index, tensors, strict=True)), folder / WEIGHTS, {"format": "pt"})


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("action", choices=["pack", "unpack"])
    parser.add_argument("source", type=Path)
    parser.add_argument("target", type=Path)
    parser.add_argument("--bits", type=int, choices=[7, 16], default=16)
    args = parser.parse_args()
    if args.action == "pack":
        pack(args.source, args.target, args.bits)
    else:
        unpack(args.source, args.target)


if __name__ == "__main__":
    main()
