"""Every family's forward pass against transformers: scores, vectors, labels and text."""

import json
import math
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, id_lines, needs_gpu, run_jsonl
from expected import expected, flat, having, marked, search_command

CLASSIFIERS = [name for name in having("encodings") if "logits" in expected(name)["encodings"][0]]
FP32 = ("--dtype", "fp32")


def names(fixtures: list[str], *on_device: str) -> Any:
    return pytest.mark.parametrize("name", [marked(name in on_device, name) for name in fixtures])


def near(values: Any, tolerance: float = 1e-4) -> Any:
    return pytest.approx(values, rel=0, abs=tolerance)


def score(name: str, scratch: Path, *options: object) -> list[dict[str, Any]]:
    cases = expected(name)["scores"]
    target = scratch / "target"
    target.write_text(id_lines(case["target"] for case in cases))
    inputs = id_lines(case["input"] for case in cases)
    model = FIXTURES / name
    return run_jsonl("score", "-m", model, "--ids", "--target", target, *options, stdin=inputs)


def embed(name: str, key: str, *options: object) -> list[dict[str, Any]]:
    inputs = id_lines(case["ids"] for case in expected(name)[key])
    return run_jsonl("embed", "-m", FIXTURES / name, "--ids", *options, stdin=inputs)


@names(having("scores"), "flan-t5", "llama-64", "gemma2", "phi3", "mistral-window", "mixtral")
def test_scores(name: str, tmp_path: Path) -> None:
    for record, case in zip(score(name, tmp_path, *FP32), expected(name)["scores"], strict=True):
        assert record["token_scores"] == near(case["token_scores"])
        assert record["score"] == near(sum(case["token_scores"]), 1e-3)


@pytest.mark.parametrize("name", ["gpt2", "llama"])
def test_a_line_without_a_target_is_scored_from_its_second_token(name: str) -> None:
    case = next(case for case in expected(name)["scores"] if len(case["input"]) == 1)
    line = id_lines([case["input"] + case["target"]])
    (record,) = run_jsonl("score", "-m", FIXTURES / name, "--ids", *FP32, stdin=line)
    assert record["token_scores"] == near(case["token_scores"])


@names(having("states"), "bert-64", "xlm-roberta")
def test_hidden_states(name: str) -> None:
    records = embed(name, "states", "--pooling", "none", *FP32)
    for record, case in zip(records, expected(name)["states"], strict=True):
        assert flat(record["vectors"]) == near(flat(case["vectors"]))


@names(
    having("encodings"),
    "bert",
    "distilbert-dense",
    "t5-encoder",
    "mpnet",
    "qwen3-embedding",
    "embeddinggemma",
    "modernbert-64",
)
def test_default_pooling_follows_the_folder(name: str) -> None:
    records = embed(name, "encodings", *FP32)
    for record, case in zip(records, expected(name)["encodings"], strict=True):
        assert record["vector"] == near(case["vector"])


def test_pooling_and_normalising_on_request() -> None:
    records = embed("bert-64", "states", "--pooling", "cls", "--normalize", *FP32)
    for record, case in zip(records, expected("bert-64")["states"], strict=True):
        first = case["vectors"][0]
        assert record["vector"] == near([value / math.hypot(*first) for value in first])


def best_label(name: str, logits: list[float]) -> str:
    labels = json.loads((FIXTURES / name / "config.json").read_text())["id2label"]
    return str(labels[str(logits.index(max(logits)))])


def check_labels(name: str, record: dict[str, Any], logits: Any) -> None:
    if isinstance(logits[0], list):
        assert record["tags"] == [best_label(name, row) for row in logits]
    else:
        assert record["label"] == best_label(name, logits)
        assert record["score"] == near(1 / sum(math.exp(x - max(logits)) for x in logits))


@names(
    CLASSIFIERS,
    "bert-token",
    "roberta",
    "distilbert",
    "bart-entailment",
    "modernbert",
    "modernbert-token",
)
def test_labels(name: str) -> None:
    cases = expected(name)["encodings"]
    inputs = id_lines(case["ids"] for case in cases)
    records = run_jsonl("classify", "-m", FIXTURES / name, "--ids", *FP32, stdin=inputs)
    for record, case in zip(records, cases, strict=True):
        check_labels(name, record, case["logits"])


