"""Times CTranslate2's beam search on a translation model with random weights."""

import functools
import tempfile
from typing import Any

import ctranslate2
import numpy as np
from harness import TURN
from peer import BEAM, END_ID, FIRST_WORD, PAD_ID, START_ID, Sheet, Sizes, parse_worker_arguments

RANDOM = np.random.default_rng(0)


def matrix(rows: int, columns: int) -> Any:
    return RANDOM.standard_normal((rows, columns), np.float32) * np.float32(columns**-0.5)


def fill_norm(norm: Any, width: int) -> None:
    norm.gamma, norm.beta = np.ones(width, np.float32), matrix(1, width)[0]


def fill_block(block: Any, products: list[Any], shapes: list[tuple[int, int]]) -> None:
    fill_norm(block.layer_norm, shapes[0][1])
    for product, (rows, columns) in zip(products, shapes, strict=True):
        product.weight, product.bias = matrix(rows, columns), matrix(1, rows)[0]


def save_model(sizes: Sizes, folder: str, precision: str) -> None:
    activation = getattr(ctranslate2.specs.Activation, sizes.activation.upper())
    spec = ctranslate2.specs.TransformerSpec.from_config(
        sizes.layers, sizes.heads, pre_norm=sizes.pre_norm, activation=activation
    )
    width = sizes.width
    for stack in (spec.encoder, spec.decoder) if sizes.pre_norm else ():
        fill_norm(stack.layer_norm, width)
    table = matrix(sizes.vocabulary, width)
    spec.encoder.embeddings[0].weight = spec.decoder.embeddings.weight = table
    spec.decoder.projection.weight = table
    for layer in [*spec.encoder.layer, *spec.decoder.layer]:
        own, ffn = layer.self_attention, layer.ffn
        fill_block(own, own.linear, [(3 * width, width), (width, width)])
        hidden = sizes.feed_forward
        fill_block(ffn, [ffn.linear_0, ffn.linear_1], [(hidden, width), (width, hidden)])
    for layer in spec.decoder.layer:
        cross = layer.attention
        fill_block(cross, cross.linear, [(width, width), (2 * width, width), (width, width)])
    tokens = [str(token) for token in range(sizes.vocabulary)]
    spec.register_source_vocabulary(tokens)
    spec.register_target_vocabulary(tokens)
    spec.config.eos_token, spec.config.unk_token = str(END_ID), str(PAD_ID)
    spec.config.bos_token = spec.config.decoder_start_token = str(START_ID)
    spec.validate()
    spec.optimize(quantization=precision)
    spec.save(folder)


def translate(translator: Any, rows: list[list[str]]) -> list[list[int]]:
    length = len(rows[0])
    results = translator.translate_batch(
        rows, beam_size=BEAM, min_decoding_length=length, max_decoding_length=length
    )
    return [[int(token) for token in result.hypotheses[0]] for result in results]


def main() -> None:
    args = parse_worker_arguments(__doc__)
    precision = "float16" if args.device == "cuda" else "float32"
    with tempfile.TemporaryDirectory() as folder:
        save_model(args.sizes, folder, precision)
        with TURN:
            translator = ctranslate2.Translator(folder, args.device, compute_type=precision)
    # On a card newer than the wheel, the driver spends this first call compiling on the CPU.
    translate(translator, [[str(FIRST_WORD)] * 2] * 2)
    sheet = Sheet(args, f"CTranslate2 {ctranslate2.__version__}")
    with TURN:
        for batch, length in args.cells:
            ids = RANDOM.integers(FIRST_WORD, args.sizes.vocabulary, (batch, length))
            run = functools.partial(translate, translator, ids.astype(str).tolist())
            sheet.time(batch, length, run, warmup=2, repeat=5)


if __name__ == "__main__":
    main()
