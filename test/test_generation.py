"""Drafts, the prefix cache and the FP8 cache, from the command line."""

import json
import random
import re
from pathlib import Path

import pytest
from conftest import FIXTURES, id_lines, needs_gpu, run, run_jsonl
from expected import expected, marked, search_arguments, variant

SAMPLING = "--sample --temperature 0.3 --seed 5"
FP8_CACHE = "--cache-dtype fp8"


def count_drafts(messages: str) -> tuple[int, int]:
    found = re.search(r"(\d+) of (\d+) drafts accepted", messages)
    assert found, messages
    return int(found[1]), int(found[2])


def kindred_prompts(count: int, longest: int, vocabulary: int) -> str:
    """Each begins as an earlier one does, for any number of tokens."""
    draws = random.Random(count)
    prompts: list[list[int]] = [[]]
    for _ in range(count):
        start = draws.choice(prompts)
        start = start[: draws.randint(len(start) // 2, len(start))]
        own = draws.randint(1, max(longest - len(start), 1))
        prompts.append(start + [draws.randrange(3, vocabulary) for _ in range(own)])
    return id_lines(prompts[1:])


@pytest.mark.parametrize(
    ("name", "draft"),
    [
        marked(True, "llama-64", "ngram"),
        marked(True, "gemma3-64", "itself"),
        marked(True, "marian-64", "itself"),
        marked(False, "gpt2", "itself"),
        marked(False, "mistral-window", "ngram"),
        marked(False, "qwen3-moe", "itself"),
        marked(False, "t5", "ngram"),
    ],
)
def test_drafts_give_the_reference_s_tokens(name: str, draft: str, tmp_path: Path) -> None:
    case = next(c for c in expected(name)["searches"] if c["settings"].get("num_beams", 1) == 1)
    arguments = search_arguments(name, case["settings"], tmp_path)
    arguments += ["--draft", FIXTURES / name if draft == "itself" else draft, "--draft-tokens", 3]
    done = run(*arguments, "-v", stdin=id_lines(expected(name)["inputs"]))
    assert done.stdout == id_lines(result[0]["ids"] for result in case["results"])
    accepted, made = count_drafts(done.stderr)
    assert made > 0
    assert draft == "ngram" or accepted > 0.8 * made


def assert_shortcuts_change_no_byte(model: object, prompts: str, options: str) -> None:
    words = ["generate", "-m", model, "--ids", "--reproducible", *options.split()]
    words += ["--min-tokens", 20, "--max-tokens", 20, "--format", "jsonl"]
    plain = run(*words, "--no-prefix-cache", stdin=prompts).stdout
    quick = run(*words, "--batch", 5, "--draft", "ngram", "--draft-tokens", 4, "-v", stdin=prompts)
    assert quick.stdout == plain
    assert "came from the prefix cache" in quick.stderr
    assert count_drafts(quick.stderr)[1] > 0


@pytest.mark.parametrize(
    ("name", "options"),
    [
        marked(True, "llama-64", SAMPLING),
        marked(True, "gemma3-64", FP8_CACHE),
        marked(False, "gpt2", ""),
        marked(False, "qwen3-moe-64", "--quantize int4"),
    ],
)
def test_shared_beginnings_and_drafts_change_no_byte(name: str, options: str) -> None:
    assert_shortcuts_change_no_byte(FIXTURES / name, kindred_prompts(12, 40, 130), options)


@needs_gpu
@pytest.mark.device
@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ("llama-8b:2", "--dtype bf16"),
        ("llama-8b:2", f"--dtype bf16 --quantize fp8 {FP8_CACHE} {SAMPLING}"),
        ("gemma-4b:6", "--dtype bf16"),
    ],
)
def test_chunks_of_long_prompts_change_no_byte_on_a_card(shape: str, options: str) -> None:
    """The prompts fill several chunks, which the prefix cache makes begin elsewhere."""
    assert_shortcuts_change_no_byte(f"shape:{shape}", kindred_prompts(16, 3000, 100000), options)


@pytest.mark.device
def test_an_fp8_cache_moves_scores_a_little() -> None:
    """Three bits of mantissa leave each key within a sixteenth of its value."""
    words = ["generate", "-m", FIXTURES / "llama-64", "--ids", "--max-tokens", 1]
    words += ["--top-logprobs", 1]
    prompts = kindred_prompts(24, 100, 130)
    exact, rough = (run_jsonl(*words, *more.split(), stdin=prompts) for more in ("", FP8_CACHE))
    gaps = [abs(a["logprob"] - b["logprob"]) for a, b in zip(exact, rough, strict=True)]
    assert 1e-3 < sum(gaps) / len(gaps) < 0.15


def test_a_window_bounds_the_memory_of_a_long_output(tmp_path: Path) -> None:
    """Counted in cells, of 4 KiB. Other tables grow with the output in both runs."""
    length = 1000

    def cells(kind: str) -> float:
        config = {"max_position_embeddings": 4096, "layer_types": [f"{kind}_attention"] * 2}
        model = variant("gemma3-64", tmp_path / kind, {"config.json": config})
        words = ["--dtype", "fp32", "--seq-len", 16, "--warmup", 0, "--repeat", 1]
        report = run("bench", "-m", model, *words, "--out-len", length, "--format", "json").stdout
        return float(json.loads(report)["rows"][0]["memory_mb"]) * 256

    assert cells("full") - cells("sliding") > length / 2


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        ("llama", ["--draft-tokens", 2], "--draft-tokens needs --draft"),
        ("llama", ["--draft", "shape:tiny-decoder"], "256 tokens"),
        ("llama-64", ["--draft", FIXTURES / "marian-64"], "encoder"),
        ("t5", FP8_CACHE.split(), "decoder alone"),
    ],
)
def test_what_cannot_work_is_refused(model: str, options: list[object], message: str) -> None:
    command = "translate" if model == "t5" else "generate"
    done = run(command, "-m", FIXTURES / model, "--ids", *options, stdin="5 6\n", status=2)
    assert message in done.stderr


def test_drafts_beside_beams_are_said_to_do_nothing() -> None:
    words = ["translate", "-m", FIXTURES / "t5", "--ids", "--max-tokens", 2, "--draft", "ngram"]
    assert "no effect" in run(*words, "--beam", 2, stdin="5 6\n").stderr
    assert "no effect" not in run(*words, "--beam", 1, stdin="5 6\n").stderr


@pytest.mark.parametrize("option", ["--regex", "--choice"])
def test_drafts_beside_a_constraint_are_said_to_do_nothing(option: str) -> None:
    done = run("generate", "-m", FIXTURES / "gpt2", "--draft", "ngram", option, "a", "It is")
    assert "--draft has no effect with --json-schema" in done.stderr