@pytest.mark.parametrize("name", having("texts"))
def test_text_in_and_out(name: str) -> None:
    cases = expected(name)["texts"]
    arguments = ["-m", FIXTURES / name, *FP32, *(case["input"] for case in cases)]
    if name in CLASSIFIERS:
        for record, case in zip(run_jsonl("classify", *arguments), cases, strict=True):
            check_labels(name, record, case["logits"])
    elif expected(name)["kind"] == "encoder":
        vectors = [record["vector"] for record in run_jsonl("embed", *arguments)]
        assert flat(vectors) == near(flat([case["vector"] for case in cases]))
    else:
        search = ["--from", "en", "--to", "de"] if name == "t5" else ["--max-tokens", 16]
        records = run_jsonl(search_command(name), "--raw", *search, *arguments)
        for field in ("ids", "text"):
            assert [record[field] for record in records] == [case[field] for case in cases]


def half_tolerance(name: str, dtype: str) -> float:
    """Twice the worst error that transformers itself makes on these values in that type."""
    return float(2 * expected(name)["half_error"][dtype])


def halves(fp16: str, bf16: str) -> Callable[[Any], Any]:
    """Runs a test on a GPU alone, for the fixtures named for each type."""
    pairs = [(name, "fp16") for name in fp16.split()] + [(name, "bf16") for name in bf16.split()]
    parametrize = pytest.mark.parametrize(("name", "dtype"), [marked(True, *p) for p in pairs])
    return lambda test: needs_gpu(parametrize(test))


@halves(
    fp16="marian marian-64 bart mbart m2m100 pegasus gpt2 gpt2-64 llama llama-64 phi3 smollm3",
    bf16="t5 flan-t5 mt5 t5-64 mistral mistral-window qwen2 qwen3 hunyuan gemma2 gemma3-64",
)
def test_scores_in_half_precision(name: str, dtype: str, tmp_path: Path) -> None:
    got = flat([record["token_scores"] for record in score(name, tmp_path, "--dtype", dtype)])
    wanted = flat([case["token_scores"] for case in expected(name)["scores"]])
    assert got == near(wanted, half_tolerance(name, dtype))


@halves(
    fp16="bert-64 roberta xlm-roberta distilbert mpnet modernbert-64",
    bf16="bert-64 embeddinggemma qwen3-embedding",
)
def test_hidden_states_in_half_precision(name: str, dtype: str) -> None:
    records = embed(name, "states", "--pooling", "none", "--dtype", dtype)
    for record, case in zip(records, expected(name)["states"], strict=True):
        assert flat(record["vectors"]) == near(flat(case["vectors"]), half_tolerance(name, dtype))


def check_decoding_is_close(name: str, dtype: str, tolerance: float, scratch: Path) -> None:
    """Rounding may turn a search another way, so its outputs are scored again in fp32, by the
    pass that test_scores holds to transformers. Errors of separate tokens add in squares."""
    inputs = id_lines(expected(name)["inputs"])
    model = ["-m", FIXTURES / name, "--ids"]
    search = ["--dtype", dtype, "--beam", 4, "--min-tokens", 9, "--max-tokens", 16]
    outputs = run_jsonl(search_command(name), *model, *search, stdin=inputs)
    target = scratch / "outputs"
    target.write_text(id_lines(output["ids"] for output in outputs))
    exact = run_jsonl("score", *model, *FP32, "--target", target, stdin=inputs)
    for output, record in zip(outputs, exact, strict=True):
        assert output["logprob"] == near(record["score"], tolerance * len(output["ids"]) ** 0.5)


@halves(fp16="marian-64 gpt2-64 llama-64 flan-t5", bf16="t5-64 llama-64 gemma3-64")
def test_decoding_in_half_precision(name: str, dtype: str, tmp_path: Path) -> None:
    check_decoding_is_close(name, dtype, half_tolerance(name, dtype), tmp_path)


@pytest.mark.device
def test_activations_beyond_fp16_stay_right_in_the_default_precision(tmp_path: Path) -> None:
    name = "t5-overflow"
    assert expected(name)["largest_activation"] > 1e5
    tolerance = half_tolerance(name, "bf16")
    got = flat([record["token_scores"] for record in score(name, tmp_path)])
    assert got == near(flat([case["token_scores"] for case in expected(name)["scores"]]), tolerance)
    check_decoding_is_close(name, "auto", tolerance, tmp_path)
