#!/usr/bin/env python3
"""Makes the fixtures of the newer encoders, heads and embedding models, with transformers' answers.

    python3 scripts/make_encoder_fixtures.py [NAME...]

Needs what make_fixtures.py needs, and Pillow. It never runs xfrun.
"""

import argparse
import shutil
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from fixtures import checkpoints, pictures, vocabularies
from fixtures.catalogue import Fixture, bart, labels, stack
from fixtures.vocabularies import write_json
from make_fixtures import LENGTHS, ROOT, half_errors, random_ids, rounded, write_expected


@dataclass(frozen=True)
class Pooled:
    """The modules of a sentence-transformers folder, which end by normalising."""

    mode: str
    dense: tuple[tuple[int, str], ...] = ()  # each layer's outputs and activation
    settings: dict[str, Any] = field(default_factory=dict)


MODERN = {"num_hidden_layers": 4, "local_attention": 9, "pad_token_id": 0, "bos_token_id": 1,
          "eos_token_id": 2, "cls_token_id": 1, "sep_token_id": 2}  # fmt: skip
BIASES = dict.fromkeys(("norm_bias", "attention_bias", "mlp_bias", "classifier_bias"), True)
GEMMA = {"num_hidden_layers": 3, "num_key_value_heads": 1, "head_dim": 10, "sliding_window": 8,
         "query_pre_attn_scalar": 12, "use_bidirectional_attention": True,
         "layer_types": ["sliding_attention", "full_attention", "sliding_attention"]}  # fmt: skip
PROMPTS = {"prompts": {"query": "Query: ", "document": ""}, "default_prompt_name": None}


def vit(width: int, heads: int, ff: int, **more: Any) -> dict[str, Any]:
    sizes = {"hidden_size": width, "num_attention_heads": heads, "intermediate_size": ff}
    return {"num_hidden_layers": 2, **sizes, **more}


FIXTURES = {
    "mpnet": Fixture("MPNetModel", stack(18, 3, 23, max_position_embeddings=130), dtype="float16"),
    "modernbert": Fixture(
        "ModernBertForSequenceClassification",
        stack(16, 2, 19, classifier_pooling="mean", **MODERN, **labels("a", "b", "c")),
        dtype="float16",
    ),
    "modernbert-token": Fixture(
        "ModernBertForTokenClassification",
        stack(12, 2, 13, **MODERN, **BIASES, **labels("O", "B-PER", "I-PER")),
        dtype="float16",
    ),
    "modernbert-64": Fixture(
        "ModernBertForMaskedLM",
        stack(64, 1, 32, **MODERN | {"num_hidden_layers": 2}),
        dtype="float16",
    ),
    "bart-entailment": Fixture(
        "BartForSequenceClassification",
        bart(14, (2, 7), (13, 17), vocab_size=407, max_position_embeddings=96)
        | labels("contradiction", "neutral", "entailment"),
        dtype="float16",
        old_style=True,
    ),
    "qwen3-embedding": Fixture(
        "Qwen3Model", stack(18, 4, 23, num_key_value_heads=2, head_dim=6), dtype="bfloat16"
    ),
    "embeddinggemma": Fixture("Gemma3TextModel", stack(14, 2, 19, **GEMMA), dtype="bfloat16"),
    "vit": Fixture(
        "ViTForImageClassification",
        vit(14, 2, 19, image_size=[10, 12], patch_size=3, **labels("cat", "dog", "tabby, cat")),
        dtype="float16",
    ),
    "vit-64": Fixture(
        "ViTModel",
        vit(64, 1, 64, num_hidden_layers=1, image_size=24, patch_size=8, qkv_bias=False)
        | {"hidden_act": "gelu_new"},  # as LightSeq has it
        dtype="float16",
        storage="zip",
    ),
}
POOLED = {
    "mpnet": Pooled("mean_tokens"),
    "qwen3-embedding": Pooled("lasttoken", settings=PROMPTS),
    "embeddinggemma": Pooled(
        "mean_tokens", ((23, "Identity"), (15, "Tanh"), (11, "Identity")), {"truncate_dim": 9}
    ),
}
IMAGENET = {"image_mean": [0.485, 0.456, 0.406], "image_std": [0.229, 0.224, 0.225]}
CROP = {"do_center_crop": True, "crop_size": {"height": 10, "width": 12}}
PROCESSORS: list[dict[str, Any]] = [
    {"resample": 3, "size": {"shortest_edge": 15}, **CROP, **IMAGENET},
    {"resample": 1, "size": 17, "do_normalize": False, **CROP},
    {"rescale_factor": 0.01, "image_mean": 1.25, "image_std": 2},
]
CANDIDATES = ["travel", "the weather", "food"]
WINDOW_LIMITS = (9, 23, 64)


