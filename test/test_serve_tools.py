"""Tool calls through xfrun serve, from a model that recites what real ones write."""

from collections.abc import Iterator
from typing import Any

import pytest
from serving import CHAT, Reciter, Server, said

TOOLS = [{"type": "function", "function": {"name": name}} for name in ("add", "now")]
SUM = '{"a": 0.1, "b": [12345678901234567890, "}é"]}'
ADD, NOW = f'{{"name": "add", "arguments": {SUM}}}', '{"name":"now"}'
BOTH = [("add", SUM), ("now", "{}")]
# What the model writes; and the content and calls that it comes to, if it has calls.
CASES: dict[str, Any] = {
    f"<tool_call>\n{ADD}\n</tool_call>\n<tool_call>{NOW}</tool_call>": (None, BOTH),
    f"Is 1 <too big? \n<tool_call>\n{NOW}": ("Is 1 <too big?", BOTH[1:]),
    f' {{"parameters": {SUM}, "name": "add"}}; {NOW}\n': (None, BOTH),
    '<tool_call>{"name": "add", "arguments": "{}"}</tool_call>': (None, [("add", "{}")]),
    '{"name": "Anna", "arguments": {}}': None,
    f"{NOW} is how it goes.": None,
    'A <tool_call>{"name": </tool_call> ': None,
    "Plain, with a <tool\n": None,
}


@pytest.fixture(scope="module")
def reciter(tmp_path_factory) -> Reciter:
    return Reciter(tmp_path_factory.mktemp("tools") / "model", list(CASES))


@pytest.fixture(scope="module")
def server(reciter: Reciter) -> Iterator[Server]:
    with Server("-m", reciter.path) as running:
        yield running


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("text", CASES)
def test_calls_are_taken_out_of_the_text(server, reciter, text: str, stream: bool) -> None:
    reply = server.post(CHAT, messages=said(reciter.cues[text]), tools=TOOLS, stream=stream)
    choices = [event["choices"][0] for event in reply] if stream else reply["choices"]
    parts = [choice["delta" if stream else "message"] for choice in choices]
    calls = [call for part in parts for call in part.get("tool_calls", [])]
    content = "".join(part.get("content") or "" for part in parts) or None
    found = [(call["function"]["name"], call["function"]["arguments"]) for call in calls]
    assert (content, found) == (CASES[text] or (text, []))
    assert choices[-1]["finish_reason"] == ("tool_calls" if calls else "stop")
    assert len({call["id"] for call in calls}) == len(calls)


def test_calls_can_be_limited_or_turned_off(server: Server, reciter: Reciter) -> None:
    text = next(iter(CASES))
    own = {"messages": said(reciter.cues[text]), "tools": TOOLS}
    [choice] = server.post(CHAT, **own, parallel_tool_calls=False)["choices"]
    assert [call["function"]["name"] for call in choice["message"]["tool_calls"]] == ["add"]
    assert server.post(CHAT, **own, tool_choice="none")["choices"][0]["message"]["content"] == text
