"""What classify and embed make of a model's outputs: several labels, zero-shot, prompts, cuts."""

import math
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, ROOT, id_lines, run, run_jsonl
from expected import expected, marked, variant
from weight_files import convert

TOKENIZERS = ROOT / "test" / "tokenizers"
ENTAILMENT = ["-m", FIXTURES / "bart-entailment", "--tokenizer", TOKENIZERS / "bart-json"]
FP32 = ("--dtype", "fp32")
SETTINGS = "config_sentence_transformers.json"


def near(values: Any) -> Any:
    return pytest.approx(values, abs=1e-4)


@pytest.mark.parametrize(
    "case",
    [marked(i == 0, x, id=str(i)) for i, x in enumerate(expected("bart-entailment")["zero_shot"])],
)
def test_zero_shot_is_transformers_pipeline(case: Any) -> None:
    options = ["--labels", " , ".join(case["given"]) + ","]
    if case.get("multi_label"):
        options += ["--multi-label", "--hypothesis", case["hypothesis_template"]]
    (record,) = run_jsonl("classify", *ENTAILMENT, *FP32, *options, case["sequence"])
    assert [x["label"] for x in record["scores"]] == case["labels"]
    assert [x["score"] for x in record["scores"]] == near(case["scores"])
    assert (record["label"], record["score"]) == (case["labels"][0], near(case["scores"][0]))
    assert record.get("truncated", False) == (len(case["sequence"]) > 200)


def test_zero_shot_as_text_keeps_blank_lines() -> None:
    case = expected("bart-entailment")["zero_shot"][0]
    labels = [word for label in case["given"] for word in ("--labels", label)]
    done = run("classify", *ENTAILMENT, *labels, stdin=f"\n{case['sequence']}\n")
    assert done.stdout == f"\n{case['labels'][0]}\n"


def test_labels_may_be_the_lines_of_a_file() -> None:
    words = ["classify", *ENTAILMENT, "It rains.", "--labels"]
    assert run_jsonl(*words, "wet\r\n\r\ndry, hot\nold\n") == run_jsonl(*words, "wet,dry,hot,old")


def test_a_limit_cuts_the_text_and_never_the_label() -> None:
    # Two texts alone have as many tokens of the template as their pair.
    limit = len(run("tokenize", *ENTAILMENT, "a", "This example is cats.").stdout.split())
    words = ["classify", *ENTAILMENT, "--labels", "cats"]
    (short,) = run_jsonl(*words, "a")
    (cut,) = run_jsonl(*words, "--max-input-tokens", limit, "a" + " b" * 30)
    assert cut["truncated"] and cut["logits"][0] == near(short["logits"][0])
    assert "no room" in run(*words, "--max-input-tokens", limit - 1, "a b", status=3).stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["-m", FIXTURES / "bert-sequence", "--labels", "a,b"], '"entailment"'),
        ([*ENTAILMENT, "--labels", "a,b,a"], "'a' twice"),
        ([*ENTAILMENT, "--labels", " , "], "names no label"),
        ([*ENTAILMENT, "--labels", "a", "--hypothesis", "It is."], "with {}"),
        ([*ENTAILMENT, "--hypothesis", "{}"], "--hypothesis needs --labels"),
        (["-m", FIXTURES / "bert-token", "--multi-label"], "whole input"),
    ],
)
def test_labels_that_cannot_work_are_refused(options: list[object], message: str) -> None:
    assert message in run("classify", *options, "text", status=2).stderr


def with_problem(kind: str, folder: Path) -> tuple[list[object], str, list[list[float]]]:
    model = variant("distilbert", folder / "model", {"config.json": {"problem_type": kind}})
    convert(model, folder / "model.pb")
    cases = expected("distilbert")["encodings"]
    arguments: list[object] = ["classify", "-m", folder / "model.pb", "--ids", *FP32]
    return arguments, id_lines(x["ids"] for x in cases), [x["logits"] for x in cases]


