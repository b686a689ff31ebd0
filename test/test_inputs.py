"""Pairs of texts, the checkpoint's limits on length, and values that do not exist.

scripts/make_input_fixtures.py recorded the references' answers.
"""

import json
import math
import struct
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, ROOT, run, run_jsonl
from expected import marked, variant
from weight_files import CONTAINERS, VERSION_1, convert, field, file_of, read_records

CASES = json.loads((FIXTURES / "inputs.json").read_text())
CLASSIFIER = FIXTURES / "bert-sequence"
PLAIN, SHORT, LEFT = CASES["classify"][:3]
PAIR = PLAIN["lines"][0]


def records_of(lines: list[dict[str, Any]]) -> str:
    return "".join(
        json.dumps(dict(zip(("text", "text_pair"), line["texts"], strict=False))) + "\n"
        for line in lines
    )


def answers(command: str, model: Path, stdin: str, *options: object, **how: Any) -> Any:
    arguments = ["-m", model, "--dtype", "fp32", "--input-format", "jsonl", *options]
    return run_jsonl(command, *arguments, stdin=stdin, **how)


def check(command: str, model: Path, lines: list[dict[str, Any]]) -> None:
    key = "logits" if command == "classify" else "vector"
    for record, line in zip(answers(command, model, records_of(lines)), lines, strict=True):
        assert record[key] == pytest.approx(line[key], abs=1e-4), line["texts"]
        assert record.get("truncated") == (True if line["truncated"] else None)


def numbered(key: str) -> list[Any]:
    return [marked(i < 2, case, id=str(i)) for i, case in enumerate(CASES[key])]


@pytest.mark.parametrize("case", numbered("classify"))
def test_pairs_and_texts_are_cut_as_transformers_cuts_them(case, tmp_path):
    check("classify", variant("bert-sequence", tmp_path, case["changes"]), case["lines"])


@pytest.mark.parametrize("case", numbered("embed"))
def test_texts_are_cut_as_sentence_transformers_cuts_them(case, tmp_path):
    check("embed", variant("bert", tmp_path, case["changes"]), case["lines"])


@pytest.mark.parametrize("case", CASES["tokenize"], ids=lambda case: case["tokenizer"])
def test_each_tokenizer_s_template(case):
    tokenizer = ROOT / "test" / "tokenizers" / case["tokenizer"]
    options = ["-m", CLASSIFIER, "--tokenizer", tokenizer, "--input-format", "jsonl"]
    (record,) = run_jsonl("tokenize", *options, stdin=records_of([case]))
    assert record == {"line": 1, **case["output"]}


def test_the_option_overrules_the_checkpoint_s_limit(tmp_path):
    model = variant("bert-sequence", tmp_path, SHORT["changes"])
    found = answers("classify", model, records_of(PLAIN["lines"]), "--max-input-tokens", 128)
    for record, line in zip(found, PLAIN["lines"], strict=True):
        assert record["logits"] == pytest.approx(line["logits"], abs=1e-4)


def test_long_pairs_can_be_made_to_fail(tmp_path):
    model = variant("bert-sequence", tmp_path, SHORT["changes"])
    found = answers("classify", model, records_of(SHORT["lines"]), "--long-lines", "fail", status=3)
    assert ["error" in record for record in found] == [line["truncated"] for line in SHORT["lines"]]
    (record,) = answers("classify", model, records_of([PAIR]), "--max-input-tokens", 4, status=3)
    assert "no room" in record["error"]


def test_a_tokenizer_s_limit_refuses_no_prompt(tmp_path):
    model = variant("gpt2", tmp_path, {"tokenizer_config.json": {"model_max_length": 4}})
    words = ("--ids", "--max-tokens", 3, "5 9 17 30 8 12")
    wanted = run("generate", "-m", FIXTURES / "gpt2", *words).stdout
    assert run("generate", "-m", model, *words).stdout == wanted


def test_second_texts_from_a_file(tmp_path):
    lines = [line for line in SHORT["lines"] if len(line["texts"]) == 2]
    model = variant("bert-sequence", tmp_path / "model", SHORT["changes"])
    seconds = tmp_path / "seconds.txt"
    seconds.write_text("".join(line["texts"][1] + " \r\n" for line in lines))
    firsts = "".join(line["texts"][0] + "\n" for line in lines)
    found = run_jsonl("classify", "-m", model, "--dtype", "fp32", "--pair", seconds, stdin=firsts)
    for record, line in zip(found, lines, strict=True):
        assert record["logits"] == pytest.approx(line["logits"], abs=1e-4)
    assert "seconds.txt" in run("classify", "-m", model, "--pair", seconds, "one", status=1).stderr
    run("classify", "-m", model, "--pair", seconds, "--ids", stdin="5\n" * len(lines), status=2)
    run("classify", "-m", FIXTURES / "bert-token", "--pair", seconds, stdin=firsts, status=2)


