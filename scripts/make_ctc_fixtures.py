#!/usr/bin/env python3
"""Makes the tiny random WeNet and wav2vec2 folders in test/fixtures, and what each hears.

The answers are those of fixtures/wenet.py and of transformers. It never runs xfrun.
"""

import string
import sys
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
import yaml  # type: ignore[import-untyped]
from fixtures import wenet
from fixtures.vocabularies import write_json
from torch import Tensor

TESTS = Path(__file__).resolve().parent.parent / "test"
sys.path.append(str(TESTS))
import recordings  # type: ignore[import-not-found]  # noqa: E402

SECONDS = [0.2, 1.3, 3.1, 5.4]
CLIPS = [recordings.syllables(seconds, seed) for seed, seconds in enumerate(SECONDS)]
UNITS = ["<blank>", "<unk>", "<sos/eos>", "▁", "▁THE", "▁A", "'", *"ABCDEFGHIJKLMN", "广", "州"]
FF = 40
Shapes = dict[str, tuple[int, ...]]


def module(name: str, *shape: int) -> Shapes:
    return {f"{name}.weight": shape, f"{name}.bias": shape[:1]}


def layer_shapes(at: str, width: int, attentions: str, feed_forwards: str, norms: str) -> Shapes:
    shapes: Shapes = {}
    for name in attentions.split():
        for part in ("q", "k", "v", "out"):
            shapes |= module(f"{at}{name}.linear_{part}", width, width)
    for name in feed_forwards.split():
        shapes |= module(f"{at}{name}.w_1", FF, width) | module(f"{at}{name}.w_2", width, FF)
    for name in norms.split():
        shapes |= module(at + name, width)
    return shapes


