"""Writes Hugging Face checkpoints as GGUF, as llama.cpp's converter does, and widens them again.

Tensor names, the container and the blocks' arithmetic are those of llama.cpp's `gguf` package.
"""

import json
import struct
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import gguf
import numpy as np

Array: TypeAlias = np.ndarray[Any, Any]
Json = dict[str, Any]

ARCHITECTURES = {name: number for number, name in gguf.MODEL_ARCH_NAMES.items()}
INTERLEAVED = ("llama", "smollm3")


def read_safetensors(path: Path) -> dict[str, Array]:
    """In fp32. numpy has no bf16, and PyTorch is slow to import."""
    content = np.memmap(path, np.uint8, "r")
    (length,) = struct.unpack("<Q", content[:8].tobytes())
    header = json.loads(content[8 : 8 + length].tobytes())
    header.pop("__metadata__", None)
    tensors = {}
    for name, entry in header.items():
        start, end = (8 + length + offset for offset in entry["data_offsets"])
        values = content[start:end].view(
            {"F32": "<f4", "F16": "<f2", "BF16": "<u2"}[entry["dtype"]]
        )
        if entry["dtype"] == "BF16":
            values = (values.astype("<u4") << 16).view("<f4")
        tensors[name] = np.asarray(values, np.float32).reshape(entry["shape"])
    return tensors


def head_size(config: Json) -> int:
    return int(config.get("head_dim") or config["hidden_size"] // config["num_attention_heads"])


def interleave(name: str, values: Array, size: int, undo: bool = False) -> Array:
    """Puts the rows of each rotated pair side by side."""
    if "q_proj" not in name and "k_proj" not in name:
        return values
    halves = (size // 2, 2) if undo else (2, size // 2)
    return values.reshape(-1, *halves, *values.shape[1:]).swapaxes(1, 2).reshape(values.shape)


def start(path: Path, architecture: str, config: Json) -> Any:
    """A writer, with the metadata that every architecture has."""
    writer = gguf.GGUFWriter(path, architecture)
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_key_length(head_size(config))
    writer.add_value_length(head_size(config))
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_vocab_size(config["vocab_size"])
    return writer


def gguf_name(architecture: str, config: Json, name: str) -> str:
    names = gguf.get_tensor_name_map(ARCHITECTURES[architecture], config["num_hidden_layers"])
    return str(names.get_name(name, try_suffixes=(".weight", ".bias")) or name)


def finish(writer: Any, config: Json, tensors: dict[str, Array], kind: str) -> None:
    """Matrices get the type `kind`, such as BF16."""
    for name, values in tensors.items():
        if writer.arch in INTERLEAVED:
            values = interleave(name, values, head_size(config))
        name = gguf_name(writer.arch, config, name)
        is_matrix = values.ndim > 1 and "gate_inp" not in name
        stored = gguf.GGMLQuantizationType[kind if is_matrix else "F32"]
        writer.add_tensor(name, gguf.quantize(values, stored), raw_dtype=stored)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def add_byte_level_tokenizer(writer: Any, folder: Path, splitter: str) -> None:
    file = json.loads((folder / "tokenizer.json").read_text())
    added = {token["content"]: token for token in file["added_tokens"]}
    ids = file["model"]["vocab"] | {text: token["id"] for text, token in added.items()}
    tokens = sorted(ids, key=ids.get)
    kinds = [1 if text not in added else 3 if added[text]["special"] else 4 for text in tokens]
    merges = file["model"]["merges"]
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types(kinds)
    writer.add_token_merges([x if isinstance(x, str) else " ".join(x) for x in merges])
    settings = json.loads((folder / "tokenizer_config.json").read_text())
    writer.add_bos_token_id(ids[settings["bos_token"]])
    writer.add_eos_token_id(ids[settings["eos_token"]])
    writer.add_chat_template(settings["chat_template"])


def write_smollm2(folder: Path, path: Path) -> Path:
    config = json.loads((folder / "config.json").read_text())
    writer = start(path, "llama", config)
    writer.add_rope_freq_base(config["rope_theta"])
    add_byte_level_tokenizer(writer, folder, "smollm")
    finish(writer, config, read_safetensors(folder / "model.safetensors"), "BF16")
    return path


def smollm2_as(folder: Path, kind: str, out: Path) -> Path:
    """The file that llama-quantize makes for a kind such as Q4_K_M. It is kept in `out`."""
    path = out / f"{folder.resolve().name}-{kind}.gguf"
    if not path.exists():
        with tempfile.TemporaryDirectory(dir=out) as scratch:
            whole, made = write_smollm2(folder, Path(scratch, "whole")), Path(scratch, "made")
            subprocess.run(["llama-quantize", whole, made, kind], check=True, capture_output=True)
            made.replace(path)
    return path


def widened(path: Path, config: Json, names: list[str]) -> Iterator[tuple[str, Array]]:
    """A Llama's tensors of these Hugging Face names, in fp32."""
    stored = {tensor.name: tensor for tensor in gguf.GGUFReader(path).tensors}
    for name in names:
        tensor = stored[gguf_name("llama", config, name)]
        values = gguf.dequantize(tensor.data, tensor.tensor_type)
        yield name, np.array(interleave(name, values, head_size(config), undo=True))
