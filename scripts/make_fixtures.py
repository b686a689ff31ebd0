#!/usr/bin/env python3
"""Makes the tiny random checkpoints in test/fixtures, and what transformers computes from them.

    python3 scripts/make_fixtures.py [NAME...]

Needs PyTorch, transformers 5.17 and sentencepiece. It never runs xfrun.
"""

import argparse
import itertools
import json
import random
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers
from fixtures import checkpoints, searches, vocabularies
from fixtures.catalogue import FIXTURES, Fixture

ROOT = Path(__file__).resolve().parent.parent / "test" / "fixtures"
LENGTHS = (7, 1, 18, 3, 12, 5)
LONG = 61  # nearly all the positions of the smallest table
TEXTS = vocabularies.SENTENCES[:5]


def random_ids(model: Any, lengths: tuple[int, ...], seed: int) -> list[list[int]]:
    draw = random.Random(seed)
    words = range(6, checkpoints.text_config(model).vocab_size - 1)
    rows = [draw.choices(words, k=length) for length in lengths]
    if model.config.model_type in ("roberta", "xlm-roberta", "m2m_100") and seed == 0:
        rows[0][2] = model.config.pad_token_id  # it has a position of its own in these families
    return rows


def rounded(values: torch.Tensor) -> Any:
    return values.double().round(decimals=6).tolist()


def half_errors(fixture: Fixture, folder: Path, compute: Callable[[Any], Any]) -> dict[str, float]:
    """How far transformers' own half precision strays from its fp32, at worst."""
    exact, *halves = (
        compute(checkpoints.read(fixture, folder, dtype)).float()
        for dtype in ("float32", "float16", "bfloat16")
    )
    errors = {
        name: round((half - exact).abs().max().item(), 5)
        for name, half in zip(("fp16", "bf16"), halves, strict=True)
    }
    if fixture.feed_forward_gain > 1:
        del errors["fp16"]
    return errors


def largest_activation(model: Any, ids: list[int]) -> float:
    seen: list[float] = []
    block = model.encoder.block[0].layer[-1]
    with block.register_forward_hook(lambda _module, _given, out: seen.append(out.abs().max())):
        searches.token_scores(model, ids, [], ids)
    return round(float(seen[0]))


def generator_texts(model: Any, folder: Path) -> list[dict[str, Any]]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    tasks = getattr(model.config, "task_specific_params", None) or {}
    settings = dict(tasks.get("translation_en_to_de", searches.LIMIT))
    prefix = settings.pop("prefix", "")
    cases = []
    for text in TEXTS:
        if best := searches.search(model, tokenizer(prefix + text).input_ids, settings):
            known = [token for token in best[0]["ids"] if token < len(tokenizer)]
            output = tokenizer.decode(known, skip_special_tokens=True)
            cases.append({"input": text, "ids": best[0]["ids"], "text": output})
    return cases


def generator_values(model: Any, fixture: Fixture, folder: Path) -> dict[str, Any]:
    inputs = random_ids(model, LENGTHS, 0)
    extra = 0 if model.config.is_encoder_decoder else 30  # prompt and target share the positions
    sources = [*inputs, *random_ids(model, (LONG + extra,), 1)]
    targets = random_ids(model, (*LENGTHS[::-1], LONG - extra), 2)
    pairs = list(zip(sources, targets, strict=True))

    def score_all(model: Any) -> list[list[float]]:
        return [searches.token_scores(model, source, [], target) for source, target in pairs]

    values: dict[str, Any] = {
        "kind": "translator" if model.config.is_encoder_decoder else "decoder",
        "inputs": inputs,
        "searches": searches.searches(model, inputs, fixture.whole_grid),
        "scores": [
            {"input": source, "target": target, "token_scores": scores}
            for (source, target), scores in zip(pairs, score_all(model), strict=True)
        ],
        "half_error": half_errors(
            fixture, folder, lambda model: torch.tensor([*itertools.chain(*score_all(model))])
        ),
    }
    if fixture.tokenizer:
        values["texts"] = generator_texts(model, folder)
    if fixture.tokenizer in ("t5", "gpt2"):
        values["samplings"] = searches.samplings(model, inputs[0])
    if fixture.feed_forward_gain > 1:
        values["largest_activation"] = largest_activation(model, inputs[0])
    return values


