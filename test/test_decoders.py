"""The recent decoders: their published settings, long rotation, and experts in few bits."""

import copy
import json
import statistics
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, id_lines, needs_gpu, run, run_jsonl
from expected import expected, flat, marked, variant
from published_configs import PUBLISHED, Config
from weight_files import convert, refusal

SIZES = """vocab_size num_hidden_layers hidden_size num_attention_heads num_key_value_heads head_dim
    intermediate_size moe_intermediate_size num_experts_per_tok tie_word_embeddings""".split()
# Keys that change no output of a text model in transformers either.
INERT = set(
    """attention_dropout embd_pdrop resid_pdrop initializer_range router_aux_loss_coef
    output_router_logits pretraining_tp use_cache cache_implementation transformers_version
    torch_dtype auto_map bos_token_id pad_token_id sep_token_id vision_config boi_token_index
    eoi_token_index image_token_index mm_tokens_per_image""".split()
)
# And those that others of the same file switch off or overrule, or that its family never read.
NO_WINDOW = "sliding_window use_sliding_window max_window_layers"
INERT_IN = {
    "Qwen3-0.6B": NO_WINDOW,
    "Qwen3-30B-A3B": f"{NO_WINDOW} intermediate_size",
    "SmolLM3-3B": f"{NO_WINDOW} no_rope_layer_interval",
    "Hy-MT2-7B": """cla_share_factor class_num dense_list pool_type org_vocab_size pad_id im_end_id
        im_newline_id im_start_id mask_init_id text_end_id text_start_id beta_fast beta_slow factor
        mscale mscale_all_dim""",
    "gemma-2-9b-it": "hidden_act sliding_window_size",
    "gemma-3-4b-it": "model_type",
    "translategemma-4b-it": "model_type _sliding_window_pattern",
}


def text_of(config: Config) -> Config:
    return config.get("text_config", config)


def fitted(published: Config, name: str) -> Config:
    """The published settings with the fixture's sizes."""
    config = copy.deepcopy(published)
    text, small = (
        text_of(config),
        text_of(json.loads((FIXTURES / name / "config.json").read_text())),
    )
    text |= {key: small[key] for key in SIZES if small.get(key) is not None}
    for key, size in [("num_experts", "num_local_experts"), ("attention_head_dim", "head_dim")]:
        text |= {key: small[size]} if key in text else {}
    text |= {key: small[key] for key in ["num_local_experts"] if key in text}
    for key in text.keys() & {"layer_types", "no_rope_layers"}:
        text[key] = text[key][: text["num_hidden_layers"]]
    for key in (text.get("rope_scaling") or {}).keys() & {"short_factor", "long_factor"}:
        text["rope_scaling"][key] = text["rope_scaling"][key][:3]
    return config


def other_values(value: Any) -> list[Any]:
    if isinstance(value, bool):
        return [not value]
    if isinstance(value, list):
        return [[other_values(value[0])[0], *value[1:]] if value else [0]]
    return ["other"] if isinstance(value, str) else [2 * (value or 1) + 1, 1]


def places(config: Config, inert: set[str]) -> Iterator[tuple[Config, str]]:
    for key in config.keys() - inert:
        yield from places(config[key], inert) if isinstance(config[key], dict) else [(config, key)]


@pytest.mark.parametrize("model", PUBLISHED)
def test_published_settings_need_only_their_weights(model: str, tmp_path: Path) -> None:
    (tmp_path / "config.json").write_text(json.dumps(PUBLISHED[model][1]))
    assert "model.safetensors" in refusal(tmp_path)


