"""Makes test/fixtures/lightseq: a tiny random model in each of LightSeq's schemas, and its results.

The results come from transformers in float64, under the rules in lightseq_fixtures/search.py.
Usage: scripts/with_python.sh reference python3 scripts/make_lightseq_fixtures.py
"""

import functools
import itertools
import json
import random
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from lightseq_fixtures import export, files
from lightseq_fixtures.files import Values
from lightseq_fixtures.search import Step, beam_search, greedy_from_best

FOLDER = Path(__file__).resolve().parent.parent / "test" / "fixtures" / "lightseq"
WIDTH, HEADS, FF, VOCABULARY, POSITIONS = 12, 2, 20, 23, 14
PAD, END = 1, 2
GREEDY_TOKENS, LEAST_GAP = 6, 0.002
LENGTHS = (2, 4, 7, POSITIONS)

SEARCH: Values = {
    "beam_size": 4,
    "extra_decode_length": 5,
    "length_penalty": 0.6,
    "trg_start_id": END,
    "trg_end_id": END,
    "sampling_method": "beam_search",
}
# Settings that the tests lay over a file's own.
VARIANTS: dict[str, Values] = {
    "diverse": {"diverse_lambda": 0.4},
    "no length penalty": {"length_penalty": -1.0},
    "end id 0": {"trg_end_id": 0},
    "topk_greedy": {"sampling_method": "topk_greedy", "beam_size": 3},
    "topk 1": {"sampling_method": "topk", "topk": 1},
}


def randomised(model: Any, epsilon: float = 1e-12) -> Any:
    """Weights large enough for the outputs to depend on all of them, and exact in fp32."""
    for name, weight in model.named_parameters():
        is_scale = weight.dim() == 1 and name.endswith("weight")
        weight.normal_(1 if is_scale else 0, 0.3 if weight.dim() == 1 else 0.45)
    for module in model.modules():
        if isinstance(module, torch.nn.LayerNorm):
            module.eps = epsilon
    return model.double().eval()


def transformer(post_norm: bool) -> Any:
    sizes = {"attention_heads": HEADS, "ffn_dim": FF}
    kind = "Bart" if post_norm else "M2M100"
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=VOCABULARY,
        d_model=WIDTH,
        encoder_layers=1,
        decoder_layers=2,
        max_position_embeddings=POSITIONS,
        activation_function="gelu_new" if post_norm else "relu",
        scale_embedding=not post_norm,
        pad_token_id=PAD,
        **{f"{side}_{key}": size for side in ("encoder", "decoder") for key, size in sizes.items()},
    )
    model = randomised(getattr(transformers, f"{kind}ForConditionalGeneration")(config))
    if post_norm:
        model.final_logits_bias.copy_(torch.randn(1, VOCABULARY))
        model.final_logits_bias[0, -1] += 1.5  # the end token when the file says 0
        return model
    model.model.decoder.embed_tokens.weight *= 0.5
    source = torch.randn(VOCABULARY - 4, WIDTH).double() * 0.3  # a vocabulary of its own
    model.model.encoder.embed_tokens.weight = torch.nn.Parameter(source)
    # LightSeq counts every target token's position, M2M100 not the padding id's.
    table = model.model.decoder.embed_positions
    table.forward = lambda ids, *_, **__: table.weights[2 : 2 + ids.shape[1]][None]
    return model


def t5(gated: bool) -> Any:
    kind = "MT5" if gated else "T5"
    config = getattr(transformers, f"{kind}Config")(
        vocab_size=VOCABULARY, d_model=WIDTH, d_kv=WIDTH // HEADS, d_ff=FF, num_heads=HEADS
    )
    config.num_layers, config.num_decoder_layers = 2, 1
    model = randomised(getattr(transformers, f"{kind}ForConditionalGeneration")(config))
    if gated:
        model.lm_head.weight = torch.nn.Parameter(torch.randn(VOCABULARY, WIDTH).double() * 0.5)
    else:
        model.shared.weight *= 4  # T5 divides its logits by the root of the width
    return model


def gpt() -> Any:
    config = transformers.GPT2Config(
        vocab_size=VOCABULARY, n_positions=POSITIONS, n_embd=WIDTH, n_layer=2, n_head=HEADS,
        n_inner=FF, bos_token_id=END, eos_token_id=END,
    )  # fmt: skip
    return randomised(transformers.GPT2LMHeadModel(config))


def bert(epsilon: float) -> Any:
    config = transformers.BertConfig(
        vocab_size=VOCABULARY, hidden_size=WIDTH, num_hidden_layers=2, num_attention_heads=HEADS,
        intermediate_size=FF, max_position_embeddings=POSITIONS, hidden_act="gelu_new",
    )  # fmt: skip
    return randomised(transformers.BertModel(config, add_pooling_layer=False), epsilon)


