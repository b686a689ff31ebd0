"""The keys and values of published config.json files, each with the fixture of its family."""

from typing import Any

Config = dict[str, Any]
SLIDING, FULL = "sliding_attention", "full_attention"


def decoder(kind: str, stem: str, sizes: tuple[int, ...], positions: int, **more: Any) -> Config:
    keys = "vocab_size num_hidden_layers hidden_size num_attention_heads num_key_value_heads"
    usual = {"attention_dropout": 0.0, "initializer_range": 0.02, "use_cache": True}
    usual |= {"torch_dtype": "bfloat16", "transformers_version": "4.51.0"}
    usual |= dict(zip([*keys.split(), "intermediate_size"], sizes, strict=True))
    names = {"model_type": kind, "architectures": [f"{stem}ForCausalLM"]}
    return names | usual | {"max_position_embeddings": positions} | more


def ids(bos: int, eos: int | list[int], **more: int) -> Config:
    return {f"{name}_token_id": id for name, id in {"bos": bos, "eos": eos, **more}.items()}


# fmt: off
QWEN3 = dict(attention_bias=False, head_dim=128, hidden_act="silu", rms_norm_eps=1e-6,
             rope_scaling=None, rope_theta=1000000, sliding_window=None, use_sliding_window=False,
             **ids(151643, 151645))
MISTRAL = dict(hidden_act="silu", rms_norm_eps=1e-5, tie_word_embeddings=False, **ids(1, 2))
GEMMA = dict(attention_bias=False, head_dim=256, hidden_activation="gelu_pytorch_tanh",
             query_pre_attn_scalar=256, rms_norm_eps=1e-6, cache_implementation="hybrid")
GEMMA3 = GEMMA | dict(attn_logit_softcapping=None, final_logit_softcapping=None, rope_scaling=None,
                      rope_local_base_freq=10000, rope_theta=1000000)
BASE = dict(num_hidden_layers=12, hidden_size=768, num_attention_heads=12, intermediate_size=3072,
            hidden_act="gelu", attention_probs_dropout_prob=0.1, hidden_dropout_prob=0.1,
            initializer_range=0.02)
LINEAR = {"factor": 8.0, "rope_type": "linear"}
WITH_IMAGES = dict(
    model_type="gemma3", architectures=["Gemma3ForConditionalGeneration"], boi_token_index=255999,
    eoi_token_index=256000, image_token_index=262144, mm_tokens_per_image=256,
    eos_token_id=[1, 106], torch_dtype="bfloat16",
    vision_config={"model_type": "siglip_vision_model", "image_size": 896})
TRANSLATE_GEMMA = decoder(
    "gemma3_text", "Gemma3", (262208, 34, 2560, 8, 4, 10240), 131072, **GEMMA3, sliding_window=1024,
    _sliding_window_pattern=6, use_bidirectional_attention=False,
    layer_types=[SLIDING if (i + 1) % 6 else FULL for i in range(34)],
    rope_parameters={FULL: LINEAR, SLIDING: {"rope_type": "default"}})
del TRANSLATE_GEMMA["architectures"]

