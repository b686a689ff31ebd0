"""What each line command prints, and the options that shape it."""

import ast
import json
import math
import re
import shutil
import struct
import unicodedata
from pathlib import Path
from typing import Any

import pytest
from conftest import id_lines, run, run_jsonl
from sample_text import (
    BERT,
    CLASSIFIER,
    GPT2,
    MARIAN,
    T5,
    TAGGER,
    as_lines,
    as_text,
    sentences,
    write_lines,
)

GENERATE = ("generate", "-m", GPT2, "--max-tokens", 16)
PROMPT = "The house is wonderful."


def reference(model: Path, part: str) -> Any:
    """What transformers gave for the fixture."""
    return json.loads((model / "expected.json").read_text())[part]


def records(*rows: dict[str, object]) -> str:
    return as_text(json.dumps(row) for row in rows)


def escaped(text: str) -> str:
    short = {"\\": "\\\\", "\n": "\\n", "\r": "\\r", "\t": "\\t"}
    controls = {code: f"\\u{code:04x}" for code in [*range(0x20), *range(0x7F, 0xA0)]}
    return text.translate(controls | str.maketrans(short))


def test_generated_text_is_the_reference_in_every_format() -> None:
    cases = reference(GPT2, "texts")
    prompts = [case["input"] for case in cases]
    assert as_lines(run(*GENERATE, *prompts).stdout) == [escaped(case["text"]) for case in cases]
    for number, (record, case) in enumerate(
        zip(run_jsonl(*GENERATE, *prompts), cases, strict=True), 1
    ):
        assert list(record) == ["line", "text", "ids", "logprob", "score", "finish"]
        assert (record["line"], record["text"], record["ids"]) == (
            number,
            case["text"],
            case["ids"],
        )
        assert run(*GENERATE, case["input"]).stdout == case["text"] + "\n"


def test_only_one_prompt_as_an_argument_is_unescaped() -> None:
    forced = (*GENERATE, "--target-prefix", "a\nb\\c\r")
    assert run(*forced, PROMPT).stdout.startswith("a\nb\\c\r")
    (line,) = as_lines(run(*forced, stdin=PROMPT).stdout)
    assert line.startswith("a\\nb\\\\c\\r")


def test_tokenize_shows_what_translate_reads() -> None:
    lines, task = as_text(sentences(5)), ("-m", T5, "--from", "en", "--to", "de")
    ids = run("tokenize", *task, stdin=lines).stdout
    assert (
        ids
        == run(
            "tokenize", "-m", T5, "--prefix", "translate English to German: ", stdin=lines
        ).stdout
    )
    from_text = run_jsonl("translate", *task, "--raw", stdin=lines)
    written = run("translate", *task, "--ids", stdin=ids).stdout
    assert written == id_lines(record["ids"] for record in from_text)
    assert as_lines(run("tokenize", "-m", T5, "--decode", stdin=written).stdout) == [
        record["text"] for record in from_text
    ]
    assert "text" not in run_jsonl("translate", *task, "--ids", stdin=ids)[0]


def test_n_best_is_best_first() -> None:
    (record,) = run_jsonl("translate", "-m", MARIAN, "--raw", "--n-best", 3, PROMPT)
    hypotheses = record.pop("hypotheses")
    assert {"line": 1, **hypotheses[0]} == record
    scores = [hypothesis["score"] for hypothesis in hypotheses]
    assert len(scores) == 3
    assert scores == sorted(scores, reverse=True)


def test_records_carry_their_own_options() -> None:
    rows: list[dict[str, object]] = [
        {"to": "de", "from": "en"},
        {},
        {"to": "fr", "from": "en", "max_tokens": 3},
        {"to": "de", "from": "en", "target_prefix": "Das Haus"},
    ]
    lines = records(*({"text": PROMPT, "id": i, **row} for i, row in enumerate(rows)))
    results = run_jsonl("translate", "-m", T5, "--input-format", "jsonl", stdin=lines)
    for i, (row, result) in enumerate(zip(rows, results, strict=True)):
        flags = [f"--{name.replace('_', '-')}={value}" for name, value in row.items()]
        (alone,) = run_jsonl("translate", "-m", T5, *flags, PROMPT)
        assert result == {**alone, "line": i + 1, "id": i}
    assert results[3]["text"].startswith("Das Haus")


