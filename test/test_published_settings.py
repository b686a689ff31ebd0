"""Published config.json files load, and none of their keys is passed over unknowingly."""

import copy
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, run
from expected import variant
from published_configs import PUBLISHED, Config
from weight_files import refusal

SIZES = """vocab_size num_hidden_layers hidden_size num_attention_heads num_key_value_heads head_dim
    intermediate_size moe_intermediate_size num_experts_per_tok tie_word_embeddings image_size
    patch_size d_model encoder_layers decoder_layers encoder_ffn_dim decoder_ffn_dim
    encoder_attention_heads decoder_attention_heads""".split()
# Keys that change no output of a text model in transformers either.
INERT = set(
    """attention_dropout embd_pdrop resid_pdrop initializer_range router_aux_loss_coef
    output_router_logits pretraining_tp use_cache cache_implementation transformers_version
    torch_dtype auto_map bos_token_id pad_token_id sep_token_id vision_config boi_token_index
    eoi_token_index image_token_index mm_tokens_per_image _name_or_path label2id
    attention_probs_dropout_prob hidden_dropout_prob classifier_dropout gradient_checkpointing
    """.split()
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
    "Qwen3-Embedding-0.6B": f"{NO_WINDOW} eos_token_id tie_word_embeddings",
    "embeddinggemma-300m": "_sliding_window_pattern tie_word_embeddings",
    "all-mpnet-base-v2": "eos_token_id tie_word_embeddings",
    "ModernBERT-base": """classifier_activation classifier_bias classifier_pooling decoder_bias
        cls_token_id eos_token_id deterministic_flash_attn embedding_dropout mlp_dropout
        initializer_cutoff_factor position_embedding_type tie_word_embeddings""",
    "bart-large-mnli": """_num_labels num_hidden_layers activation_dropout classif_dropout dropout
        encoder_layerdrop decoder_layerdrop init_std output_past is_encoder_decoder
        add_final_layer_norm normalize_before""",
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
    if text["model_type"] in ("bart", "mpnet"):  # their positions are a table
        text["max_position_embeddings"] = small["max_position_embeddings"]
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
    (tmp_path / "preprocessor_config.json").write_text("{}")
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