PUBLISHED: dict[str, tuple[str, Config]] = {
    "Qwen3-0.6B": ("qwen3", decoder(
        "qwen3", "Qwen3", (151936, 28, 1024, 16, 8, 3072), 40960, **QWEN3, max_window_layers=28,
        tie_word_embeddings=True)),
    "Qwen3-30B-A3B": ("qwen3-moe-64", decoder(
        "qwen3_moe", "Qwen3Moe", (151936, 48, 2048, 32, 4, 6144), 40960, **QWEN3,
        max_window_layers=48, tie_word_embeddings=False, decoder_sparse_step=1, mlp_only_layers=[],
        moe_intermediate_size=768, norm_topk_prob=True, num_experts=128, num_experts_per_tok=8,
        output_router_logits=False, router_aux_loss_coef=0.001)),
    "Mistral-7B-v0.1": ("mistral-window", decoder(
        "mistral", "Mistral", (32000, 32, 4096, 32, 8, 14336), 32768, **MISTRAL, rope_theta=10000.0,
        sliding_window=4096)),
    "Mixtral-8x7B-v0.1": ("mixtral", decoder(
        "mixtral", "Mixtral", (32000, 32, 4096, 32, 8, 14336), 32768, **MISTRAL, rope_theta=1e6,
        sliding_window=None, num_experts_per_tok=2, num_local_experts=8, output_router_logits=False,
        router_aux_loss_coef=0.02)),
    "Hy-MT2-7B": ("hunyuan", decoder(
        "hunyuan_v1_dense", "HunYuanDenseV1", (128167, 32, 4096, 32, 8, 14336), 262144,
        **ids(127958, 127960, pad=127961, sep=127962), add_classification_head=False,
        attention_bias=False, attention_head_dim=128, cla_share_factor=2, class_num=0,
        dense_list=[4096, 0], head_dim=128, hidden_act="silu", im_end_id=5, im_newline_id=11,
        im_start_id=4, mask_init_id=12, mlp_bias=False, norm_type="rms", org_vocab_size=128167,
        pad_id=127961, pool_type="last", pretraining_tp=1, rms_norm_eps=1e-5, rope_theta=10000.0,
        rope_scaling=dict(alpha=1000.0, beta_fast=32, beta_slow=1, factor=1.0, mscale=1.0,
                          mscale_all_dim=1.0, type="dynamic"),
        text_end_id=7, text_start_id=6, tie_word_embeddings=True, use_cla=False, use_qk_norm=True,
        use_rotary_pos_emb=True)),
    "gemma-2-9b-it": ("gemma2", decoder(
        "gemma2", "Gemma2", (256000, 42, 3584, 16, 8, 14336), 8192, **GEMMA, **ids(2, 1, pad=0),
        attn_logit_softcapping=50.0, final_logit_softcapping=30.0, hidden_act="gelu_pytorch_tanh",
        rope_theta=10000.0, sliding_window=4096, sliding_window_size=4096)),
    "gemma-3-1b-it": ("gemma3-64", decoder(
        "gemma3_text", "Gemma3", (262144, 26, 1152, 4, 1, 6912), 32768, **GEMMA3,
        **ids(2, [1, 106], pad=0), sliding_window=512, sliding_window_pattern=6)),
    "gemma-3-4b-it": ("gemma3", WITH_IMAGES | {"text_config": dict(
        model_type="gemma3_text", hidden_size=2560, intermediate_size=10240, num_hidden_layers=34,
        rope_scaling=LINEAR, sliding_window=1024)}),
    "translategemma-4b-it": ("gemma3", WITH_IMAGES | {"text_config": TRANSLATE_GEMMA}),
    "Phi-4-mini-instruct": ("phi3", decoder(
        "phi3", "Phi3", (200064, 32, 3072, 24, 8, 8192), 131072, **ids(199999, 199999, pad=199999),
        attention_bias=False, auto_map={"AutoModelForCausalLM": "modeling_phi3.Phi3ForCausalLM"},
        embd_pdrop=0.0, full_attn_mod=1, hidden_act="silu", interpolate_factor=1, mlp_bias=False,
        lm_head_bias=False, original_max_position_embeddings=4096, partial_rotary_factor=0.75,
        resid_pdrop=0.0, rms_norm_eps=1e-5, rope_theta=10000.0, sliding_window=262144,
        # The long factors are only like the published ones.
        rope_scaling=dict(type="longrope", short_factor=[1.0] * 48,
                          long_factor=[1.1**i for i in range(48)]),
        tie_word_embeddings=True)),
    "SmolLM3-3B": ("smollm3", decoder(
        "smollm3", "SmolLM3", (128256, 36, 2048, 16, 4, 11008), 65536,
        **ids(128000, 128012, pad=128004), attention_bias=False, hidden_act="silu",
        layer_types=[FULL] * 36, max_window_layers=28, mlp_bias=False, no_rope_layer_interval=4,
        no_rope_layers=[1, 1, 1, 0] * 9, pretraining_tp=2, rms_norm_eps=1e-6, rope_scaling=None,
        rope_theta=5e6, sliding_window=None, tie_word_embeddings=True, use_sliding_window=False)),
    "Qwen3-Embedding-0.6B": ("qwen3-embedding", decoder(
        "qwen3", "Qwen3", (151669, 28, 1024, 16, 8, 3072), 32768, **QWEN3, max_window_layers=28,
        tie_word_embeddings=True) | ids(151643, 151643)),
    "embeddinggemma-300m": ("embeddinggemma", decoder(
        "gemma3_text", "Gemma3", (262144, 24, 768, 3, 1, 1152), 2048, **GEMMA3, sliding_window=512,
        architectures=["Gemma3TextModel"], _sliding_window_pattern=6,
        use_bidirectional_attention=True)),
    "all-mpnet-base-v2": ("mpnet", BASE | dict(
        model_type="mpnet", architectures=["MPNetForMaskedLM"], **ids(0, 2, pad=1),
        layer_norm_eps=1e-5, max_position_embeddings=514, relative_attention_num_buckets=32,
        vocab_size=30527)),
    "vit-base-patch16-224": ("vit", BASE | dict(
        model_type="vit", architectures=["ViTForImageClassification"], layer_norm_eps=1e-12,
        image_size=224, patch_size=16, num_channels=3, qkv_bias=True,
        id2label={"0": "tench", "1": "goldfish", "2": "great white shark"})),  # of a thousand
    "ModernBERT-base": ("modernbert-64", dict(
        model_type="modernbert", architectures=["ModernBertForMaskedLM"], vocab_size=50368,
        **ids(50281, 50282, cls=50281, sep=50282, pad=50283), num_hidden_layers=22, hidden_size=768,
        num_attention_heads=12, intermediate_size=1152, max_position_embeddings=8192,
        attention_bias=False, mlp_bias=False, norm_bias=False, classifier_bias=False,
        decoder_bias=True, classifier_activation="gelu", classifier_pooling="mean",
        hidden_activation="gelu", norm_eps=1e-5, global_attn_every_n_layers=3, local_attention=128,
        global_rope_theta=160000.0, local_rope_theta=10000.0, position_embedding_type="absolute",
        attention_dropout=0.0, classifier_dropout=0.0, embedding_dropout=0.0, mlp_dropout=0.0,
        deterministic_flash_attn=False, gradient_checkpointing=False, initializer_range=0.02,
        initializer_cutoff_factor=2.0, tie_word_embeddings=True, torch_dtype="float32")),
    "bart-large-mnli": ("bart-entailment", dict(
        model_type="bart", architectures=["BartForSequenceClassification"], vocab_size=50265,
        **ids(0, 2, pad=1, decoder_start=2, forced_eos=2), d_model=1024, num_hidden_layers=12,
        encoder_layers=12, encoder_attention_heads=16, encoder_ffn_dim=4096, encoder_layerdrop=0.0,
        decoder_layers=12, decoder_attention_heads=16, decoder_ffn_dim=4096, decoder_layerdrop=0.0,
        activation_function="gelu", add_final_layer_norm=False, normalize_before=False,
        scale_embedding=False, max_position_embeddings=1024, is_encoder_decoder=True, dropout=0.1,
        activation_dropout=0.0, attention_dropout=0.0, classif_dropout=0.0, classifier_dropout=0.0,
        gradient_checkpointing=False, init_std=0.02, output_past=False, use_cache=True,
        _num_labels=3, id2label={"0": "contradiction", "1": "neutral", "2": "entailment"},
        label2id={"contradiction": 0, "entailment": 2, "neutral": 1})),
}
# fmt: on