def hidden_states(model: Any, ids: list[int]) -> Any:
    return model.base_model(torch.tensor([ids])).last_hidden_state[0]


def encode(model: Any, fixture: Fixture, folder: Path, ids: list[int]) -> dict[str, Any]:
    """The default embedding, as sentence-transformers defines it, and the head's logits."""
    states = hidden_states(model, ids)
    pooled = {"cls_token": states[0], "mean_tokens": states.mean(0), "max_tokens": states.amax(0)}
    vector = pooled[(fixture.sentence_modules or ["mean_tokens"])[0]]
    if "dense" in fixture.sentence_modules:
        dense = safetensors.torch.load_file(folder / "2_Dense/model.safetensors")
        vector = torch.tanh(dense["linear.weight"] @ vector + dense["linear.bias"])
    if "normalize" in fixture.sentence_modules:
        vector = vector / vector.norm()
    values = {"ids": ids, "vector": rounded(vector)}
    if "Classification" in fixture.architecture:
        values["logits"] = rounded(model(torch.tensor([ids])).logits[0])
    return values


def encoder_values(model: Any, fixture: Fixture, folder: Path) -> dict[str, Any]:
    inputs = random_ids(model, (*LENGTHS, LONG + 30), 0)
    short = [ids for ids in inputs if len(ids) < 13]
    values = {
        "kind": "encoder",
        "encodings": [encode(model, fixture, folder, ids) for ids in inputs],
        "states": [{"ids": ids, "vectors": rounded(hidden_states(model, ids))} for ids in short],
        "half_error": half_errors(
            fixture, folder, lambda model: torch.cat([hidden_states(model, ids) for ids in short])
        ),
    }
    if fixture.tokenizer:
        tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
        values["texts"] = [
            {"input": text, **encode(model, fixture, folder, tokenizer(text).input_ids)}
            for text in TEXTS
        ]
    return values


def is_lively(model: Any, fixture: Fixture, folder: Path) -> bool:
    """Whether outputs differ and end at different steps, or inputs get different labels."""
    inputs = random_ids(model, LENGTHS, 0)
    if "Classification" in fixture.architecture:
        logits = torch.cat([model(torch.tensor([ids])).logits.flatten(0, -2) for ids in inputs])
        return len(set(logits.argmax(-1).tolist())) > 1
    if not model.can_generate():
        return True
    outputs = searches.greedy_outputs(model, inputs)
    lengths = {len(row) for row in outputs}
    if len(lengths) < 4 or max(lengths) <= 10 or len(set(itertools.chain(*outputs))) < 15:
        return False
    if fixture.tokenizer:
        return len({case["text"] for case in generator_texts(model, folder)}) == len(TEXTS)
    return True


def write_expected(path: Path, values: dict[str, Any]) -> None:
    """JSON with a line for each case, so that a change shows in a diff."""

    def compact(value: Any) -> str:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))

    def lines(value: Any) -> str:
        if isinstance(value, list):
            return "[\n" + ",\n".join(map(compact, value)) + "\n]"
        return compact(value)

    path.write_text("{\n" + ",\n".join(f'"{k}":{lines(v)}' for k, v in values.items()) + "\n}\n")


def make(name: str) -> None:
    fixture, folder = FIXTURES[name], ROOT / name
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    if fixture.tokenizer:
        vocabularies.WRITERS[fixture.tokenizer](folder)
    for seed in range(1000):
        checkpoints.write(fixture, seed, folder)
        model = checkpoints.read(fixture, folder)
        if is_lively(model, fixture, folder):
            break
    else:
        raise SystemExit(f"{name}: no seed gives varied outputs")
    compute = generator_values if model.can_generate() else encoder_values
    write_expected(folder / "expected.json", compute(model, fixture, folder))
    if fixture.storage == "legacy":
        checkpoints.make_legacy(folder)
    print(f"{name}: seed {seed}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    names = parser.parse_args().names or list(FIXTURES)
    if unknown := set(names) - set(FIXTURES):
        parser.error(f"unknown fixture {min(unknown)}; there are: {', '.join(FIXTURES)}")
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    with torch.no_grad():
        for name in names:
            make(name)
    if names == list(FIXTURES):
        checkpoints.write_fuzz_seeds(ROOT.parent / "fuzz" / "state_dicts")


if __name__ == "__main__":
    main()