def ending_sometimes(model: Any) -> Any:
    """Leans the end token's row of the output matrix towards the decoder's usual state, until it
    is the best token in a fifth of random contexts."""
    ids = torch.randint(3, VOCABULARY - 4, (2, 32, 6))
    inputs = {"input_ids": ids[0]}
    if model.config.is_encoder_decoder:
        inputs["decoder_input_ids"] = ids[1]
    states = []
    hook = model.lm_head.register_forward_hook(lambda _, args, __: states.append(args[0]))
    while (model(**inputs, use_cache=False).logits.argmax(-1) == END).double().mean() < 0.2:
        usual = states[-1].mean((0, 1))
        model.lm_head.weight[END] += 0.2 * model.lm_head.weight.std() * usual / usual.norm()
    hook.remove()
    return model


def rounded(values: Any) -> Any:
    return [rounded(value) for value in values] if isinstance(values, list) else round(values, 5)


def encoder_inputs(ids: list[int]) -> dict[str, torch.Tensor]:
    return {"input_ids": torch.tensor([ids]), "attention_mask": (torch.tensor([ids]) != PAD).long()}


def stepper(model: Any, ids: list[int]) -> Step:
    @functools.cache
    def step(generated: tuple[int, ...]) -> list[float]:
        if model.config.is_encoder_decoder:
            inputs = encoder_inputs(ids) | {"decoder_input_ids": torch.tensor([[END, *generated]])}
        else:
            inputs = {"input_ids": torch.tensor([[*ids, *generated]])}
        return model(**inputs, use_cache=False).logits[0, -1].log_softmax(-1).tolist()

    return step


def decode(step: Step, settings: Values, length: int) -> tuple[list[Values], float]:
    end, method = settings["trg_end_id"] or VOCABULARY - 1, settings["sampling_method"]
    if method == "beam_search":
        steps = min(POSITIONS, length + settings["extra_decode_length"]) - 2
        penalties = settings["length_penalty"], settings.get("diverse_lambda", 0)
        beams, gap = beam_search(step, settings["beam_size"], steps, end, *penalties)
    else:
        width = settings["beam_size"] if method == "topk_greedy" else 1
        beams, gap = greedy_from_best(step, width, POSITIONS - 1, end)
    return [beam.record() for beam in beams], gap


def generation_case(model: Any, variants: dict[str, Values], ids: list[int]) -> Values | None:
    step = stepper(model, ids)
    (greedy,), gap = greedy_from_best(step, 1, GREEDY_TOKENS, END)
    target = [random.randrange(3, VOCABULARY), PAD, END]
    scores = [step(tuple(target[:i]))[token] for i, token in enumerate(target)]
    case = {
        "greedy": greedy.ids,
        "greedy_logprob": rounded(greedy.logprob),
        "target": target,
        "target_token_logprobs": rounded(scores),
    }
    for name, changes in variants.items():
        if gap >= LEAST_GAP:
            case[name], gap = decode(step, SEARCH | changes, len(ids))
    if not variants and gap >= LEAST_GAP:
        steps = min(POSITIONS - len(ids), SEARCH["extra_decode_length"] + 3)
        (whole,), gap = greedy_from_best(step, 1, steps, END)
        case["default"] = whole.ids
    return case if gap >= LEAST_GAP else None


def hidden_case(model: Any, ids: list[int]) -> Values:
    states = model(**encoder_inputs(ids)).last_hidden_state[0]
    return {"hidden": rounded([row.tolist() for row, token in zip(states, ids) if token != PAD])}


def crf_case(model: Any, crf: Values, ids: list[int]) -> Values | None:
    """Tries every path."""
    states = torch.tensor(hidden_case(model, ids)["hidden"]).numpy()
    emissions = states @ crf["classifier_kernel"].T + crf["classifier_bias"]

    def score(path: tuple[int, ...]) -> float:
        ends = crf["crf_start_transitions"][path[0]] + crf["crf_end_transitions"][path[-1]]
        moves = sum(crf["crf_transitions"][to, origin] for origin, to in zip(path, path[1:]))
        return ends + moves + sum(row[tag] for row, tag in zip(emissions, path))

    paths = itertools.product(range(emissions.shape[1]), repeat=len(states))
    second, best = sorted(paths, key=score)[-2:]
    tags = [*best, *[-1] * (len(ids) - len(best))]
    return {"tags": tags} if score(best) - score(second) > 0.05 else None


def find_cases(make: Callable[[list[int]], Values | None], shapes: list[str]) -> list[Values]:
    """A case for each shape, in which x is any ordinary token and _ is padding."""
    cases = []
    for shape in shapes:
        case = None
        while case is None:
            ids = [PAD if mark == "_" else random.randrange(3, VOCABULARY - 4) for mark in shape]
            case = make(ids)
        cases.append({"input": ids} | case)
    return cases


def build_translator(schema: str, post_norm: bool, out: export.Exporter) -> tuple[Values, Values]:
    shapes = ["x" * length for length in LENGTHS] + ["xxx__"]
    if "T5" in schema:
        model = ending_sometimes(t5(schema == "MT5"))
        export.export_t5(model, out)
        settings = {"is_post_ln": True, "use_gelu": schema == "MT5", "max_step": POSITIONS}
    else:
        model = ending_sometimes(transformer(post_norm))
        export.export_transformer(model, out)
        settings = dict.fromkeys(("is_post_ln", "use_gelu", "no_scale_embedding"), post_norm)
    if post_norm or "T5" in schema:
        shapes.append("xx_xx")
    variants = VARIANTS if post_norm else {}
    make = functools.partial(generation_case, model, {"beam": {}} | variants)
    return SEARCH | settings, {"cases": find_cases(make, shapes), "variants": variants}


