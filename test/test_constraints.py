"""--json-schema, --regex and --choice on random weights, judged by jsonschema and by re."""

import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import pytest
from conftest import run, run_jsonl
from sample_text import GPT2, MARIAN, T5, as_text

GENERATE = ["generate", "-m", GPT2, "--max-tokens", 120]
SAMPLE = ["--temperature", 1, "--top-k", 0]
WORD = {"type": "string", "maxLength": 6}
DIGIT = {"type": "integer", "minimum": 0, "maximum": 9}


def record_of(required: bool = True, **properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties) * required}


TREE = record_of(v=DIGIT, next={"anyOf": [{"$ref": "#"}, {"type": "null"}]})
SCHEMAS: list[Any] = [
    record_of(name=WORD, age=DIGIT) | {"additionalProperties": False, "title": "A", "x-note": 1},
    record_of(False, a={"type": "boolean"}, b={"type": "null"}, c=WORD) | {"required": ["b"]},
    record_of(**{'"é\\': DIGIT, "": WORD}),
    {"type": "object"},
    record_of(a=DIGIT) | {"additionalProperties": {"type": "boolean"}},
    {"type": "array", "items": WORD, "minItems": 2, "maxItems": 4},
    {"type": "array", "prefixItems": [DIGIT, {"const": "x"}], "items": False},
    {"enum": ["red", "grün\n", 1, 0.1, None, [1, {"a": 2}]]},
    {"type": "string", "enum": ["a", "bb", "ccc", 4], "minLength": 2},
    {"const": {"a": [True, "\U0001f600"]}},
    TREE,
    {
        "$ref": "#/$defs/tool0",
        "$defs": {"tool0": record_of(x={"$ref": "#/$defs/tool0/$defs/X"}) | {"$defs": {"X": WORD}}},
    },
    {"type": ["string", "null", "integer"], "minLength": 2, "maxLength": 3, "maximum": -40},
    {"anyOf": [record_of(k={"const": 1}, v=WORD), record_of(k={"const": 2}, v=DIGIT)]},
    record_of(False, a=DIGIT, b=DIGIT) | {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]},
    {"allOf": [record_of(a={"minimum": 5}), record_of(a=DIGIT, b=WORD)]},
    {"type": "string", "pattern": r"^[A-Z]{2}-\d+(\.\W\S)?$", "maxLength": 9},
    {"type": "string", "pattern": '["\\\\]x|^é', "minLength": 3, "maxLength": 5},
    {"type": "number", "exclusiveMinimum": -0.25, "exclusiveMaximum": 1.5},
    record_of(n={"type": "number"}, day={"type": "string", "format": "date"}),
]


def generate(records: list[dict[str, Any]], *words: object) -> list[dict[str, Any]]:
    lines = as_text(json.dumps({"text": "The house"} | record) for record in records)
    return run_jsonl(*GENERATE, "--input-format", "jsonl", *words, stdin=lines)


def check(schema: Any, text: str) -> None:
    jsonschema = pytest.importorskip("jsonschema")  # a rented GPU host may lack it
    jsonschema.Draft202012Validator(schema, format_checker=jsonschema.FormatChecker()).validate(
        json.loads(text)
    )
    assert not re.search(r"\s", re.sub(r'"(\\.|[^"\\])*"|[,:] ', "", text)), text


@pytest.mark.device
def test_samples_validate() -> None:
    records = generate([{"json_schema": schema} for schema in SCHEMAS] * 25, *SAMPLE)
    whole: Counter[int] = Counter()
    for number, record in enumerate(records):
        assert record["finish"] in ("eos", "length")
        if record["finish"] == "eos":
            check(SCHEMAS[number % len(SCHEMAS)], record["text"])
            whole[number % len(SCHEMAS)] += 1
    # Random weights seldom close a string that has no limit.
    assert len(whole) == len(SCHEMAS) == 20
    assert whole.total() > 440
    assert len({record["text"] for record in records}) > 250


