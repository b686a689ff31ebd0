"""Times transformers' beam search, eager or with a static cache and torch.compile."""

import functools
from collections.abc import Callable
from typing import Any

import torch
import transformers
from harness import TURN, write_json
from peer import BEAM, FIRST_WORD, Sheet, parse_worker_arguments
from random_models import make_model
from transformers.modeling_outputs import Seq2SeqLMOutput


def compile_between_turns(graph: Any, inputs: Any) -> Callable[..., Any]:
    """Inductor with CUDA graphs, which is what mode="reduce-overhead" means.

    Compiling needs only the CPU. The first call tunes kernels on the device, so it takes a turn.
    """
    inductor: Any = torch._dynamo.lookup_backend("inductor")
    compiled = inductor(graph, inputs, config_patches={"triton.cudagraphs": True})

    def run(*arguments: Any) -> Any:
        TURN.take()
        return compiled(*arguments)

    return run


def compile_steps(model: Any, length: int) -> Any:
    """Makes generate() run each step after the first as one compiled graph, and gives its cache.

    generate() compiles nothing under beam search, and its reordering would move the cache from
    under a captured graph. So the cache is reordered in place here, and its cross-attention half,
    which is the same for all beams, not at all.
    """
    own = transformers.StaticCache(model.config, length)
    cache = transformers.EncoderDecoderCache(own, transformers.StaticCache(model.config, length))
    eager = model.forward

    def step(ids: torch.Tensor, memory: torch.Tensor) -> Any:
        return eager(decoder_input_ids=ids, encoder_outputs=(memory,), past_key_values=cache).logits

    compiled_step = torch.compile(step, backend=compile_between_turns, dynamic=False)
    compiled = False

    @functools.wraps(eager)
    def forward(**inputs: Any) -> Any:
        nonlocal compiled
        if not cache.is_updated.get(0):
            return eager(**inputs)
        ids = inputs["decoder_input_ids"].flatten().unsqueeze(1)  # always with the same strides
        if not compiled:
            TURN.leave()
            compiled = True
        torch.compiler.cudagraph_mark_step_begin()
        logits = compiled_step(ids, inputs["encoder_outputs"][0])
        return Seq2SeqLMOutput(logits=logits, past_key_values=cache)

    def reorder(_: Any, parents: torch.Tensor) -> Any:
        layers: Any = own.layers
        halves = [half for layer in layers for half in (layer.keys, layer.values)]
        torch._foreach_copy_(halves, [half.index_select(0, parents) for half in halves])
        return cache

    model.forward, model._reorder_cache = forward, reorder
    return cache


def generate(model: Any, ids: torch.Tensor, cache: Any) -> list[list[int]]:
    if cache is not None:
        cache.reset()
    ids = ids.to(model.device)
    outputs = model.generate(
        ids,
        attention_mask=torch.ones_like(ids),
        num_beams=BEAM,
        min_new_tokens=ids.shape[1],
        max_new_tokens=ids.shape[1],
        **({} if cache is None else {"past_key_values": cache}),
    )
    result: list[list[int]] = outputs[:, 1:].tolist()
    return result


def main() -> None:
    args = parse_worker_arguments(__doc__)
    compiles = args.mode == "compiled"
    if compiles and len(args.cells) > 1:
        raise SystemExit("a compiled model serves one cell")
    sheet = Sheet(args, f"transformers {transformers.__version__}, PyTorch {torch.__version__}")
    longest = max(length for _, length in args.cells)
    with TURN:
        model = make_model(args.shape, args.sizes, longest + 1, args.device)
        if args.device == "cuda":
            model.half()
        cache = compile_steps(model, longest) if compiles else None
        for batch, length in args.cells:
            ids = torch.randint(FIRST_WORD, args.sizes.vocabulary, (batch, length))
            run = functools.partial(generate, model, ids, cache)
            sheet.time(batch, length, run, *((2, 5) if compiles else (1, 3)))
    if compiles:
        counters = torch._dynamo.utils.counters
        sheet.document["graphs_compiled"] = counters["stats"]["unique_graphs"]
        sheet.document["graphs_not_captured"] = counters["inductor"]["cudagraph_skips"]
        write_json(sheet.path, sheet.document)


if __name__ == "__main__":
    main()
