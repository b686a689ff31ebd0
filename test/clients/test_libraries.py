"""xfrun serve as other people's client libraries see it."""

import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, Literal

import cohere
import openai
import pytest
from conftest import ROOT, run_jsonl
from libretranslatepy import LibreTranslateAPI
from openai.types.chat import ChatCompletion, ChatCompletionChunk
from pydantic import BaseModel, Field
from recordings import syllables, write_wav
from sample_text import BERT, GPT2, MARIAN, as_text, sentences, write_lines
from serving import COMPLETIONS, WHISPER, Reciter, Server, model_options, said, usual_models

KEY = "a-key"
CALL = '<tool_call>\n{"name": "weather", "arguments": {"city": "Köln"}}\n</tool_call>'
TOOLS: Any = [{"type": "function", "function": {"name": "weather"}}]


@pytest.fixture(scope="module")
def models(tmp_path_factory) -> dict[str, Path]:
    return usual_models(tmp_path_factory.mktemp("clients"))


@pytest.fixture(scope="module")
def reciter(models) -> Reciter:
    return Reciter(models["chat"].parent / "reciter", [CALL])


@pytest.fixture(scope="module")
def server(models, reciter: Reciter) -> Iterator[Server]:
    keys = write_lines(reciter.path.parent / "keys", [KEY])
    with (
        Server(
            *model_options(models | {"tools": reciter.path, "hears": WHISPER}),
            "--api-key-file",
            keys,
        ) as running,
        pytest.MonkeyPatch.context() as patch,
    ):
        patch.setenv("no_proxy", "127.0.0.1")
        yield running


@pytest.fixture
def client(server: Server) -> Iterator[openai.OpenAI]:
    # It then checks each reply against its own types.
    strictly = {"_strict_response_validation": True}
    with openai.OpenAI(
        base_url=server.url + "/v1", api_key=KEY, max_retries=0, **strictly
    ) as opened:
        yield opened


def test_openai_chats_and_streams(client: openai.OpenAI, models) -> None:
    [wanted] = run_jsonl("chat", "-m", models["chat"], "--max-tokens", 20, "rain")
    own: Any = {"model": "chat", "messages": said("rain"), "max_completion_tokens": 20}
    whole = client.chat.completions.create(**own, logprobs=True, top_logprobs=2)
    assert isinstance(whole, ChatCompletion) and whole.choices[0].message.content == wanted["text"]
    assert whole.usage.completion_tokens == len(wanted["ids"])
    chunks = list(
        client.chat.completions.create(**own, stream=True, stream_options={"include_usage": True})
    )
    assert isinstance(chunks[0], ChatCompletionChunk) and chunks[-1].usage == whole.usage
    assert "".join(chunk.choices[0].delta.content or "" for chunk in chunks[:-1]) == wanted["text"]
    assert [model.id for model in client.models.list()] == [*models, "tools", "hears"]


def test_openai_completes(client: openai.OpenAI) -> None:
    wanted = run_jsonl("generate", "-m", GPT2, "--max-tokens", 9, "rain", "a book")
    found = client.completions.create(
        model="chat", prompt=["rain", "a book"], max_tokens=9, logprobs=1
    )
    for choice, record in zip(found.choices, wanted, strict=True):
        assert choice.text == record["text"]
        assert sum(choice.logprobs.token_logprobs) == pytest.approx(record["logprob"], abs=1e-4)


def test_openai_calls_tools(client: openai.OpenAI, reciter: Reciter) -> None:
    own: Any = {"model": "tools", "messages": said(reciter.cues[CALL]), "tools": TOOLS}
    with client.chat.completions.stream(**own) as stream:
        streamed = stream.get_final_completion()
    for answer in (streamed, client.chat.completions.create(**own)):
        [call] = answer.choices[0].message.tool_calls
        assert (call.function.name, json.loads(call.function.arguments)) == (
            "weather",
            {"city": "Köln"},
        )
    result = {"role": "tool", "tool_call_id": call.id, "content": "~"}
    own["messages"] += [answer.choices[0].message, result]
    assert client.chat.completions.create(**own).choices[0].finish_reason == "tool_calls"


class Place(BaseModel):
    inland: bool
    floor: int = Field(ge=-2, le=40)


class Forecast(BaseModel):
    sky: Literal["clear", "rain"]
    code: str = Field(pattern="^[A-Z]{2}$")
    places: list[Place] = Field(max_length=1)
    note: Literal["é"] | None


def test_openai_parses(client: openai.OpenAI) -> None:
    own: Any = {"model": "chat", "messages": said("rain"), "temperature": 1, "seed": 1}
    choices = client.chat.completions.parse(**own, response_format=Forecast, n=16).choices
    assert all(isinstance(choice.message.parsed, Forecast) for choice in choices)
    assert {choice.message.parsed.note for choice in choices} == {"é", None}
    with client.chat.completions.stream(**own, response_format=Forecast) as stream:
        assert isinstance(stream.get_final_completion().choices[0].message.parsed, Forecast)
    with pytest.raises(openai.LengthFinishReasonError):
        client.chat.completions.parse(**own, response_format=Forecast, max_tokens=3)