def test_ids_of_records_come_back_unchanged() -> None:
    ids = [1700000000.123456, 0.1, 2**63 - 1, None, 'a"\0\n', {"at": [0.1 + 0.2]}]
    lines = records(*({"text": text, "id": x} for x in ids for text in ("a", 5)))
    done = run(*GENERATE, "--input-format", "jsonl", "--format", "jsonl", stdin=lines, status=3)
    assert [json.loads(line)["id"] for line in as_lines(done.stdout)] == [
        x for x in ids for _ in range(2)
    ]
    assert '"id": 0.1, ' in done.stdout


def test_draws_follow_the_seed_and_the_line() -> None:
    def drawn(*options: object, stdin: str) -> list[list[int]]:
        return [row["ids"] for row in run_jsonl(*GENERATE, "--top-p", 0.99, *options, stdin=stdin)]

    first, second = drawn("--seed", 7, stdin=as_text([PROMPT] * 2))
    assert first != second
    assert drawn("--seed", 8, stdin=PROMPT) != [first]
    seeded = records(*[{"text": PROMPT, "seed": 7}] * 2)
    assert drawn("--input-format", "jsonl", stdin=seeded) == [first, first]


def test_sampling_replaces_a_checkpoints_beams() -> None:
    lines = as_text(sentences(8))
    words = ["translate", "-m", MARIAN, "--raw"]
    greedy = run(*words, "--beam", 1, stdin=lines).stdout
    assert run(*words, "--top-k", 1, stdin=lines).stdout == greedy
    assert run(*words, stdin=lines).stdout != greedy


def test_stop_ends_the_output_before_its_text() -> None:
    whole = reference(GPT2, "texts")[0]
    assert whole["text"].startswith(" r l is")
    options = (*GENERATE, "--stop", "never", "--stop", "l i", whole["input"])
    (record,) = run_jsonl(*options)
    assert (record["text"], record["ids"], record["finish"]) == (" r ", whole["ids"][:3], "stop")
    assert run(*options).stdout == " r \n"


def test_ban_covers_a_word_after_a_space() -> None:
    whole = reference(GPT2, "texts")[0]
    (record,) = run_jsonl(*GENERATE, "--ban", "is", whole["input"])
    assert record["ids"][:2] == whole["ids"][:2]
    assert whole["ids"][2] not in record["ids"]


def test_score_and_perplexity(tmp_path: Path) -> None:
    cases = [case for case in reference(GPT2, "scores") if case.get("target")]
    target = tmp_path / "target"
    target.write_text(id_lines(case["target"] for case in cases))
    options = ("score", "-m", GPT2, "--ids", "--target", target)
    inputs = id_lines(case["input"] for case in cases)
    done = run(*options, stdin=inputs)
    sums = [sum(case["token_scores"]) for case in cases]
    assert [float(line) for line in as_lines(done.stdout)] == pytest.approx(sums, abs=1e-3)
    perplexity = math.exp(-sum(sums) / sum(len(case["target"]) for case in cases))
    assert float(re.findall(r"perplexity ([\d.]+)", done.stderr)[0]) == pytest.approx(
        perplexity, rel=1e-3
    )
    assert "has no line" in run(*options, stdin=inputs + "5\n", status=1).stderr
    assert "more lines than" in run(*options, stdin="5\n", status=1).stderr
    assert "but the input has 1" in run(*options, "5", status=1).stderr


def test_score_of_an_empty_target_is_not_the_inputs(tmp_path: Path) -> None:
    target = write_lines(tmp_path / "target", [""])
    (record,) = run_jsonl("score", "-m", GPT2, "--target", target, PROMPT)
    assert record == {"line": 1, "score": None, "token_scores": []}