def test_a_tagged_union_gives_each_alternative_with_its_tag() -> None:
    """In Pydantic's form, where a tag with a default is not required."""
    tags = {"Cat": {"const": "cat", "default": "cat"}, "Dog": {"enum": ["dog", "pup"]}}
    pet = {"oneOf": [{"$ref": f"#/$defs/{name}"} for name in tags]}
    schema = record_of(pet=pet | {"discriminator": {"propertyName": "kind"}})
    schema["$defs"] = {name: record_of(False, age=DIGIT, kind=tag) for name, tag in tags.items()}
    texts = [record["text"] for record in generate([{"json_schema": schema}] * 60, *SAMPLE)]
    for text in texts:
        check(schema, text)
    assert {json.loads(text)["pet"]["kind"] for text in texts} == {"cat", "dog", "pup"}


@pytest.mark.parametrize(
    "search",
    [
        [],
        ["--draft", "ngram"],
        ["--beam", 4, "--n-best", 4],
        ["--beam", 3, "--n-best", 3, "--beam-rule", "lightseq"],
        ["--sample", "--n-best", 5, "--top-logprobs", 2],
    ],
)
def test_every_search_obeys(search: list[object]) -> None:
    records = generate([{"json_schema": schema} for schema in SCHEMAS], *search)
    whole = [
        (schema, output["text"])
        for schema, record in zip(SCHEMAS, records, strict=True)
        for output in record.get("hypotheses", [record])
        if output["finish"] == "eos"
    ]
    assert len(whole) >= 15
    for schema, text in whole:
        check(schema, text)


@pytest.mark.parametrize(
    "pattern",
    [r"\d{3}-\d{2,4}", r"(yes|no)( [a-zé]{1,4}){2}\.", r" \W[^a-z]\S", r"[😀-😏]{2} , \."],
)
@pytest.mark.device
def test_a_regex_matches_the_whole_output(pattern: str) -> None:
    records = generate([{}] * 30, "--regex", pattern, *SAMPLE)
    assert all(r["finish"] == "eos" and re.fullmatch(pattern, r["text"]) for r in records)
    assert len({record["text"] for record in records}) > 1


def test_beams_rank_all_choices_and_scores_stay_the_model_s() -> None:
    choices = ["Q", "X", "Z"]
    [record] = generate([{"choice": choices, "beam": 8, "n_best": 8, "length_penalty": 0}])
    assert {output["text"] for output in record["hypotheses"]} == set(choices)
    best = record["hypotheses"][0]
    [prompt] = run_jsonl("tokenize", "-m", GPT2, "The house")
    sums = run_jsonl(
        *("score", "-m", GPT2, "--ids"),
        stdin=as_text(" ".join(map(str, prompt["ids"] + ids)) for ids in ([], best["ids"])),
    )
    assert best["logprob"] == pytest.approx(sums[1]["score"] - sums[0]["score"], abs=1e-3)


def test_a_record_s_constraint_replaces_the_command_s_and_leaves_others_alone() -> None:
    one, other = generate([{}, {"regex": "[0-9]"}], "--choice", "a b", "--choice", "c")
    assert one["text"] in ("a b", "c")
    assert other["text"].isdigit()
    assert generate([{}, {"choice": "c"}])[0] == generate([{}])[0]


def test_an_output_that_is_cut_short_says_so_and_is_utf8() -> None:
    [record] = generate([{"regex": "😀{2}", "max_tokens": 7}])
    assert (record["text"], record["finish"]) == ("😀", "length")


def test_a_target_prefix_is_part_of_the_output() -> None:
    words = [*GENERATE, "--choice", "red car", "--choice", "blue sky", "x", "--target-prefix"]
    assert run(*words, "blue").stdout == "blue sky\n"
    assert "--target-prefix" in run(*words, "green", status=2).stderr


def test_a_model_with_an_encoder() -> None:
    pattern = "(the|a) (house|book)( is)? \\."
    assert re.fullmatch(pattern, run("generate", "-m", T5, "--regex", pattern, "a").stdout[:-1])
    assert "no token" in run("generate", "-m", T5, "--regex", "東", "a", status=3).stderr