def test_a_tokenized_pair_keeps_its_segments():
    options = ["-m", CLASSIFIER, "--input-format", "jsonl", "--format", "jsonl"]
    ids = run("tokenize", *options, stdin=records_of([PAIR])).stdout
    (record,) = answers("classify", CLASSIFIER, ids)
    assert record["logits"] == pytest.approx(PAIR["logits"], abs=1e-4)


@pytest.mark.parametrize(
    ("record", "words"),
    [
        ({"text": "a", "text_pair": ["b"]}, "must be a string"),
        ({"ids": [5, 6], "text_pair": "b"}, "two texts"),
        ({"ids": [5, 6, 7], "token_type_ids": [0, 1, 0]}, "zeros, then ones"),
        ({"ids": [5, 6, 7], "token_type_ids": [1, 1, 1]}, "zeros, then ones"),
        ({"ids": [5, 6, 7], "token_type_ids": [0, 1]}, "each id"),
    ],
)
def test_bad_pairs(record, words):
    assert words in answers("classify", CLASSIFIER, json.dumps(record), status=3)[0]["error"]


@pytest.mark.parametrize("regression", [False, True])
@pytest.mark.parametrize("shift", [0, -20])
def test_a_head_with_one_output_prints_its_score(regression, shift, tmp_path):
    """The head is the fixture's first output, so the reference's first logit is its answer."""
    records = read_records(convert(CLASSIFIER, tmp_path / "all.pb"))
    del records["labels.1"], records["labels.2"]
    weight, bias = records["head.output.weight"], records["head.output.bias"]
    weight.rows, weight.data = 1, weight.data[: len(weight.data) // 3]
    bias.data, bias.type, bias.columns = struct.pack("<f", bias.floats()[0] + shift), "fp32", 1
    model = tmp_path / "one.pb"
    model.write_bytes(file_of({"regression": field(str(regression).lower())} | records))
    logit = PAIR["logits"][0] + shift
    wanted = pytest.approx(logit if regression else 1 / (1 + math.exp(-logit)), rel=2e-4)
    options = ["-m", model, "--dtype", "fp32", "--input-format", "jsonl"]
    printed = run("classify", *options, stdin=records_of([PAIR])).stdout
    assert float(printed) == wanted and "e" not in printed
    assert answers("classify", model, records_of([PAIR]))[0]["score"] == wanted
    tabbed = run("classify", "-m", model, stdin="\ta query\t\na query\ta passage\n", status=3)
    assert "line 2: the line has a tab" in tabbed.stderr and "line 1" not in tabbed.stderr


@pytest.mark.parametrize("container", CONTAINERS)
def test_version_2_files_still_work(container):
    """These files are never made again. They are the classifier that truncates on the left."""
    check("classify", FIXTURES / "version-2" / f"classifier.{container}", LEFT["lines"])


def test_a_version_1_file_takes_single_texts_and_refuses_pairs():
    """The first release wrote this file, from the classifier with the short limit. It dropped the
    second segment's embedding."""
    model = VERSION_1 / "classifier.pb"
    check("classify", model, [line for line in SHORT["lines"] if len(line["texts"]) == 1])
    for options in ([], ["--tokenizer", CLASSIFIER]):
        (record,) = answers("classify", model, records_of([PAIR]), *options, status=3)
        assert "convert the checkpoint again" in record["error"]
    segments = json.dumps({"ids": [5, 6], "token_type_ids": [0, 1]})
    assert "no second segment" in answers("classify", model, segments, status=3)[0]["error"]


def test_nothing_scored_is_no_score(tmp_path):
    targets = tmp_path / "targets.txt"
    targets.write_text("Das Haus.\nDas Haus.\n")
    blank_source = ["-m", FIXTURES / "t5", "--target", targets], "\nThe house.\n"
    one_token = ["-m", FIXTURES / "gpt2", "--ids"], "5\n5 9\n"
    for options, stdin in (blank_source, one_token):
        nothing, something = run_jsonl("score", *options, stdin=stdin)
        assert (nothing["score"], nothing["token_scores"]) == (None, [])
        assert something["score"] < 0
        assert run("score", *options, stdin=stdin).stdout == f"\n{something['score']:.6f}\n"


def test_a_blank_line_has_no_score():
    (record,) = run_jsonl("translate", "-m", FIXTURES / "t5", stdin="\n")
    assert (record["logprob"], record["score"]) == (None, None)
    (record,) = answers("classify", CLASSIFIER, '{"text": " ", "text_pair": ""}')
    assert (record["score"], record["logits"]) == (None, [])
