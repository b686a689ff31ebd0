"""GGUF files from plain Python values, after the format's specification."""

import struct
from pathlib import Path
from typing import Any

F32 = 0
SIZES = {"block_count": 1, "embedding_length": 2, "feed_forward_length": 2, "context_length": 512,
         "attention.head_count": 1, "attention.layer_norm_rms_epsilon": 1e-5}  # fmt: skip
MATRICES = ("attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down")

# The shape from the columns outwards, the type's number and the data.
Tensor = tuple[list[int], int, bytes]


def string(text: str | bytes) -> bytes:
    raw = text.encode() if isinstance(text, str) else text
    return struct.pack("<Q", len(raw)) + raw


def value(x: Any) -> tuple[int, bytes]:
    if isinstance(x, list):
        items = [value(item) for item in x]
        return 9, struct.pack("<IQ", items[0][0], len(x)) + b"".join(raw for _, raw in items)
    if isinstance(x, str | bytes):
        return 8, string(x)
    number, letter = {bool: (7, "?"), int: (5, "i"), float: (6, "f")}[type(x)]
    return number, struct.pack(f"<{letter}", x)


def write(path: Path, metadata: dict[str, Any], tensors: dict[str, Tensor]) -> Path:
    head, data = b"GGUF" + struct.pack("<IQQ", 3, len(tensors), len(metadata)), b""
    for key, x in metadata.items():
        number, raw = value(x)
        head += string(key) + struct.pack("<I", number) + raw
    for name, (shape, kind, raw) in tensors.items():
        head += string(name) + struct.pack(
            f"<I{len(shape)}QIQ", len(shape), *shape, kind, len(data)
        )
        data += raw + bytes(-len(raw) % 32)
    path.write_bytes(head + bytes(-len(head) % 32) + data)
    return path


def ramp(*shape: int) -> Tensor:
    count = shape[0] * (shape[1] if len(shape) > 1 else 1)
    return list(shape), F32, struct.pack(f"<{count}f", *(i * 7 % 11 / 5 - 1 for i in range(count)))


def least_llama(vocabulary: int = 8) -> tuple[dict[str, Any], dict[str, Tensor]]:
    metadata = {"general.architecture": "llama"} | {f"llama.{key}": x for key, x in SIZES.items()}
    tensors = {"token_embd.weight": ramp(2, vocabulary), "output_norm.weight": ramp(2)}
    tensors |= {f"blk.0.{name}.weight": ramp(2) for name in ("attn_norm", "ffn_norm")}
    return metadata, tensors | {f"blk.0.{name}.weight": ramp(2, 2) for name in MATRICES}


def write_seeds(folder: str) -> None:
    """For the fuzzer, a file with each kind of tokenizer."""
    tokens = ["<s>", "</s>", "a", "b", "ab", "\u2581", "\u0120", "<0x0A>"]
    shared = {"tokens": tokens, "token_type": [3, 3, 1, 1, 1, 1, 1, 6], "bos_token_id": 0}
    for kind, own in (("llama", {"scores": [-1.0] * 8}), ("gpt2", {"merges": ["a b"]})):
        metadata, tensors = least_llama()
        keys = shared | own | {"model": kind, "pre": "llama-bpe"}
        metadata |= {f"tokenizer.ggml.{key}": x for key, x in keys.items()}
        metadata["tokenizer.chat_template"] = "{{ messages[0].content }}"
        write(Path(folder) / f"{kind}-tokens.gguf", metadata, tensors)