def build_gpt(out: export.Exporter) -> tuple[Values, Values]:
    model = ending_sometimes(gpt())
    export.export_gpt(model, out)
    extra = SEARCH["extra_decode_length"] + 3
    settings = {"sampling_method": "topk", "topk": 1, "eos_id": END, "extra_decode_length": extra}
    make = functools.partial(generation_case, model, {})
    return settings, {"cases": find_cases(make, ["x" * length for length in (1, 2, 4, 7, 8)])}


def build_llama(out: export.Exporter) -> tuple[Values, Values]:
    config = transformers.LlamaConfig(
        vocab_size=VOCABULARY, hidden_size=WIDTH, num_hidden_layers=2, num_attention_heads=HEADS,
        num_key_value_heads=1, intermediate_size=FF,
    )  # fmt: skip
    model = ending_sometimes(randomised(transformers.LlamaForCausalLM(config)))
    export.export_llama(model, out)
    extra = SEARCH["extra_decode_length"] + 3
    settings = {"layer_num": 2, "max_step": POSITIONS, "eos_id": END, "extra_decode_length": extra}
    make = functools.partial(generation_case, model, {})
    return settings, {"cases": find_cases(make, ["x" * length for length in (1, 2, 4, 7, 8)])}


def build_bert(schema: str, out: export.Exporter) -> tuple[Values, Values]:
    model = bert(1e-8 if schema == "BertCrf" else 1e-12)
    export.export_bert(model, out)
    if schema == "BertCrf":
        shapes = [(4, WIDTH), (4,), (4,), (4,), (4, 4)]
        crf = {name: torch.randn(shape).numpy() for name, shape in zip(files.CRF.split(), shapes)}
        crf["classifier_kernel"] *= 0.3  # or the transitions would never matter
        out.values |= {f"src_embedding/{name}": value for name, value in crf.items()}
        cases = find_cases(functools.partial(crf_case, model, crf), ["x", "xxx__", *["x" * 6] * 4])
    else:
        make = functools.partial(hidden_case, model)
        cases = find_cases(make, ["x", "xxx__", "xx_xx", "x" * POSITIONS])
    return {"is_post_ln": True, "use_gelu": True}, {"cases": cases}


def is_telling(results: Values) -> bool:
    """Whether some outputs end and some are cut off, and each variant changes something."""
    cases = results["cases"]
    if "greedy" not in cases[0]:
        return True
    outputs = [x["ids"] for case in cases for x in case.get("beam", [{"ids": case["greedy"]}])]
    return (
        0.1 < sum(ids[-1] == END for ids in outputs) / len(outputs) < 0.9
        and len({tuple(case["greedy"]) for case in cases}) > 2
        and all(any(x[name] != x["beam"] for x in cases) for name in results.get("variants", ()))
    )


def make_fixture(name: str, schema: str, endings: list[str]) -> None:
    for seed in itertools.count():
        torch.manual_seed(seed)
        random.seed(seed)
        out = export.Exporter(schema.startswith("Quant"))
        if "Gpt" in schema:
            settings, results = build_gpt(out)
        elif schema == "Llama":
            settings, results = build_llama(out)
        elif "Bert" in schema:
            settings, results = build_bert(schema, out)
        else:
            settings, results = build_translator(schema, name == "post-norm", out)
        if is_telling(results):
            break
    settings |= {"head_num": HEADS, "src_padding_id": PAD}
    values = out.values | {f"model_conf/{key}": value for key, value in settings.items()}
    if "pb" in endings:
        files.write_protobuf(FOLDER / f"{name}.pb", schema, values)
    if "hdf5" in endings:
        files.write_hdf5(FOLDER / f"{name}.hdf5", values)
    names = [f"{name}.{ending}" for ending in endings]
    head = {"files": names, "schema": schema, "max_new_tokens": GREEDY_TOKENS}
    (FOLDER / f"{name}.json").write_text(json.dumps(head | results, separators=(",", ":")) + "\n")


def main() -> None:
    torch.set_grad_enabled(False)
    (FOLDER / "refused").mkdir(parents=True, exist_ok=True)
    files.write_refused(FOLDER / "refused")
    schemas = {
        "post-norm": "Transformer",
        "pre-norm": "Transformer",
        "pre-norm-int8": "QuantTransformer",
        "t5": "T5",
        "mt5": "MT5",
        "gpt": "Gpt",
        "gpt-int8": "QuantGpt",
        "bert": "Bert",
        "bert-int8": "QuantBert",
        "bert-crf": "BertCrf",
    }
    for name, schema in schemas.items():
        make_fixture(name, schema, ["pb"] if name == "pre-norm" else ["pb", "hdf5"])
    make_fixture("llama", "Llama", ["hdf5"])


if __name__ == "__main__":
    main()