@pytest.mark.parametrize("model", PUBLISHED)
def test_each_published_key_changes_the_model_or_is_refused(model: str, tmp_path: Path) -> None:
    name, published = PUBLISHED[model]
    config = fitted(published, name)
    folder = variant(name, tmp_path / "model", {"generation_config.json": None})

    def outcome() -> tuple[int, bool, bytes]:
        (folder / "config.json").write_text(json.dumps(config))
        done = run("convert", "-m", folder, "-o", tmp_path / "out.pb", status=None)
        return done.returncode, "warning" in done.stderr, (tmp_path / "out.pb").read_bytes()

    def matters(owner: Config, key: str) -> bool:
        value = owner[key]
        changed = any(
            not owner.update({key: x}) and outcome() != usual for x in other_values(value)
        )
        owner[key] = value
        return changed

    usual = outcome()
    assert usual[:2] == (0, False)
    inert = INERT | set(INERT_IN.get(model, "").split())
    assert [key for owner, key in places(config, inert) if not matters(owner, key)] == []


def generate(model: Path, inputs: list[list[int]], *options: object) -> list[dict[str, Any]]:
    words = ["generate", "-m", model, "--ids", "--dtype", "fp32", *options]
    return run_jsonl(*words, stdin=id_lines(inputs))


@pytest.mark.parametrize(
    "search", [marked(True, ["--beam", 3]), marked(False, ["--sample", "--n-best", 2])]
)
def test_several_rows_that_grow_long_start_again_with_the_long_rotation(
    search: list[object], tmp_path: Path
) -> None:
    rope = json.loads((FIXTURES / "phi3" / "config.json").read_text())["rope_parameters"]
    inputs = [ids for ids in expected("phi3")["inputs"] if 4 < len(ids) < 13]

    def with_factors(key: str) -> Path:
        same = rope | {"short_factor": rope[key], "long_factor": rope[key]}
        return variant("phi3", tmp_path / key, {"config.json": {"rope_parameters": same}})

    for tokens, key, other in [(16, "long", "short"), (4, "short", "long")]:
        options = [*search, "--min-tokens", tokens, "--max-tokens", tokens]
        found = generate(FIXTURES / "phi3", inputs, *options)
        assert found == generate(with_factors(f"{key}_factor"), inputs, *options)
        assert found != generate(with_factors(f"{other}_factor"), inputs, *options)


def check_experts(model: Path, wide: Path, scratch: Path, *options: str) -> None:
    """Whole prompts, then single steps, against `wide` in fp32. A router may choose otherwise for a
    token, so it is the median error that is held."""
    name = "qwen3-moe-64"

    def scores(lines: str, *words: object) -> list[float]:
        return flat([x["token_scores"] for x in run_jsonl(*words, "--ids", stdin=lines)])

    def median_error(found: list[float], lines: str, *more: object) -> float:
        exact = scores(lines, "score", "-m", wide, "--dtype", "fp32", *more)
        return statistics.median(abs(a - b) for a, b in zip(found, exact, strict=True))

    lines = id_lines(case["input"] + case["target"] for case in expected(name)["scores"])
    assert median_error(scores(lines, "score", "-m", model, *options), lines) < 0.05

    lines = id_lines(expected(name)["inputs"])
    search = ["--ids", "--sample", "--min-tokens", 12, "--max-tokens", 12, "--top-logprobs", 1]
    records = run_jsonl("generate", "-m", model, *options, *search, stdin=lines)
    (scratch / "outputs").write_text(id_lines(record["ids"] for record in records))
    found = flat([record["token_scores"] for record in records])
    assert median_error(found, lines, "--target", scratch / "outputs") < 0.05


@needs_gpu
@pytest.mark.parametrize("dtype", [marked(True, "fp16"), marked(True, "bf16")])
def test_experts_in_half_precision(dtype: str, tmp_path: Path) -> None:
    model = FIXTURES / "qwen3-moe-64"
    check_experts(model, model, tmp_path, "--dtype", dtype)


@pytest.mark.parametrize("kind", [marked(True, "int8"), marked(True, "fp8"), marked(True, "int4")])
def test_experts_in_few_bits_follow_their_widened_weights(kind: str, tmp_path: Path) -> None:
    narrow = convert(FIXTURES / "qwen3-moe-64", tmp_path / "narrow.pb", "--quantize", kind)
    check_experts(narrow, convert(narrow, tmp_path / "wide.pb", "--dtype", "fp32"), tmp_path)
    assert "decoder.0.ff.router.weight: bf16" in run("inspect", "-v", "-m", narrow).stdout