def encoder_shapes(keys: dict[str, Any], bands: int) -> Shapes:
    width, heads, kind = keys["output_size"], keys["attention_heads"], keys["input_layer"]
    shapes = module("encoder.after_norm", width) | module("ctc.ctc_lo", len(UNITS), width)
    for i, stride in enumerate(wenet.STRIDES[kind]):
        taps = 2 * stride - 1
        shapes |= module(f"encoder.embed.conv.{2 * i}", width, width if i else 1, taps, taps)
        bands = (bands - taps) // stride + 1
    shapes |= module(
        f"encoder.embed.{'out.0' if kind == 'conv2d' else 'linear'}", width, bands * width
    )
    for i in range(keys["num_blocks"]):
        at = f"encoder.encoders.{i}."
        norms = "norm_ff norm_mha norm_ff_macaron norm_conv norm_final conv_module.norm"
        shapes |= layer_shapes(at, width, "self_attn", "feed_forward feed_forward_macaron", norms)
        shapes |= {f"{at}self_attn.pos_bias_{x}": (heads, width // heads) for x in "uv"}
        shapes[at + "self_attn.linear_pos.weight"] = (width, width)
        at += "conv_module."
        shapes |= module(at + "pointwise_conv1", 2 * width, width, 1)
        shapes |= module(at + "depthwise_conv", width, 1, keys["cnn_module_kernel"])
        shapes |= module(at + "pointwise_conv2", width, width, 1)
        if "cnn_module_norm" not in keys:
            shapes |= {f"{at}norm.running_{x}": (width,) for x in ("mean", "var")}
    return shapes


def decoder_shapes(name: str, width: int, layers: int) -> Shapes:
    shapes = module(name + "after_norm", width) | module(name + "output_layer", len(UNITS), width)
    shapes[name + "embed.0.weight"] = (len(UNITS), width)
    for i in range(layers):
        at = f"{name}decoders.{i}."
        shapes |= layer_shapes(at, width, "self_attn src_attn", "feed_forward", "norm1 norm2 norm3")
    return shapes


def draw(name: str, shape: tuple[int, ...]) -> Tensor:
    if len(shape) == 1:
        is_gain = name.endswith(("weight", "var"))
        return torch.rand(shape) * 0.6 + 0.7 if is_gain else torch.randn(shape) * 0.2
    values = torch.randn(shape)
    if "pos_bias" in name:
        return values
    return values * 1.3 / float(values[0].numel() ** 0.5)


def level_head(weight: Tensor, bias: Tensor, rows: Tensor, silence: Tensor | None) -> None:
    """No unit is to win every frame. The blank is to win some, and all of silence."""
    weight *= 3 / (rows @ weight.T).std(0).mean()
    if silence is not None:
        away = silence.mean(0) - rows.mean(0)
        weight[0] = 25 * away / away.dot(away)
    bias.copy_(-weight @ rows.mean(0))
    bias[0] += 4


def centre_input(model: wenet.Wenet) -> None:
    """After a ReLU all frames are nearly alike, and rounding would outweigh the differences."""
    rows = model.subsample(CLIPS[-1])
    weight, bias = model.pair(model.projection)
    bias -= rows.mean(0) / model.width**0.5
    for value in (weight, bias):
        value *= 3 / rows.std(0).mean()


def write_statistics(folder: Path, tensors: dict[str, Tensor], bands: int, kaldi: bool) -> None:
    features = wenet.fbank(CLIPS[-1], bands).double()
    sums, squares = features.sum(0).tolist(), (features**2).sum(0).tolist()
    tensors["encoder.global_cmvn.mean"] = features.mean(0).float()
    tensors["encoder.global_cmvn.istd"] = (1 / features.std(0, correction=0)).float()
    if kaldi:
        rows = (" ".join(map(str, row)) for row in ([*sums, len(features)], [*squares, 0]))
        (folder / "global_cmvn").write_text(" [\n  " + "\n  ".join(rows) + " ]\n")
    else:
        statistics = {"mean_stat": sums, "var_stat": squares, "frame_num": len(features)}
        write_json(folder / "global_cmvn", statistics)


def wenet_answers(model: wenet.Wenet, flags: str) -> list[dict[str, Any]]:
    words = flags.split()
    given = dict(zip(words[::2], words[1::2], strict=True))
    reverse = float(
        given.get("--reverse-weight", model.config["model_conf"].get("reverse_weight", 0))
    )
    answers = []
    for clip in CLIPS:
        memory = model.encode(
            clip, int(given.get("--chunk", 0)), int(given.get("--left-chunks", -1))
        )
        mode, beam = given.get("--ctc", "rescore"), int(given.get("--beam", 10))
        ids = model.search(memory, mode, beam, float(given.get("--ctc-weight", 0.5)), reverse)
        text = "".join(UNITS[unit] for unit in ids).replace("▁", " ").strip()
        answers.append({"ids": ids, "text": text})
    return answers


def make_wenet(name: str, config: dict[str, Any], cases: list[str], saves_cmvn: bool) -> None:
    folder = TESTS / "fixtures" / name
    folder.mkdir(exist_ok=True)
    config["dataset_conf"] = {"fbank_conf": {"num_mel_bins": config["input_dim"], "dither": 0.1}}
    config["output_dim"] = len(UNITS)
    width, decoder = config["encoder_conf"]["output_size"], config["decoder_conf"]
    shapes = encoder_shapes(config["encoder_conf"], config["input_dim"])
    if config["decoder"] == "transformer":
        shapes |= decoder_shapes("decoder.", width, decoder["num_blocks"])
    else:
        shapes |= decoder_shapes("decoder.left_decoder.", width, decoder["num_blocks"])
        shapes |= decoder_shapes("decoder.right_decoder.", width, decoder["r_num_blocks"])
    torch.manual_seed(1)
    tensors = {key: draw(key, shape).half().float() for key, shape in shapes.items()}
    write_statistics(folder, tensors, config["input_dim"], config.get("is_json_cmvn") is False)
    model = wenet.Wenet(config, tensors)
    centre_input(model)
    heard = model.encode(CLIPS[-1] + [0] * 32000, 4 if config["encoder_conf"].get("causal") else 0)
    speech = round(len(heard) * SECONDS[-1] / (SECONDS[-1] + 2))
    level_head(*model.pair("ctc.ctc_lo"), heard[: speech - 3], heard[speech + 8 :])
    saved = {
        key: value.half() if len(shapes.get(key, ())) > 1 else value
        for key, value in tensors.items()
    }
    tensors |= {key: value.float() for key, value in saved.items()}
    torch.save(
        {k: v for k, v in saved.items() if saves_cmvn or "cmvn" not in k}, folder / "final.pt"
    )
    (folder / "train.yaml").write_text(yaml.dump(config))
    (folder / "units.txt").write_text("".join(f"{unit} {i}\n" for i, unit in enumerate(UNITS)))
    answers = {flags: wenet_answers(model, flags) for flags in cases}
    write_json(folder / "answers.json", {"seconds": SECONDS, "answers": answers})


def make_wenets() -> None:
    stack = {"attention_heads": 2, "linear_units": FF, "num_blocks": 2}
    streaming = {"causal": True, "use_dynamic_chunk": True, "cnn_module_norm": "layer_norm"}
    streaming |= {"input_layer": "conv2d", "output_size": 32, "cnn_module_kernel": 8}  # type: ignore[dict-item]
    chunks = ["", " --chunk 16", " --chunk 4 --left-chunks 2"]
    cases = [f"--ctc {mode}{chunk}" for chunk in chunks for mode in ("greedy", "beam", "rescore")]
    cases += ["--chunk 1 --left-chunks 0 --beam 4", "--ctc-weight 0 --reverse-weight 1"]
    cases += ["--ctc-weight 4 --reverse-weight 0"]
    u2 = {
        "encoder_conf": stack | streaming,
        "decoder": "bitransformer",
        "decoder_conf": stack | {"attention_heads": 1, "r_num_blocks": 1},
        "input_dim": 40,
        "cmvn": "global_cmvn",
        "model_conf": {"ctc_weight": 0.3, "reverse_weight": 0.3},
        "tokenizer_conf": {"special_tokens": {"<blank>": 0, "<sos>": 2, "<eos>": 2}},
    }
    make_wenet("wenet-u2pp", u2, cases, True)
    # The older keys, batch norms, and statistics that only a file has.
    for name, layer, is_json in (("wenet-6", "conv2d6", True), ("wenet-8", "conv2d8", False)):
        offline = {"input_layer": layer, "output_size": 12, "cnn_module_kernel": 5}
        older = {
            "encoder_conf": stack | offline,
            "decoder": "transformer",
            "decoder_conf": stack | {"num_blocks": 1},
            "input_dim": 80,
            "cmvn_file": "exp/global_cmvn",
            "is_json_cmvn": is_json,
            "model_conf": {"ctc_weight": 0.3},
        }
        make_wenet(name, older, ["--ctc greedy", ""], False)


def wav2vec2_answer(model: Any, extractor: Any, tokenizer: Any, clip: list[int]) -> dict[str, Any]:
    inputs = extractor([x / 32768 for x in clip], sampling_rate=16000, return_tensors="pt")
    best = model(inputs.input_values).logits[0].argmax(1)
    decoded = tokenizer.decode(best, output_word_offsets=True)
    words = [
        {"start": int(w["start_offset"]) / 50, "end": int(w["end_offset"]) / 50, "text": w["word"]}
        for w in decoded.word_offsets
    ]
    ids = [i for i in torch.unique_consecutive(best).tolist() if i != tokenizer.pad_token_id]
    return {"ids": ids, "text": decoded.text, "words": words}


def make_wav2vec2(name: str, letters: list[str], normalizes: bool, **changes: Any) -> None:
    folder = TESTS / "fixtures" / name
    folder.mkdir(exist_ok=True)
    sizes = {"hidden_size": 32, "num_hidden_layers": 2, "intermediate_size": FF}
    sizes |= {"vocab_size": len(letters), "pad_token_id": letters.index("<pad>")}
    keys = {"model_type": "wav2vec2", "architectures": ["Wav2Vec2ForCTC"], **sizes, **changes}
    write_json(folder / "config.json", keys)
    write_json(folder / "vocab.json", {letter: i for i, letter in enumerate(letters)})
    write_json(folder / "tokenizer_config.json", {"do_lower_case": False})
    write_json(folder / "preprocessor_config.json", {"do_normalize": normalizes})
    extractor = transformers.Wav2Vec2FeatureExtractor.from_pretrained(folder)
    tokenizer = transformers.Wav2Vec2CTCTokenizer.from_pretrained(folder)
    torch.manual_seed(1)
    model = transformers.Wav2Vec2ForCTC(transformers.AutoConfig.from_pretrained(folder)).eval()
    for key, value in model.named_parameters():
        value.copy_(draw(key, tuple(value.shape)))
    inputs = extractor([x / 32768 for x in CLIPS[-1]], sampling_rate=16000, return_tensors="pt")
    rows = model.wav2vec2(inputs.input_values).last_hidden_state[0]
    level_head(model.lm_head.weight, model.lm_head.bias, rows, None)
    model.lm_head.bias[0] -= 4
    model.lm_head.bias[[letters.index("<pad>"), letters.index("|")]] += 4
    for value in model.parameters():
        value.copy_(value.half())
    tensors = {key: value.half() for key, value in model.state_dict().items()}
    if normalizes:  # the names that most published checkpoints have
        for new, old in (("original0", "weight_g"), ("original1", "weight_v")):
            stem = "wav2vec2.encoder.pos_conv_embed.conv."
            tensors[stem + old] = tensors.pop(f"{stem}parametrizations.weight.{new}")
    safetensors.torch.save_file(tensors, folder / "model.safetensors", {"format": "pt"})
    answers = [wav2vec2_answer(model, extractor, tokenizer, clip) for clip in CLIPS]
    write_json(
        folder / "answers.json", {"seconds": SECONDS, "answers": {"--timestamps word": answers}}
    )


def make_wav2vec2s() -> None:
    special, letters = ["<s>", "</s>", "<unk>", "|"], list(string.ascii_uppercase)
    make_wav2vec2(
        "wav2vec2",
        ["<pad>", *special, *letters],
        True,
        conv_dim=[16] * 7,
        num_attention_heads=1,
        num_conv_pos_embeddings=16,
        num_conv_pos_embedding_groups=4,
    )
    make_wav2vec2(
        "wav2vec2-stable",
        [*letters, *special, "<pad>"],
        False,
        conv_dim=[8, 12, 16, 24],
        conv_kernel=[10, 4, 5, 4],
        conv_stride=[5, 4, 4, 4],
        conv_bias=True,
        feat_extract_norm="layer",
        do_stable_layer_norm=True,
        num_attention_heads=2,
        num_conv_pos_embeddings=7,
        num_conv_pos_embedding_groups=2,
    )


if __name__ == "__main__":
    with torch.no_grad():
        make_wenets()
        make_wav2vec2s()