def test_chat_takes_a_schema_as_people_save_it(tmp_path: Path) -> None:
    (tmp_path / "t.jinja").write_text("{{ messages[0].content }}=")
    text = "\ufeff" + json.dumps(SCHEMAS[0], indent=2).replace("\n", "\r\n")
    (tmp_path / "s.json").write_bytes(text.encode())
    words = ["--template", tmp_path / "t.jinja", "--json-schema", tmp_path / "s.json"]
    check(SCHEMAS[0], run("chat", "-m", GPT2, *words, "Who?").stdout[:-1])


def test_another_schema_is_another_job(tmp_path: Path) -> None:
    (tmp_path / "in").write_text("the house\n")
    (tmp_path / "s").write_text(json.dumps(DIGIT))
    words = [*GENERATE, "-i", tmp_path / "in", "-o", tmp_path / "out", "--resume"]
    run(*words, "--json-schema", tmp_path / "s")
    (tmp_path / "s").write_text(json.dumps(WORD))
    assert "json-schema" in run(*words, "--json-schema", tmp_path / "s", status=1).stderr


def test_to_translate_they_are_data() -> None:
    words = ["translate", "-m", MARIAN, "--input-format", "jsonl", "--max-tokens", 4]
    plain = run_jsonl(*words, stdin='{"text": "the house"}')
    assert run_jsonl(*words, stdin='{"text": "the house", "choice": 2}') == plain


CHOICES = {"anyOf": [{"minimum": number} for number in range(8)]}
REFUSED: list[tuple[dict[str, Any], str]] = [
    *(
        ({"json_schema": record_of(a={keyword: 2})}, f'#/properties/a: the keyword "{keyword}"')
        for keyword in ("oneOf", "not", "if", "multipleOf", "uniqueItems", "patternProperties")
    ),
    *(
        ({"json_schema": {"oneOf": [record_of(k={"const": 1}), record_of(k=tag)]}}, "tells apart")
        for tag in (DIGIT, {"enum": [2, 1]}, {"const": 1.0})
    ),
    ({"json_schema": {"oneOf": [{"$ref": "#"}]}}, "circle"),
    ({"json_schema": {"propertyNames": WORD}}, "propertyNames"),
    ({"json_schema": {"not": {"type": "null"}}}, '"not"'),
    ({"json_schema": {"type": "text"}}, '"type" must be'),
    ({"json_schema": {"items": {"minItems": -1}}}, '#/items: "minItems" must be'),
    ({"json_schema": {"$ref": "other.json#/a"}}, "other.json"),
    ({"json_schema": {"$ref": "#"}}, "circle"),
    ({"json_schema": {"type": "string", "pattern": "a(?=b)"}}, "lookahead"),
    ({"json_schema": {"enum": ["a"], "pattern": "b"}}, '"pattern" is not supported beside'),
    ({"json_schema": {"name": "a", "schema": DIGIT}}, "only wraps"),
    ({"json_schema": "{'type': 'string'}"}, "not JSON"),
    ({"json_schema": False}, "no output"),
    ({"json_schema": record_of(a={"$ref": "#"})}, "no output"),
    ({"json_schema": WORD | {"pattern": "^(abcd)+$", "minLength": 5}}, "no output"),
    ({"json_schema": {"type": "integer", "minimum": 1.2, "maximum": 1.8}}, "no output"),
    ({"json_schema": {"allOf": [CHOICES] * 12}}, "too large"),
    ({"json_schema": {"description": "a" * (1 << 20)}}, "bytes"),
    ({"regex": "((a{999}){999}){999}"}, "too large"),
    ({"regex": "(" * 5000}, "nested"),
    ({"regex": r"(a)\1"}, "back references"),
    ({"regex": "ab[c-a]"}, "character 6"),
    ({"regex": "a^b"}, "^ can only"),
    ({"regex": "a", "choice": ["b"]}, "not both"),
]


def test_what_cannot_be_obeyed_is_refused_by_name() -> None:
    lines = as_text(json.dumps({"text": "a"} | record) for record, _ in REFUSED)
    records = run_jsonl(*GENERATE, "--input-format", "jsonl", stdin=lines, status=None)
    for (_, cause), record in zip(REFUSED, records, strict=True):
        assert cause in record["error"]