def write_modules(width: int, pooled: Pooled, folder: Path) -> None:
    kinds = ["Transformer", "Pooling", *["Dense"] * len(pooled.dense), "Normalize"]
    modules = [
        {"path": f"{i}_{kind}" if i else "", "type": f"sentence_transformers.models.{kind}"}
        for i, kind in enumerate(kinds)
    ]
    write_json(folder / "modules.json", modules)
    write_json(folder / "config_sentence_transformers.json", pooled.settings)
    write_json(folder / "1_Pooling/config.json", {f"pooling_mode_{pooled.mode}": True})
    for i, (outputs, activation) in enumerate(pooled.dense, 2):
        biased = activation == "Tanh"
        config = {"bias": biased, "activation_function": f"torch.nn.modules.{activation}"}
        write_json(folder / f"{i}_Dense/config.json", config)
        dense = torch.nn.ModuleDict({"linear": torch.nn.Linear(width, outputs, biased)})
        safetensors.torch.save_file(dense.state_dict(), folder / f"{i}_Dense/model.safetensors")
        width = outputs


def states_of(model: Any, ids: list[int]) -> Any:
    encoder = model.base_model.encoder if model.config.is_encoder_decoder else model.base_model
    return encoder(torch.tensor([ids])).last_hidden_state[0]


def vector_of(name: str, states: Any) -> Any:
    """As sentence-transformers defines its modules, and truncate_dim after them."""
    if name not in POOLED:
        return states.mean(0)
    pooled = POOLED[name]
    vector = states[-1] if pooled.mode == "lasttoken" else states.mean(0)
    for i, (_, activation) in enumerate(pooled.dense, 2):
        dense = safetensors.torch.load_file(ROOT / name / f"{i}_Dense/model.safetensors")
        vector = dense["linear.weight"] @ vector + dense.get("linear.bias", 0)
        vector = getattr(torch.nn, activation)()(vector)
    return (vector / vector.norm())[: pooled.settings.get("truncate_dim")]


def text_values(name: str, model: Any) -> dict[str, Any]:
    inputs = random_ids(model, (*LENGTHS, 91), 1)
    if model.config.is_encoder_decoder:
        inputs = [[*ids, 2] for ids in inputs] + [[0, 9, 2, 2, 17, 2, 23, 1]]
    short = [ids for ids in inputs if len(ids) < 14]
    encodings = []
    for ids in inputs:
        case = {"ids": ids, "vector": rounded(vector_of(name, states_of(model, ids)))}
        if "Classification" in FIXTURES[name].architecture:
            case["logits"] = rounded(model(torch.tensor([ids])).logits[0])
        encodings.append(case)
    return {
        "kind": "encoder",
        "encodings": encodings,
        "states": [{"ids": ids, "vectors": rounded(states_of(model, ids))} for ids in short],
        "half_error": half_errors(
            FIXTURES[name], ROOT / name, lambda m: torch.cat([states_of(m, ids) for ids in short])
        ),
    }