def test_embed_as_text_and_as_an_array(tmp_path: Path) -> None:
    cases = reference(BERT, "texts")
    lines = as_text([*(case["input"] for case in cases), ""])
    *printed, blank = as_lines(run("embed", "-m", BERT, stdin=lines).stdout)
    assert blank == ""
    expected = [value for case in cases for value in case["vector"]]
    assert [float(word) for line in printed for word in line.split(" ")] == pytest.approx(
        expected, abs=1e-4
    )

    run("embed", "-m", BERT, "-o", tmp_path / "out.npy", stdin=lines)
    data, width = (tmp_path / "out.npy").read_bytes(), len(cases[0]["vector"])
    assert data[:8] == b"\x93NUMPY\x01\x00"
    start = 10 + int.from_bytes(data[8:10], "little")
    header = {"descr": "<f4", "fortran_order": False, "shape": (len(cases) + 1, width)}
    assert ast.literal_eval(data[10:start].decode()) == header
    values = [value for (value,) in struct.iter_unpack("<f", data[start:])]
    assert values == pytest.approx(expected + [0] * width, abs=1e-4)


def test_pooling_choices() -> None:
    case = reference(BERT, "states")[0]
    options = ("embed", "-m", BERT, "--ids", id_lines([case["ids"]]), "--pooling")
    assert run_jsonl(*options, "cls")[0]["vector"] == pytest.approx(case["vectors"][0], abs=1e-4)
    assert math.hypot(*run_jsonl(*options, "cls", "--normalize")[0]["vector"]) == pytest.approx(1)
    assert len(run_jsonl(*options, "none")[0]["vectors"]) == len(case["ids"])
    assert len(run(*options, "none").stdout.split("\t")) == len(case["ids"])


def test_classify_prints_the_label_or_a_tag_for_each_token() -> None:
    lines = as_text(sentences(6))
    labels = [record["label"] for record in run_jsonl("classify", "-m", CLASSIFIER, stdin=lines)]
    assert as_lines(run("classify", "-m", CLASSIFIER, stdin=lines).stdout) == labels
    tags = as_lines(run("classify", "-m", TAGGER, stdin=lines).stdout)
    ids = as_lines(run("tokenize", "-m", TAGGER, stdin=lines).stdout)
    assert [len(row.split()) for row in tags] == [len(row.split()) for row in ids]


@pytest.mark.parametrize("prefix", ["", "é in "])
def test_entity_spans_count_the_line_as_given(prefix: str) -> None:
    composed = [f"Le café est près, très schön: {line}" for line in sentences(8)]
    decomposed = [unicodedata.normalize("NFD", line) for line in composed]
    options = ("classify", "-m", TAGGER, "--prefix", prefix)
    results = run_jsonl(*options, stdin=as_text(composed + decomposed))
    found = []
    for line, result in zip(composed + decomposed, results, strict=True):
        for entity in result["entities"]:
            assert line[entity["start"] : entity["end"]] == entity["text"] == entity["text"].strip()
        found.append(
            [unicodedata.normalize("NFC", entity["text"]) for entity in result["entities"]]
        )
    assert any(found)
    assert found[:8] == found[8:]


def test_any_label_stays_whole_in_tags_and_entities(tmp_path: Path) -> None:
    model = shutil.copytree(TAGGER, tmp_path / "model")
    config = json.loads((model / "config.json").read_text())
    label = 'x"\\\n' + "é" * 100
    config["id2label"] = dict.fromkeys(config["id2label"], f"I-{label}")
    (model / "config.json").write_text(json.dumps(config))
    (result,) = run_jsonl("classify", "-m", model, PROMPT)
    assert set(result["tags"]) == {f"I-{label}"}
    assert [(x["label"], x["text"]) for x in result["entities"]] == [(label, PROMPT)]


def test_closing_line() -> None:
    options = ("translate", "-m", T5, "--min-tokens", 4, "--max-tokens", 4)
    done = run(*options, stdin="The house\n\n☃ is\n")
    assert re.fullmatch(
        r"xfrun: 3 lines, 8 tokens, [\d.]+ s, \d+ tokens/s on .+; 0 split, 0 truncated, "
        r"2 stopped by length \(first: #1\), 0 failed, 1 unknown token\n",
        done.stderr,
    ), done.stderr
    assert run(*options, "--quiet", "a").stderr == (
        "xfrun: warning: 1 line was stopped by length (--max-tokens), the first being line 1\n"
    )
    assert re.search(r"busy [\d.]+% of", run(*options, "--verbose", "a").stderr)
