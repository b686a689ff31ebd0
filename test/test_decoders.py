"""Phi-3's long rotation, and experts in half precision and in few bits."""

import json
import statistics
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, id_lines, needs_gpu, run, run_jsonl
from expected import expected, flat, marked, variant
from weight_files import convert


def generate(model: Path, inputs: list[list[int]], *options: object) -> list[dict[str, Any]]:
    words = ["generate", "-m", model, "--ids", "--dtype", "fp32", *options]
    return run_jsonl(*words, stdin=id_lines(inputs))


@pytest.mark.parametrize(
    "search", [marked(True, ["--beam", 3]), marked(False, ["--sample", "--n-best", 2])]
)
def test_several_rows_that_grow_long_start_again_with_the_long_rotation(
    search: list[object], tmp_path: Path
) -> None:
    rope = json.loads((FIXTURES / "phi3" / "config.json").read_text())["rope_parameters"]
    inputs = [ids for ids in expected("phi3")["inputs"] if 4 < len(ids) < 13]

    def with_factors(key: str) -> Path:
        same = rope | {"short_factor": rope[key], "long_factor": rope[key]}
        return variant("phi3", tmp_path / key, {"config.json": {"rope_parameters": same}})

    for tokens, key, other in [(16, "long", "short"), (4, "short", "long")]:
        options = [*search, "--min-tokens", tokens, "--max-tokens", tokens]
        found = generate(FIXTURES / "phi3", inputs, *options)
        assert found == generate(with_factors(f"{key}_factor"), inputs, *options)
        assert found != generate(with_factors(f"{other}_factor"), inputs, *options)


def check_experts(model: Path, wide: Path, scratch: Path, *options: str) -> None:
    """Whole prompts, then single steps, against `wide` in fp32. A router may choose otherwise for a
    token, so it is the median error that is held."""
    name = "qwen3-moe-64"

    def scores(lines: str, *words: object) -> list[float]:
        return flat([x["token_scores"] for x in run_jsonl(*words, "--ids", stdin=lines)])

    def median_error(found: list[float], lines: str, *more: object) -> float:
        exact = scores(lines, "score", "-m", wide, "--dtype", "fp32", *more)
        return statistics.median(abs(a - b) for a, b in zip(found, exact, strict=True))

    lines = id_lines(case["input"] + case["target"] for case in expected(name)["scores"])
    assert median_error(scores(lines, "score", "-m", model, *options), lines) < 0.05

    lines = id_lines(expected(name)["inputs"])
    search = ["--ids", "--sample", "--min-tokens", 12, "--max-tokens", 12, "--top-logprobs", 1]
    records = run_jsonl("generate", "-m", model, *options, *search, stdin=lines)
    (scratch / "outputs").write_text(id_lines(record["ids"] for record in records))
    found = flat([record["token_scores"] for record in records])
    assert median_error(found, lines, "--target", scratch / "outputs") < 0.05


@needs_gpu
@pytest.mark.parametrize("dtype", [marked(True, "fp16"), marked(True, "bf16")])
def test_experts_in_half_precision(dtype: str, tmp_path: Path) -> None:
    model = FIXTURES / "qwen3-moe-64"
    check_experts(model, model, tmp_path, "--dtype", dtype)


@pytest.mark.parametrize("kind", [marked(True, "int8"), marked(True, "fp8"), marked(True, "int4")])
def test_experts_in_few_bits_follow_their_widened_weights(kind: str, tmp_path: Path) -> None:
    narrow = convert(FIXTURES / "qwen3-moe-64", tmp_path / "narrow.pb", "--quantize", kind)
    check_experts(narrow, convert(narrow, tmp_path / "wide.pb", "--dtype", "fp32"), tmp_path)
    assert "decoder.0.ff.router.weight: bf16" in run("inspect", "-v", "-m", narrow).stdout