def zero_shot_values(model: Any) -> list[dict[str, Any]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(ROOT.parent / "tokenizers" / "bart-json")
    tokenizer.model_max_length = model.config.max_position_embeddings
    pipeline = transformers.pipeline("zero-shot-classification", model, tokenizer=tokenizer)
    short, long = vocabularies.SENTENCES[0], " ".join(vocabularies.SENTENCES)
    cases: list[tuple[str, list[str], dict[str, Any]]] = [
        (short, CANDIDATES, {}),
        (long, CANDIDATES, {}),
        (short, CANDIDATES[:1], {}),
        (short, CANDIDATES, {"multi_label": True, "hypothesis_template": "On {}!"}),
    ]
    return [{"given": given, **how, **pipeline(text, given, **how)} for text, given, how in cases]


def window_logits(model: Any, ids: list[int], limit: int) -> Any:
    """The rule of docs/embed.md. Of two windows that are as good, the later one counts."""
    body, room = ids[1:-1], limit - 2
    starts = [*range(0, len(body) - room, room - room // 4), len(body) - room]
    logits = {
        start: model(torch.tensor([[ids[0], *body[start : start + room], ids[-1]]])).logits[0]
        for start in starts
    }
    rows = []
    for i in range(len(body)):
        start = max(starts, key=lambda start: (min(i - start, start + room - 1 - i), start))
        rows.append(logits[start][1 + i - start])
    return torch.stack([logits[0][0], *rows, logits[starts[-1]][-1]])


def write_windows() -> None:
    folder, text = ROOT / "bert-token", " ".join(vocabularies.SENTENCES[:8])
    config = transformers.AutoConfig.from_pretrained(folder)
    model = transformers.BertForTokenClassification(config).eval()
    stored = torch.load(folder / "pytorch_model.bin", weights_only=False)  # our own, before zip
    renamed = {k.replace("gamma", "weight").replace("beta", "bias"): v for k, v in stored.items()}
    model.load_state_dict(renamed)
    ids = transformers.AutoTokenizer.from_pretrained(folder)(text).input_ids
    cases = [{"limit": n, "logits": rounded(window_logits(model, ids, n))} for n in WINDOW_LIMITS]
    write_expected(ROOT / "windows.json", {"text": text, "cases": cases})


def image_values(name: str, model: Any) -> dict[str, Any]:
    folder = ROOT / name
    side = model.config.image_size
    size = {"height": side[0], "width": side[1]} if isinstance(side, list) else side
    usual = {"image_processor_type": "ViTImageProcessor", "size": size}
    write_json(folder / "preprocessor_config.json", usual)
    files = sorted(path.name for path in (ROOT / "images").iterdir())

    def pixels(file: str, changes: dict[str, Any], on_white: bool = True) -> Any:
        processor = transformers.ViTImageProcessorPil(**{"size": size} | changes)
        image = pictures.read(ROOT / "images" / file, on_white)
        return processor(image, return_tensors="pt").pixel_values

    def answer(file: str, changes: dict[str, Any], on_white: bool = True) -> dict[str, Any]:
        seen = pixels(file, changes, on_white)
        case = {"file": file, "vector": rounded(model.base_model(seen).last_hidden_state[0, 0])}
        return case | ({"logits": rounded(model(seen).logits[0])} if name == "vit" else {})

    files = files if name == "vit" else files[:5]
    batch = torch.cat([pixels(file, {}) for file in files])
    values = {
        "images": [answer(file, {}) for file in files],
        "half_error": half_errors(
            FIXTURES[name], folder, lambda m: m.base_model(batch).last_hidden_state[:, 0]
        ),
    }
    if name == "vit":
        values["raw"] = [answer(file, {}, False) for file in files if "alpha" in file]
        values["processors"] = [
            {"changes": changes, "images": [answer(f, changes) for f in ("large.jpg", "alpha.png")]}
            for changes in PROCESSORS
        ]
    return values


def make(name: str) -> None:
    fixture, folder = FIXTURES[name], ROOT / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    torch.manual_seed(0)
    architecture = getattr(transformers, fixture.architecture)
    model = architecture(architecture.config_class(**fixture.config)).eval()
    checkpoints.randomize(model, fixture)
    for key, value in model.named_parameters():
        if key.endswith("projection.weight"):
            value.normal_(0, value[0].numel() ** -0.5)
    checkpoints.write_configs(model, fixture, folder)
    checkpoints.write_weights(checkpoints.stored_tensors(model, fixture), fixture, folder)
    if name in POOLED:
        write_modules(model.config.hidden_size, POOLED[name], folder)
    model = checkpoints.read(fixture, folder)
    values = image_values(name, model) if name.startswith("vit") else text_values(name, model)
    if name == "bart-entailment":
        values["zero_shot"] = zero_shot_values(model)
    write_expected(folder / "expected.json", values)


def main() -> None:
    known = [*FIXTURES, "windows"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"default: {' '.join(known)}")
    names = parser.parse_args().names or known
    if unknown := set(names) - set(known):
        parser.error(f"unknown fixture {min(unknown)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    pictures.write(ROOT / "images")
    with torch.no_grad():
        for name in names:
            write_windows() if name == "windows" else make(name)
            print(name, flush=True)


if __name__ == "__main__":
    main()
