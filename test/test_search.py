"""Greedy search, beam search and sampling against transformers' generate()."""

import collections
import json
import math
from pathlib import Path
from typing import Any
from unittest.mock import ANY

import pytest
from conftest import FIXTURES, id_lines, run_jsonl
from expected import cases, expected, having, marked, search_arguments, search_command

DRAWS = 6000
# Between them these use every rule of search. A case counts if it has all of an entry's settings.
DEVICE_SEARCHES = [
    ("t5", {"num_beams": 64, "max_new_tokens": 16}),
    ("gpt2", {"num_beams": 17}),
    ("marian", {"early_stopping": "never", "length_penalty": 2.0}),
    ("flan-t5", {"early_stopping": True, "length_penalty": -0.5}),
    ("t5", {"num_beams": 1, "no_repeat_ngram_size": 2}),
    ("gpt2", {"num_beams": 1, "repetition_penalty": 1.6}),
    ("gpt2", {"num_beams": 4, "min_length": 20}),
    ("flan-t5", {"num_beams": 4, "bad_words_ids": ANY}),
    ("t5", {"num_beams": 4, "forced_eos_token_id": ANY}),
    ("marian", {"num_beams": 1, "forced_bos_token_id": ANY, "begin_suppress_tokens": ANY}),
    ("flan-t5", {"num_beams": 4, "eos_token_id": ANY}),
    ("t5", {"num_beams": 4, "renormalize_logits": True}),
    ("marian", {"num_beams": 4, "prefix": ANY}),
]
FOUR_BEAMS = {"max_new_tokens": 16, "num_beams": 4, "num_return_sequences": 2}


def batched_on_device(name: str, settings: dict[str, Any]) -> bool:
    return settings == FOUR_BEAMS or any(
        name == chosen and all(key in settings and settings[key] == some[key] for key in some)
        for chosen, some in DEVICE_SEARCHES
    )


def alone_on_device(name: str, settings: dict[str, Any]) -> bool:
    return settings.get("num_beams") == 6 and name != "gpt2"


def sampled_on_device(name: str, settings: dict[str, Any]) -> bool:
    return "top_p" in settings if name == "gpt2" else settings.get("top_k") in (None, 4)


def finish(name: str, settings: dict[str, Any], hypothesis: dict[str, Any]) -> str:
    """The fixtures say "eos" for any end token. One that the limit forced is "length"."""
    path = FIXTURES / name / "generation_config.json"
    config = json.loads((path if path.exists() else path.with_name("config.json")).read_text())
    config |= settings
    limit = config.get("max_new_tokens") or config.get("max_length", 0) - 1
    new_tokens = len(hypothesis["ids"])
    forced = config.get("forced_eos_token_id") is not None and new_tokens == limit
    return "length" if forced else hypothesis["finish"]


def check_search(arguments: list[object], name: str, case: Any) -> None:
    """An input whose result is null is too close to call, and only keeps the others company."""
    records = run_jsonl(*arguments, stdin=id_lines(expected(name)["inputs"]))
    for record, wanted in zip(records, case["results"], strict=True):
        if wanted is None:
            continue
        got = record["hypotheses"] if len(wanted) > 1 else [record]
        where = f"line {record['line']} with {case['settings']}"
        assert [h["ids"] for h in got] == [h["ids"] for h in wanted], where
        finishes = [finish(name, case["settings"], h) for h in wanted]
        assert [h["finish"] for h in got] == finishes, where
        for field in ("logprob", "score"):
            close = pytest.approx([h[field] for h in wanted], rel=1e-5, abs=1e-4)
            assert [h[field] for h in got] == close, f"{field} of {where}"


@pytest.mark.parametrize(("name", "case"), cases("searches", batched_on_device))
def test_a_batch_gives_the_reference_ids(name: str, case: Any, tmp_path: Path) -> None:
    check_search(search_arguments(name, case["settings"], tmp_path), name, case)


@pytest.mark.parametrize(("name", "case"), cases("searches", alone_on_device))
def test_each_input_alone_gives_the_reference_ids(name: str, case: Any, tmp_path: Path) -> None:
    check_search([*search_arguments(name, case["settings"], tmp_path), "--batch", 1], name, case)


@pytest.mark.parametrize("name", ["t5", marked(True, "marian"), marked(True, "gpt2")])
def test_a_waiting_request_takes_over_a_finished_one_s_slot(name: str, tmp_path: Path) -> None:
    case = next(c for c in expected(name)["searches"] if c["settings"]["num_beams"] == 5)
    check_search([*search_arguments(name, case["settings"], tmp_path), "--batch", 2], name, case)


@pytest.mark.parametrize(
    "key", ["early_stopping", "min_new_tokens", "no_repeat_ngram_size", "repetition_penalty"]
)
def test_a_checkpoint_s_setting_acts_like_its_flag(key: str, tmp_path: Path) -> None:
    name = "flan-t5"
    for case in expected(name)["searches"]:
        if key in case["settings"] and "prefix" not in case["settings"]:
            stored = case["settings"].keys() - {"num_return_sequences"}
            check_search(search_arguments(name, case["settings"], tmp_path, stored), name, case)


@pytest.mark.parametrize("name", having("searches"))
def test_the_score_of_an_output_is_its_logprob(name: str, tmp_path: Path) -> None:
    inputs = id_lines(expected(name)["inputs"])
    model = ["-m", FIXTURES / name, "--ids", "--dtype", "fp32"]
    search = ["--beam", 3, "--min-tokens", 30, "--max-tokens", 40, "--repetition-penalty", 1.3]
    outputs = run_jsonl(search_command(name), *model, *search, stdin=inputs)
    target = tmp_path / "target"
    target.write_text(id_lines(output["ids"] for output in outputs))
    scores = run_jsonl("score", *model, "--target", target, stdin=inputs)
    logprobs = [output["logprob"] for output in outputs]
    assert [score["score"] for score in scores] == pytest.approx(logprobs, abs=1e-3)


def chi_squared_excess(counts: collections.Counter[str], chances: dict[str, float]) -> float:
    """Pearson's statistic in standard deviations, by Wilson and Hilferty's cube root. Rare outputs
    are pooled until every cell expects at least ten draws."""
    cells = [[0.0, 0.0]]
    for output in sorted(chances, key=lambda output: chances[output]):
        if cells[-1][1] >= 10:
            cells.append([0.0, 0.0])
        cells[-1][0] += counts[output]
        cells[-1][1] += chances[output] * counts.total()
    freedom = len(cells) - 1
    statistic = sum((seen - due) ** 2 / due for seen, due in cells)
    variance = 2 / (9 * freedom)
    return float(((statistic / freedom) ** (1 / 3) - 1 + variance) / math.sqrt(variance))


@pytest.mark.parametrize(("name", "case"), cases("samplings", sampled_on_device))
def test_sampled_frequencies_fit_the_filtered_distribution(
    name: str, case: Any, tmp_path: Path
) -> None:
    # One of the two models takes the settings from its checkpoint, and the other from flags.
    settings = case["settings"] | ({"do_sample": True} if name == "t5" else {})
    arguments = search_arguments(name, settings, tmp_path, settings if name == "t5" else ())
    records = run_jsonl(*arguments, "--seed", 7, stdin=id_lines([case["input"]] * DRAWS))
    counts = collections.Counter(" ".join(map(str, record["ids"])) for record in records)
    assert counts.total() == DRAWS
    assert counts.keys() <= case["outputs"].keys(), "an output that the filters rule out"
    # A fair sampler fails one seed in two thousand. Too good a fit means dependent draws.
    assert abs(chi_squared_excess(counts, case["outputs"])) < 3.5
