"""Lays out a transformers model's weights as LightSeq's exporters do."""

import math
from typing import Any

import numpy as np
import torch

from lightseq_fixtures.files import KEYS_AND_VALUES, Values


def array(tensor: torch.Tensor) -> Any:
    return tensor.detach().numpy().copy()


class Exporter:
    """Collects a file's values. For an int8 file it also rounds the model's own weights to what the
    file holds, so that the model then gives the expected results."""

    def __init__(self, quantise: bool = False) -> None:
        self.quantise = quantise
        self.values: Values = {}

    def matrix(self, weights: list[torch.Tensor]) -> tuple[Any, float]:
        """Weights [outputs, inputs] side by side as [inputs, outputs], and their range."""
        joined = array(torch.cat(weights).T)
        if not self.quantise:
            return joined, 0.0
        clip = float(np.float32(np.abs(joined).max()))
        for weight in weights:
            weight.copy_((weight * 127 / clip).round() * clip / 127)
        return (np.round(joined * 127 / clip) + 127).astype(np.uint8), clip

    def put(self, path: str, range_path: str, weights: list[torch.Tensor]) -> None:
        self.values[path], clip = self.matrix(weights)
        if self.quantise:
            self.values[range_path] = clip

    def product(self, path: str, *layers: Any) -> None:
        """`path` has {} where "kernel" or "bias" goes. GPT-2's layers are already transposed."""
        weights = [x.weight if isinstance(x, torch.nn.Linear) else x.weight.T for x in layers]
        self.put(path.format("kernel"), path.format("kernel") + "_clip_max", weights)
        if layers[0].bias is not None:
            self.values[path.format("bias")] = array(torch.cat([x.bias for x in layers]))

    def table(self, part: str, weight: torch.Tensor, transposed: bool, scale: float = 1) -> None:
        path = f"{part}/token_embedding"
        self.put(path, f"{part}/emb_clip_max", [weight if transposed else weight.T])
        if not self.quantise:
            self.values[path] *= scale

    def norms(self, stack: str, part: str, norms: list[Any]) -> None:
        """Fills the slots, in the order that they run, with the norms in the order that they do."""
        stems = ["self_", "encdec_", "ffn_"] if stack == "decoder_stack" else ["multihead_", "ffn_"]
        slots = [f"{stack}/{n}/{stem}" for n in range(len(norms) // len(stems)) for stem in stems]
        for slot, norm in zip([*slots, f"{part}/"], norms, strict=True):
            self.values[f"{slot}norm_scale"] = array(norm.weight)
            if getattr(norm, "bias", None) is not None:
                self.values[f"{slot}norm_bias"] = array(norm.bias)

    def attention(self, stem: str, inputs: list[Any], output: Any) -> None:
        self.product(stem + ("_project_{}_q" if "encdec" in stem else "_project_{}_qkv"), *inputs)
        self.product(stem + "_project_{}_output", output)

    def feed_forward(self, layer: str, *products: Any) -> None:
        for place, product in zip(("first", "second", "third"), products):
            self.product(f"{layer}/ffn_{place}_{{}}", product)

    def keys_and_values(self, pairs: list[tuple[Any, Any]]) -> None:
        matrices, clips = zip(*(self.matrix([k.weight, v.weight]) for k, v in pairs))
        self.values[f"trg_embedding/{KEYS_AND_VALUES}"] = np.concatenate(matrices, axis=1)
        if self.quantise:
            self.values[f"trg_embedding/{KEYS_AND_VALUES}_clip_max"] = np.array(clips)
        if pairs[0][0].bias is not None:
            biases = torch.cat([layer.bias for pair in pairs for layer in pair])
            self.values["trg_embedding/encode_output_project_bias_kv"] = array(biases)


SIDES = (
    ("src_embedding", "encoder_stack", "multihead"),
    ("trg_embedding", "decoder_stack", "self"),
)


def export_transformer(model: Any, out: Exporter) -> None:
    """BART (post-norm) or M2M100 (pre-norm). Both number their positions from 2."""
    config, decoder = model.config, model.model.decoder
    scale = math.sqrt(config.d_model) if config.scale_embedding else 1
    for (part, stack, stem), side in zip(SIDES, (model.model.encoder, decoder)):
        out.table(part, side.embed_tokens.weight, side is decoder, scale)
        positions = side.embed_positions
        table = positions.weight if config.model_type == "bart" else positions.weights
        out.values[f"{part}/position_embedding"] = array(
            table[2:][: config.max_position_embeddings]
        )
        norms = []
        for number, layer in enumerate(side.layers):
            own = layer.self_attn
            out.attention(
                f"{stack}/{number}/{stem}", [own.q_proj, own.k_proj, own.v_proj], own.out_proj
            )
            norms.append(layer.self_attn_layer_norm)
            if side is decoder:
                cross = layer.encoder_attn
                out.attention(f"{stack}/{number}/encdec", [cross.q_proj], cross.out_proj)
                norms.append(layer.encoder_attn_layer_norm)
            out.feed_forward(f"{stack}/{number}", layer.fc1, layer.fc2)
            norms.append(layer.final_layer_norm)
        post = config.model_type == "bart"
        out.norms(
            stack, part, [side.layernorm_embedding, *norms] if post else [*norms, side.layer_norm]
        )
    out.keys_and_values([(x.encoder_attn.k_proj, x.encoder_attn.v_proj) for x in decoder.layers])
    bias = getattr(model, "final_logits_bias", torch.zeros(config.vocab_size))
    out.values["trg_embedding/shared_bias"] = array(bias)


def export_t5(model: Any, out: Exporter) -> None:
    gated = model.config.model_type == "mt5"
    for (part, stack, stem), side in zip(SIDES, (model.encoder, model.decoder)):
        out.table(part, side.embed_tokens.weight, side is model.decoder)
        bias = side.block[0].layer[0].SelfAttention.relative_attention_bias
        out.values[f"{part}/position_embedding"] = array(bias.weight)
        for number, block in enumerate(side.block):
            own, dense = block.layer[0].SelfAttention, block.layer[-1].DenseReluDense
            out.attention(f"{stack}/{number}/{stem}", [own.q, own.k, own.v], own.o)
            if side is model.decoder:
                cross = block.layer[1].EncDecAttention
                out.attention(f"{stack}/{number}/encdec", [cross.q], cross.o)
            inputs = [dense.wi_0, dense.wi_1] if gated else [dense.wi]
            out.feed_forward(f"{stack}/{number}", *inputs, dense.wo)
        norms = [layer.layer_norm for block in side.block for layer in block.layer]
        out.norms(stack, part, [*norms, side.final_layer_norm])
    crosses = [block.layer[1].EncDecAttention for block in model.decoder.block]
    out.keys_and_values([(cross.k, cross.v) for cross in crosses])
    if gated:
        out.values["trg_embedding/lm_head"] = array(model.lm_head.weight.T)


def export_gpt(model: Any, out: Exporter) -> None:
    body = model.transformer
    out.table("src_embedding", body.wte.weight, out.quantise)
    out.values["src_embedding/position_embedding"] = array(body.wpe.weight)
    for number, block in enumerate(body.h):
        out.attention(f"encoder_stack/{number}/multihead", [block.attn.c_attn], block.attn.c_proj)
        out.feed_forward(f"encoder_stack/{number}", block.mlp.c_fc, block.mlp.c_proj)
    norms = [norm for block in body.h for norm in (block.ln_1, block.ln_2)]
    out.norms("encoder_stack", "src_embedding", [*norms, body.ln_f])


def export_bert(model: Any, out: Exporter) -> None:
    embeddings = model.embeddings
    embeddings.word_embeddings.weight += embeddings.token_type_embeddings.weight[0]
    embeddings.token_type_embeddings.weight.zero_()
    out.table("src_embedding", embeddings.word_embeddings.weight, False)
    out.values["src_embedding/position_embedding"] = array(embeddings.position_embeddings.weight)
    norms = [embeddings.LayerNorm]
    for number, layer in enumerate(model.encoder.layer):
        own, after = layer.attention.self, layer.attention.output
        out.attention(
            f"encoder_stack/{number}/multihead", [own.query, own.key, own.value], after.dense
        )
        out.feed_forward(f"encoder_stack/{number}", layer.intermediate.dense, layer.output.dense)
        norms += [after.LayerNorm, layer.output.LayerNorm]
    out.norms("encoder_stack", "src_embedding", norms)


def export_llama(model: Any, out: Exporter) -> None:
    body = model.model
    out.values["src_embedding/token_embedding"] = array(body.embed_tokens.weight)
    out.values["src_embedding/post_norm_scale"] = array(body.norm.weight)
    out.values["src_embedding/logits_linear_weight"] = array(model.lm_head.weight.T)
    for number, layer in enumerate(body.layers):
        own, dense = layer.self_attn, layer.mlp
        modules = {
            "attention_norm_scale": [layer.input_layernorm],
            "attention_project_qkv": [own.q_proj, own.k_proj, own.v_proj],
            "attention_output": [own.o_proj],
            "ffn_norm_scale": [layer.post_attention_layernorm],
            "gate_up_project_weight": [dense.gate_proj, dense.up_proj],
            "down_project_weight": [dense.down_proj],
        }
        for name, parts in modules.items():
            joined = torch.cat([part.weight for part in parts])
            out.values[f"decoder_layers/{number}/{name}"] = array(joined).T