def test_openai_parses_a_call(client: openai.OpenAI, reciter: Reciter) -> None:
    class Weather(BaseModel):
        city: Literal["Köln", "Bonn"]

    tool = openai.pydantic_function_tool(Weather, name="weather")
    own: Any = {"model": "tools", "messages": said(reciter.cues[CALL]), "tools": [tool]}
    [call] = client.chat.completions.parse(**own).choices[0].message.tool_calls
    assert call.function.parsed_arguments == Weather(city="Köln")


def test_openai_embeds(client: openai.OpenAI) -> None:
    # Its strict check does not expect the base64 that it has asked for.
    client._strict_response_validation = False
    found = client.embeddings.create(model="bert", input=sentences(3))
    for item, record in zip(found.data, run_jsonl("embed", "-m", BERT, *sentences(3)), strict=True):
        assert item.embedding == pytest.approx(record["vector"], abs=1e-5)


def test_openai_transcribes(client: openai.OpenAI, tmp_path: Path) -> None:
    clip = write_wav(tmp_path / "talk.wav", syllables(3, 1))
    [wanted] = run_jsonl("transcribe", "-m", WHISPER, clip)
    create = client.audio.transcriptions.create
    assert create(model="hears", file=clip).text == wanted["text"]
    assert list(create(model="hears", file=clip, stream=True))[-1].text == wanted["text"]
    # Segments lack the figures of OpenAI's own decoder, such as avg_logprob.
    client._strict_response_validation = False
    timed = create(
        model="hears", file=clip, response_format="verbose_json", timestamp_granularities=["word"]
    )
    [wanted] = run_jsonl("transcribe", "-m", WHISPER, "--timestamps", "word", clip)
    assert [word.word for word in timed.words] == [word["text"] for word in wanted["words"]]


def test_openai_raises_its_own_errors(client: openai.OpenAI) -> None:
    own: Any = {"model": "chat", "messages": said("a")}
    with pytest.raises(openai.BadRequestError) as refusal:
        client.chat.completions.create(**own, logit_bias={"5": 1})
    assert refusal.value.param == "logit_bias"
    with pytest.raises(openai.NotFoundError):
        client.chat.completions.create(**own | {"model": "absent"})
    with pytest.raises(openai.AuthenticationError):
        client.with_options(api_key="another").models.list()


def test_libretranslatepy(server: Server) -> None:
    client, text = LibreTranslateAPI(server.url, KEY), "Anna reads a book & walks = café."
    assert (
        client.translate(text, "en", "de") == run_jsonl("translate", "-m", MARIAN, text)[0]["text"]
    )
    assert "de" in next(entry for entry in client.languages() if entry["code"] == "en")["targets"]


@pytest.mark.parametrize("kind", [cohere.Client, cohere.ClientV2])
def test_cohere(kind: Any, server: Server, models) -> None:
    texts = sentences(6)
    pairs = as_text(json.dumps({"text": "rain", "text_pair": text}) for text in texts)
    records = run_jsonl("classify", "-m", models["ranks"], "--input-format", "jsonl", stdin=pairs)
    scores = [record["score"] for record in records]
    client = kind(api_key=KEY, base_url=server.url)
    found = client.rerank(model="ranks", query="rain", documents=texts, top_n=4).results
    assert [result.index for result in found] == sorted(range(6), key=lambda i: -scores[i])[:4]
    assert found[0].relevance_score == pytest.approx(max(scores), abs=1e-5)
    with pytest.raises(cohere.NotFoundError):
        client.rerank(model="absent", query="rain", documents=texts)


@pytest.mark.slow
def test_lm_eval(server: Server, tmp_path: Path) -> None:
    questions, endings = sentences(6), ["rain", "the book", "a garden"]
    write_lines(tmp_path / "rows.jsonl", [json.dumps({"question": q}) for q in questions])
    task = {
        "task": "endings",
        "dataset_path": "json",
        "dataset_kwargs": {"data_files": {"test": str(tmp_path / "rows.jsonl")}},
        "test_split": "test",
        "output_type": "multiple_choice",
        "doc_to_text": "question",
        "doc_to_choice": endings,
        "doc_to_target": 0,
        "metric_list": [{"metric": "acc"}],
    }
    (tmp_path / "endings.yaml").write_text(json.dumps(task))
    model = f"model=chat,base_url={server.url}{COMPLETIONS}"
    model += f",tokenizer_backend=huggingface,tokenizer={GPT2}"
    words = ["--model", "local-completions", "--model_args", model, "--batch_size", "4"]
    words += ["--tasks", "endings", "--include_path", ".", "--log_samples", "--output_path", "out"]
    offline = {"HF_HUB_OFFLINE": "1", "HF_DATASETS_OFFLINE": "1", "HF_HOME": str(tmp_path)}
    subprocess.run(
        [ROOT / "scripts" / "with_python.sh", "evaluation", "lm-eval", *words],
        cwd=tmp_path,
        env=os.environ | offline | {"OPENAI_API_KEY": KEY},
        check=True,
    )
    [samples] = tmp_path.glob("out/**/samples_*.jsonl")
    found = [json.loads(row)["filtered_resps"] for row in samples.read_text().splitlines()]
    pairs = [{"text": q, "target": " " + ending} for q in questions for ending in endings]
    wanted = run_jsonl(
        "score", "-m", GPT2, "--input-format", "jsonl", stdin=as_text(map(json.dumps, pairs))
    )
    scores = [float(score) for row in found for score, _ in row]
    assert scores == pytest.approx([record["score"] for record in wanted], abs=1e-3)
