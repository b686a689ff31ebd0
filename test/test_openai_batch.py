"""OpenAI's batch files, through chat --input-format openai."""

import json
from pathlib import Path
from typing import Any

import pytest
from conftest import fill_disk, run, run_jsonl
from sample_text import as_text, sentences, write_lines
from serving import CHAT, said, with_template


@pytest.fixture
def words(tmp_path: Path) -> list[object]:
    return ["chat", "-m", with_template(tmp_path / "model"), "--input-format", "openai"]


def line(name: str, text: str, **fields: Any) -> str:
    body = {"model": "any", "messages": said(text), "max_tokens": 8} | fields
    return json.dumps({"custom_id": name, "method": "POST", "url": CHAT, "body": body})


def without_times(text: str) -> list[Any]:
    records = [json.loads(row) for row in text.splitlines()]
    for record in records:
        del record["response"]["body"]["created"]
    return records


def test_answers_are_those_of_chat_and_can_be_resumed(words: list[object], tmp_path: Path) -> None:
    texts = sentences(200)
    rows = [line(f"r{i}", text, temperature=1) for i, text in enumerate(texts)]
    files = ["-i", write_lines(tmp_path / "in.jsonl", rows), "-o", tmp_path / "out.jsonl"]
    whole = without_times(run(*words, *files[:2]).stdout)
    plain = run_jsonl(*words[:3], "--max-tokens", 8, "--temperature", 1, stdin=as_text(texts))
    for i, (record, wanted) in enumerate(zip(whole, plain, strict=True)):
        body = record["response"]["body"]
        assert (record["custom_id"], record["error"]) == (f"r{i}", None)
        assert (record["response"]["status_code"], body["object"]) == (200, "chat.completion")
        assert body["choices"][0]["message"]["content"] == wanted["text"]
        assert body["usage"]["completion_tokens"] == len(wanted["ids"])
    fill_disk([*words, *files], 30000)
    assert "resuming" in run(*words, *files, "--resume").stderr
    assert without_times((tmp_path / "out.jsonl").read_text()) == whole


def test_a_bad_line_fails_alone(words: list[object]) -> None:
    rows = [
        line("a", "rain", logit_bias={"1": 2}),
        line("b", "rain").replace(CHAT, "/v1/embeddings"),
        line("c", "rain", stream=True),
        "{broken",
        line("d", "rain", n=2, stop=None),
    ]
    *bad, good = map(json.loads, run(*words, stdin=as_text(rows), status=3).stdout.splitlines())
    assert [record["custom_id"] for record in bad] == ["a", "b", "c", None]
    for record, cause in zip(bad, ["logit_bias", "url", "stream", "not JSON"]):
        assert cause in record["error"]["message"] and record["response"]["status_code"] == 400
    assert len(good["response"]["body"]["choices"]) == 2


def test_mistakes_are_named(words: list[object]) -> None:
    assert "is for chat" in run("generate", *words[1:], status=2).stderr
    assert "takes no --format text" in run(*words, "--format", "text", status=2).stderr
    assert (
        "--input-format openai" in run(*words[:-1], "jsonl", stdin=line("a", "b"), status=3).stderr
    )