def test_a_multi_label_head_gives_every_likely_label(tmp_path: Path) -> None:
    arguments, lines, rows = with_problem("multi_label_classification", tmp_path)
    printed = run(*arguments, stdin=lines).stdout.splitlines()
    for record, line, logits in zip(run_jsonl(*arguments, stdin=lines), printed, rows, strict=True):
        ranked = sorted(zip(logits, "abcd", strict=True), reverse=True)
        assert [x["label"] for x in record["scores"]] == [label for _, label in ranked]
        scores = [1 / (1 + math.exp(-logit)) for logit, _ in ranked]
        assert [x["score"] for x in record["scores"]] == near(scores)
        assert record["labels"] == [label for logit, label in ranked if logit > 0]
        assert line == "\t".join(record["labels"])
    assert any("\t" in line for line in printed)


def test_a_regression_prints_its_values(tmp_path: Path) -> None:
    arguments, lines, rows = with_problem("regression", tmp_path)
    for line, logits in zip(run(*arguments, stdin=lines).stdout.splitlines(), rows, strict=True):
        assert [float(word) for word in line.split()] == near(logits)


def test_prompts_are_chosen_by_name_and_survive_convert(tmp_path: Path) -> None:
    prompts = {
        "prompts": {"query": "why: ", "document": "", "x": "it "},
        "default_prompt_name": "x",
    }
    convert(variant("bert", tmp_path / "model", {SETTINGS: prompts}), tmp_path / "model.pb")
    model = ["embed", "-m", tmp_path / "model.pb"]
    plain = run("embed", "-m", FIXTURES / "bert", "it is", "why: is", "is", "so is").stdout
    choices = [[], ["--prompt-name", "query"], ["--prompt-name", "document"], ["--prefix", "so "]]
    found = [float(x) for choice in choices for x in run(*model, *choice, "is").stdout.split()]
    assert found == near([float(x) for x in plain.split()])
    assert "it has query, document, x" in run(*model, "--prompt-name", "q", "is", status=2).stderr


def test_a_prompt_that_pooling_leaves_out_is_refused(tmp_path: Path) -> None:
    files = {SETTINGS: {"prompts": {"q": "a"}}, "1_Pooling/config.json": {"include_prompt": False}}
    done = run("embed", "-m", variant("bert", tmp_path, files), "a", status=1)
    assert "include_prompt" in done.stderr


@pytest.mark.parametrize(("options", "kept"), [(["--dimensions", 5], 5), (["--normalize"], 9)])
def test_a_shorter_vector_has_length_one(options: list[object], kept: int, tmp_path: Path) -> None:
    case = expected("embeddinggemma")["encodings"][0]
    arguments = ["embed", "-m", FIXTURES / "embeddinggemma", "--ids", *FP32, *options]
    (record,) = run_jsonl(*arguments, stdin=id_lines([case["ids"]]))
    start = case["vector"][:kept]
    assert record["vector"] == near([x / math.hypot(*start) for x in start])
    run(*arguments, "-o", tmp_path / "out.npy", "7")
    assert f"(1, {kept})".encode() in (tmp_path / "out.npy").read_bytes()
    assert "the model's 11" in run(*arguments[:4], "--dimensions", 12, "7", status=2).stderr


def test_the_last_token_on_request() -> None:
    case = expected("bert-64")["states"][0]
    arguments = ["embed", "-m", FIXTURES / "bert-64", "--ids", "--pooling", "last", *FP32]
    (record,) = run_jsonl(*arguments, stdin=id_lines([case["ids"]]))
    assert record["vector"] == near(case["vectors"][-1])


def test_a_decoder_without_pooling_still_generates(tmp_path: Path) -> None:
    modules = [{"type": "x.Transformer", "path": ""}, {"type": "x.LogitScore", "path": "1"}]
    model = variant("llama", tmp_path, {"modules.json": modules})
    assert run("generate", "-m", model, "--ids", "--max-tokens", 1, "7").stdout.strip()
