"""`response_format`, `tool_choice` and strict tools, with a model that writes noise."""

import json
from collections.abc import Iterator
from typing import Any

import pytest
from conftest import run_jsonl
from serving import CHAT, COMPLETIONS, Reciter, Server, said, with_template
from test_serve import streamed_text

UNITS = ["C", "F"]
SCHEMA = {
    "type": "object",
    "properties": {"unit": {"$ref": "#/$defs/unit"}},
    "required": ["unit"],
    "additionalProperties": False,
    "$defs": {"unit": {"enum": UNITS}},
}
VALID = [{"unit": unit} for unit in UNITS]
FORMAT = {"type": "json_schema", "json_schema": {"name": "a", "schema": SCHEMA}}
TOOLS = [
    {"type": "function", "function": {"name": "f", "strict": True, "parameters": SCHEMA}},
    {"type": "function", "function": {"name": "g"}},
]
UNSUPPORTED = {"type": "array", "uniqueItems": True}
WITH_TOOLS = "{{ tools | length if tools }}{{ messages[-1].content }}"


@pytest.fixture(scope="module")
def server(tmp_path_factory) -> Iterator[Server]:
    model = with_template(tmp_path_factory.mktemp("formats") / "model", WITH_TOOLS)
    with Server("-m", model) as running:
        yield running


def calls_of(choice: Any) -> list[tuple[str, Any]]:
    calls = [call["function"] for call in choice["message"].get("tool_calls", [])]
    return [(call["name"], json.loads(call["arguments"])) for call in calls]


def test_an_answer_has_the_format(server: Server) -> None:
    own = {"response_format": FORMAT, "temperature": 1, "seed": 1}
    for choice in server.post(CHAT, messages=said("a"), n=8, **own)["choices"]:
        assert choice["finish_reason"] == "stop"
        assert json.loads(choice["message"]["content"]) in VALID
    whole = server.post(COMPLETIONS, prompt="a", **own)["choices"][0]["text"]
    assert json.loads(whole) in VALID
    assert streamed_text(server.post(COMPLETIONS, prompt="a", stream=True, **own)) == whole
    own["response_format"] = {"type": "json_object"}
    assert server.post(COMPLETIONS, prompt="a", **own)["choices"][0]["text"].startswith("{")


@pytest.mark.parametrize("given", [{"schema": SCHEMA}, {"json_schema": {"schema": SCHEMA}}])
def test_a_schema_beside_json_object_is_obeyed(server: Server, given: dict[str, Any]) -> None:
    reply = server.post(CHAT, messages=said("a"), response_format={"type": "json_object"} | given)
    assert json.loads(reply["choices"][0]["message"]["content"]) in VALID


def test_a_call_can_be_required(server: Server) -> None:
    own = {"messages": said("a"), "tools": TOOLS, "temperature": 9, "seed": 1, "n": 32}
    allowed = [[("f", arguments)] for arguments in VALID]
    named = {"type": "function", "function": {"name": "f"}}
    for wish, more in ((named, []), ("required", [[("g", {})]])):
        choices = server.post(CHAT, **own, tool_choice=wish)["choices"]
        assert {choice["finish_reason"] for choice in choices} == {"tool_calls"}
        assert {repr(calls_of(choice)) for choice in choices} == set(map(repr, allowed + more))


@pytest.mark.parametrize("parameters", [None, {}, {"enum": [{}, 1, "a", []]}])
def test_arguments_are_an_object_and_none_are_made_up(server: Server, parameters: Any) -> None:
    tools = [{"type": "function", "function": {"name": "f", "parameters": parameters}}]
    own = {"tools": tools, "tool_choice": "required", "temperature": 9, "seed": 1, "n": 16}
    choices = server.post(CHAT, messages=said("a"), **own)["choices"]
    assert [calls_of(choice) for choice in choices] == [[("f", {})]] * 16


def test_a_refused_schema_names_its_field_and_keyword(server: Server) -> None:
    tool = {"function": {"name": "f", "parameters": UNSUPPORTED}}
    wrong = {"type": "json_schema", "json_schema": {"schema": UNSUPPORTED}}
    for path, fields, field, word in (
        (CHAT, {"response_format": wrong}, "response_format", "uniqueItems"),
        (COMPLETIONS, {"response_format": wrong}, "response_format", "uniqueItems"),
        (CHAT, {"tools": [tool], "tool_choice": "required"}, "tools", "uniqueItems"),
        (CHAT, {"tools": TOOLS, "tool_choice": {"allowed_tools": {}}}, "tool_choice", "allowed"),
        (CHAT, {"response_format": FORMAT, "json_schema": SCHEMA}, "json_schema", "format"),
    ):
        usual = {"messages": said("a")} if path == CHAT else {"prompt": "a"}
        reply = server.ask(path, usual | fields)
        error = reply.json()["error"]
        assert (reply.status, error["param"]) == (400, field) and word in error["message"]


def test_a_batch_line_has_the_format(tmp_path) -> None:
    line = {"custom_id": "a", "body": {"messages": said("a"), "response_format": FORMAT}}
    words = ["-m", with_template(tmp_path / "model"), "--input-format", "openai"]
    [record] = run_jsonl("chat", *words, stdin=json.dumps(line))
    assert json.loads(record["response"]["body"]["choices"][0]["message"]["content"]) in VALID


@pytest.mark.parametrize(
    ("mark", "layout"),
    [
        (
            "<tool_call>",
            'é <<tool_call>\n{"name": "%s", "arguments": {"unit": "%s"}}\n</tool_call>',
        ),
        ("ipython parameters", '{"name": "%s", "parameters": {"unit": "%s"}}'),
    ],
)
def test_a_strict_tool_gets_valid_arguments(mark: str, layout: str, tmp_path) -> None:
    good, bad, loose = (layout % call for call in (("f", "F"), ("f", "K"), ("g", "K")))
    prose = 'A {"name": "f"} <tool_cal <tool_calls> é\n'
    reciter = Reciter(tmp_path / "model", [good, bad, loose, prose], mark)
    with Server("-m", reciter.path) as server:
        found = {
            text: server.post(CHAT, messages=said(cue), tools=TOOLS)["choices"][0]
            for text, cue in reciter.cues.items()
        }
    assert calls_of(found[good]) == [("f", {"unit": "F"})]
    assert calls_of(found[bad]) in [[("f", arguments)] for arguments in VALID]
    assert calls_of(found[loose]) == [("g", {"unit": "K"})]
    assert found[prose]["message"]["content"] == prose


def test_what_a_strict_tool_s_schema_has_not_checked_is_no_call(tmp_path) -> None:
    text = '{"name": "f", "parameters": {"unit": "K"}}'
    reciter = Reciter(tmp_path / "model", [text])
    with Server("-m", reciter.path) as server:
        [choice] = server.post(CHAT, messages=said(reciter.cues[text]), tools=TOOLS)["choices"]
    assert (choice["message"]["content"], calls_of(choice)) == (text, [])
