"""Writes values, keyed by their HDF5 paths, in LightSeq's two containers."""

import struct
from pathlib import Path
from typing import Any

import h5py
import numpy as np

Values = dict[str, Any]


def attention_names(stem: str, first: str) -> list[str]:
    products = [f"project_{kind}_{end}" for end in (first, "output") for kind in ("kernel", "bias")]
    return [f"{stem}_{name}" for name in ("norm_scale", "norm_bias", *products)]


# A message's field names in the order of their numbers, from 1. They are written out here, not
# taken from proto/, so that the fixtures check that schema.
FFN = [
    f"ffn_{name}"
    for name in "norm_scale norm_bias first_kernel first_bias second_kernel second_bias".split()
]
LAYERS = {
    "encoder_stack": attention_names("multihead", "qkv") + FFN,
    "decoder_stack": attention_names("self", "qkv") + attention_names("encdec", "q") + FFN,
}
EMBEDDING = ["token_embedding", "position_embedding", "norm_scale", "norm_bias"]
KEYS_AND_VALUES = "encode_output_project_kernel_kv"
TARGET = [KEYS_AND_VALUES, "encode_output_project_bias_kv", "shared_bias", "lang_emb"]
CRF = "classifier_kernel classifier_bias crf_start_transitions crf_end_transitions crf_transitions"
TRANSFORMER_SETTINGS = """head_num beam_size extra_decode_length length_penalty src_padding_id
    trg_start_id diverse_lambda sampling_method topp topk trg_end_id is_post_ln no_scale_embedding
    use_gelu multilg_type max_step"""
GPT_SETTINGS = "head_num src_padding_id sampling_method topp topk eos_id extra_decode_length"
BERT_SETTINGS = "head_num src_padding_id is_post_ln use_gelu"


def field_names(schema: str, part: str) -> list[str]:
    quantised, single = schema.startswith("Quant"), "Gpt" in schema or "Bert" in schema
    if part in LAYERS:
        ranges = [f"{name}_clip_max" for name in LAYERS[part] if "kernel" in name]
        return LAYERS[part] + (ranges if quantised else ["ffn_third_kernel"])
    if part == "model_conf":
        single_settings = GPT_SETTINGS if "Gpt" in schema else BERT_SETTINGS
        return (single_settings if single else TRANSFORMER_SETTINGS).split()
    if single:
        return EMBEDDING + (["emb_clip_max"] if quantised else CRF.split())
    last = ["emb_clip_max", f"{KEYS_AND_VALUES}_clip_max"] if quantised else ["lm_head"]
    return EMBEDDING + TARGET + last


def varint(value: int) -> bytes:
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + varint(value >> 7)


def item(number: int, value: Any) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    if isinstance(value, np.ndarray):
        value = (value if value.dtype == np.uint8 else value.astype("<f4")).tobytes()
    payload = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(payload)) + payload


def message(schema: str, part: str, values: Values) -> bytes:
    return b"".join(
        item(number, values[name])
        for number, name in enumerate(field_names(schema, part), 1)
        if isinstance(values.get(name), np.ndarray) or values.get(name)
    )


def write_protobuf(path: Path, schema: str, values: Values) -> None:
    messages: dict[str, Values] = {}
    for key, value in values.items():
        group, _, name = key.rpartition("/")
        messages.setdefault(group, {})[name] = value
    parts = ["src_embedding", "encoder_stack", "trg_embedding", "decoder_stack", "model_conf"]
    parts = [part for part in parts if any(group.startswith(part) for group in messages)]
    path.write_bytes(
        b"".join(
            item(number, message(schema, part, fields))
            for number, part in enumerate(parts, 1)
            for group, fields in messages.items()
            if group.startswith(part)
        )
    )


def write_hdf5(path: Path, values: Values) -> None:
    """Mixes element types and ranks, and leaves some unused tensors in, as the exporters do."""
    with h5py.File(path, "w") as file:
        for key, value in values.items():
            if isinstance(value, str):
                value = np.frombuffer(value.encode(), np.int8)
            elif isinstance(value, np.ndarray):
                value = value if "qkv" in key else value.flatten()
                if value.dtype != np.uint8:
                    value = value.astype(np.float64 if "norm" in key else np.float32)
            file[key] = value
        for side in ("encoder", "decoder"):
            if f"{side}_stack" in file:
                file[f"model_conf/n_{side}_stack"] = len(file[f"{side}_stack"])
        file["src_embedding/lang_emb"] = np.zeros(0)


def write_refused(folder: Path) -> None:
    """The smallest HDF5 files of each kind that xfrun must refuse."""

    def create(name: str) -> Any:
        file = h5py.File(folder / f"{name}.hdf5", "w", libver="v110")
        file["model_conf/head_num"] = 2
        return file

    table = "src_embedding/token_embedding"
    extras: dict[str, Values] = {
        "external-link": {table: h5py.ExternalLink("other.hdf5", "/table")},
        "soft-link": {table: h5py.SoftLink("/model_conf/head_num")},
    }
    for name, values in extras.items():
        with create(name) as file:
            for key, value in values.items():
                file[key] = value
    storages: dict[str, Values] = {
        "external-storage": {"shape": (4,), "external": [("other.bin", 0, 16)]},
        "filter": {"data": np.ones(4), "compression": "lzf"},
        "unallocated": {"shape": (1 << 36,)},
    }
    for name, options in storages.items():
        with create(name) as file:
            file.create_dataset(table, dtype="f4", **options)
    with create("virtual") as file:
        layout = h5py.VirtualLayout((4,), "f4")
        layout[:] = h5py.VirtualSource("other.hdf5", "table", (4,))
        file.create_virtual_dataset(table, layout)
    with create("overlap") as file:
        file[table] = np.ones(1024, "f4")
        for copy in range(6):
            file[f"src_embedding/copy{copy}"] = file[table]
    with h5py.File(folder / "foreign.hdf5", "w", libver="v110") as file:
        file["model_weights/dense/kernel"] = [1.0]
