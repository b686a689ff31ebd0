"""transformers models of the bench shapes, with random weights made on the device."""

from typing import Any

import torch
import transformers
from peer import END_ID, PAD_ID, START_ID, Sizes
from torch_setup import set_up_torch

set_up_torch()

# Looking a class up imports it, which takes seconds that need no turn at the device.
CLASSES = {
    "transformer-big": transformers.MarianMTModel,
    "opus-mt": transformers.MarianMTModel,
    "nllb-600m": transformers.M2M100ForConditionalGeneration,
    "bart-base": transformers.BartForConditionalGeneration,
    "t5-base": transformers.T5ForConditionalGeneration,
}


def make_config(shape: str, sizes: Sizes, positions: int) -> Any:
    common: dict[str, Any] = {
        "vocab_size": sizes.vocabulary,
        "d_model": sizes.width,
        "eos_token_id": END_ID,
        "decoder_start_token_id": START_ID,
        "pad_token_id": PAD_ID,
    }
    if shape == "t5-base":
        return transformers.T5Config(
            num_layers=sizes.layers,
            num_heads=sizes.heads,
            d_kv=sizes.width // sizes.heads,
            d_ff=sizes.feed_forward,
            **common,
        )
    for stack in ("encoder", "decoder"):
        common[f"{stack}_layers"] = sizes.layers
        common[f"{stack}_attention_heads"] = sizes.heads
        common[f"{stack}_ffn_dim"] = sizes.feed_forward
    common |= {"max_position_embeddings": positions, "forced_eos_token_id": None}
    if shape == "bart-base":
        return transformers.BartConfig(**common)
    config = transformers.M2M100Config if shape == "nllb-600m" else transformers.MarianConfig
    return config(activation_function=sizes.activation, scale_embedding=True, **common)


def make_model(shape: str, sizes: Sizes, positions: int, device: str) -> Any:
    """In fp32. Marian tabulates its positions slowly, so ask for few."""
    torch.manual_seed(0)
    with torch.device(device):
        model: Any = CLASSES[shape](make_config(shape, sizes, positions))
    return model.to(device).eval().requires_grad_(False)
