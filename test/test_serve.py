"""The routes of xfrun serve, against the command line. test/clients has real clients."""

import base64
import json
import random
import struct
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import pytest
from conftest import FIXTURES, run, run_jsonl
from sample_text import BERT, CLASSIFIER, GPT2, MARIAN, T5, TAGGER, as_text, sentences
from serving import CHAT, COMPLETIONS, EMBEDDINGS, Server, model_options, said, usual_models

FORM = {"Content_Type": "application/x-www-form-urlencoded"}
PAIR = {"source": "en", "target": "de"}


@pytest.fixture(scope="module")
def models(tmp_path_factory) -> dict[str, Path]:
    return usual_models(tmp_path_factory.mktemp("served"))


@pytest.fixture(scope="module")
def server(models) -> Iterator[Server]:
    with Server(*model_options(models)) as running:
        yield running


def records(command: str, model: Path, lines: list[dict[str, Any]]) -> list[dict[str, Any]]:
    words = ["-m", model, "--dtype", "fp32", "--input-format", "jsonl"]
    return run_jsonl(command, *words, stdin=as_text(map(json.dumps, lines)))


def streamed_text(events: list[Any], index: int = 0) -> str:
    own = [choice for event in events for choice in event["choices"] if choice["index"] == index]
    return "".join(c["delta"].get("content", "") if "delta" in c else c["text"] for c in own)


def check_mixed_requests(server: Server, models: dict[str, Path]) -> None:
    draw = random.Random(1)
    texts = sentences(64)
    searches = [
        {},
        {"beam": 3},
        {"top_p": 0.9, "seed": 7},
        {"stop": ["e", "ra"]},
        {"temperature": 0},
    ]
    options = [draw.choice(searches) | {"max_tokens": draw.randint(1, 30)} for _ in texts]

    def complete(path: str, i: int, **input: Any) -> str:
        reply = server.post(path, **input, **options[i], stream=i % 4 < 2)
        if i % 4 < 2:
            return streamed_text(reply)
        return (
            reply["choices"][0].get("message", {}).get("content", reply["choices"][0].get("text"))
        )

    def ask(i: int) -> Any:
        text = texts[i]
        if i % 5 == 0:
            return complete(CHAT, i, messages=said(text))
        if i % 5 == 1:
            return complete(COMPLETIONS, i, prompt=text)
        if i % 5 == 2:
            return server.post("/translate", q=text, **PAIR)["translatedText"]
        if i % 5 == 3:
            return server.post(EMBEDDINGS, input=text)["data"][0]["embedding"]
        found = server.post("/v1/rerank", query="rain", documents=[text])
        return found["results"][0]["relevance_score"]

    with ThreadPoolExecutor(64) as pool:
        found = list(pool.map(ask, range(64)))
    plain = [{"text": text} for text in texts]
    searched = [record | own for record, own in zip(plain, options)]
    pairs = [{"text": "rain", "text_pair": text} for text in texts]
    chat = models["chat"]
    assert found[0::5] == [r["text"] for r in records("chat", chat, searched[0::5])]
    assert found[1::5] == [r["text"] for r in records("generate", chat, searched[1::5])]
    assert found[2::5] == [r["text"] for r in records("translate", MARIAN, plain[2::5])]
    for vector, record in zip(found[3::5], records("embed", BERT, plain[3::5]), strict=True):
        assert vector == pytest.approx(record["vector"], abs=1e-5)
    scores = [r["score"] for r in records("classify", models["ranks"], pairs[4::5])]
    assert found[4::5] == pytest.approx(scores, abs=1e-5)


@pytest.mark.device
def test_64_requests_at_once_equal_the_command_line(server: Server, models) -> None:
    check_mixed_requests(server, models)


def test_models_say_what_they_are_for(server: Server) -> None:
    assert {m["id"]: m["tasks"] for m in server.ask("/v1/models").json()["data"]} == {
        "chat": ["chat", "generate", "translate"],
        "marian": ["generate", "translate"],
        "t5": ["generate", "translate"],
        "bert": ["embed"],
        "ranks": ["rerank"],
    }
    assert server.ask("/v1/models/t5").json()["id"] == "t5"
    assert server.ask("/health").text == "ok\n"


def test_a_blank_text_to_embed_is_named(server: Server) -> None:
    reply = server.ask(EMBEDDINGS, {"input": ["rain", "book", " \n"]})
    assert reply.status == 400 and "`input`[2] is blank" in reply.text


def test_a_model_that_gives_labels_is_taken_for_no_route() -> None:
    models = {"tags": TAGGER, "sorts": CLASSIFIER, "bart": FIXTURES / "bart-entailment"}
    models["bert"] = BERT
    with Server(*model_options(models)) as own:
        listed = own.ask("/v1/models").json()["data"]
        assert [model["tasks"] for model in listed] == [[], [], [], ["embed"]]
        assert own.post(EMBEDDINGS, input="rain")["model"] == "bert"
        assert [f"{name} gives labels" in own.log for name in models] == [True, True, True, False]


@pytest.mark.parametrize("stream", [False, True])
def test_samples_and_their_counts(server: Server, models, stream: bool) -> None:
    own = {"messages": said("rain"), "max_tokens": 6, "seed": 3}
    [record] = records("chat", models["chat"], [own | {"n_best": 3, "sample": True}])
    reply = server.post(CHAT, **own, n=3, stream=stream, stream_options={"include_usage": True})
    if stream:
        texts = [streamed_text(reply, i) for i in range(3)]
    else:
        texts = [choice["message"]["content"] for choice in reply["choices"]]
    assert texts == [h["text"] for h in record["hypotheses"]] and len(set(texts)) == 3
    read = len(run_jsonl("tokenize", "-m", models["chat"], "--chat", "rain")[0]["ids"])
    written = sum(len(h["ids"]) for h in record["hypotheses"])
    assert (reply[-1] if stream else reply)["usage"] == {
        "prompt_tokens": read,
        "completion_tokens": written,
        "total_tokens": read + written,
    }


def test_requests_without_a_seed_draw_differently(server: Server) -> None:
    def texts(**more: Any) -> set[str]:
        own = {"prompt": ["rain"] * 2, "max_tokens": 12, "temperature": 5} | more
        return {c["text"] for _ in "ab" for c in server.post(COMPLETIONS, **own)["choices"]}

    assert [len(texts()), len(texts(seed=-5)), len(texts(temperature=0, n=2))] == [4, 1, 1]


def test_a_chat_lists_log_probabilities(server: Server, models) -> None:
    own = {
        "messages": said("book"),
        "max_tokens": 9,
        "temperature": 4,
        "seed": 1,
        "top_logprobs": 2,
    }
    [record] = records("chat", models["chat"], [own])
    [choice] = server.post(CHAT, **own, logprobs=True)["choices"]
    listed = choice["logprobs"]["content"]
    assert [token["logprob"] for token in listed] == pytest.approx(record["token_scores"], abs=1e-5)
    for token, top in zip(listed, record["top_logprobs"], strict=True):
        assert [t["logprob"] for t in token["top_logprobs"]] == [t["logprob"] for t in top]
    spelt = bytes(byte for token in listed for byte in token["bytes"])
    assert spelt.decode(errors="replace") == choice["message"]["content"]


@pytest.mark.device
def test_echo_scores_the_prompt_and_names_the_likeliest_tokens(server: Server) -> None:
    greedy = records("generate", GPT2, [{"text": "The house", "max_tokens": 3}])[0]["ids"]
    ids = run_jsonl("tokenize", "-m", GPT2, "The house")[0]["ids"]
    prompt = ids + greedy
    own = {"prompt": prompt, "echo": True, "logprobs": 1, "temperature": 0}
    listed = server.post(COMPLETIONS, **own, max_tokens=1)["choices"][0]["logprobs"]
    [scored] = records("score", GPT2, [{"ids": prompt}])
    assert listed["token_logprobs"][0] is None and len(listed["tokens"]) == len(prompt) + 1
    assert listed["token_logprobs"][1:-1] == pytest.approx(scored["token_scores"], abs=1e-4)
    best = [max(top.values()) for top in listed["top_logprobs"][1:-1]]
    firsts = [{"ids": prompt[:n], "max_tokens": 1} for n in range(1, len(prompt))]
    assert best == pytest.approx(
        [r["logprob"] for r in records("generate", GPT2, firsts)], abs=1e-4
    )
    assert best[len(ids) - 1 :] == listed["token_logprobs"][len(ids) : -1]
    alone = server.post(COMPLETIONS, **own | {"prompt": "The house"}, max_tokens=0)
    [choice] = alone["choices"]
    assert choice["text"] == "".join(choice["logprobs"]["tokens"]) == "The house"
    assert alone["usage"]["total_tokens"] == len(ids)


def test_embeddings_in_base64_and_of_long_texts(server: Server) -> None:
    own = {"input": ["rain", "a book"]}
    plain = server.post(EMBEDDINGS, **own)["data"]
    for item, packed in zip(
        plain, server.post(EMBEDDINGS, **own, encoding_format="base64")["data"]
    ):
        values = struct.iter_unpack("<f", base64.b64decode(packed["embedding"]))
        assert [value for (value,) in values] == pytest.approx(item["embedding"], rel=1e-7)
    assert len(server.post(EMBEDDINGS, **own, dimensions=4)["data"][1]["embedding"]) == 4
    assert server.post(EMBEDDINGS, input="a " * 999, long_lines="truncate")["data"][0]["truncated"]


def test_documents_are_ranked(server: Server, models) -> None:
    texts = sentences(5)
    found = records("classify", models["ranks"], [{"text": "a", "text_pair": t} for t in texts])
    order = sorted(range(5), key=lambda i: -found[i]["score"])[:3]
    documents = [{"text": text} for text in texts]
    reply = server.post(
        "/v1/rerank", query="a", documents=documents, top_n=3, return_documents=True
    )
    assert [(r["index"], r["document"]) for r in reply["results"]] == [
        (i, documents[i]) for i in order
    ]


def test_translations_in_every_form(server: Server) -> None:
    texts = ["The house & a book.", "Anna reads.\n\nRain, café."]
    wanted = [r["text"] for r in records("translate", MARIAN, [{"text": t} for t in texts])]
    parts = "".join(
        f'--cut\r\nContent-Disposition: form-data; name="{name}"\r\n\r\n{value}\r\n'
        for name, value in (PAIR | {"q": texts[1], "api_key": ""}).items()
    )
    for reply, expected in [
        (server.ask("/translate", PAIR | {"q": texts, "format": "text", "api_key": None}), wanted),
        (server.ask("/translate", PAIR | {"q": texts[0]}, **FORM), wanted[0]),
        (
            server.ask("/translate", urlencode(PAIR | {"api_key": "", "q": texts[1]}), **FORM),
            wanted[1],
        ),
        (server.ask("/translate", urlencode(PAIR | {"q": texts}, doseq=True), **FORM), wanted),
        (
            server.ask("/translate", "source=en&target=en&q=a=b\n&q=&q=5%", **FORM),
            ["a=b\n", "", "5%"],
        ),
        (server.ask("/translate?" + urlencode(PAIR | {"q": texts[0]}), ""), wanted[0]),
        (
            server.ask(
                "/translate",
                f"{parts}--cut--\r\n".encode(),
                Content_Type="multipart/form-data; boundary=cut",
            ),
            wanted[1],
        ),
    ]:
        assert reply.json()["translatedText"] == expected


def test_html_keeps_its_markup(server: Server) -> None:
    page = '<p class="a">The <b>house</b> is wonderful.</p><code>x &lt; y</code>'
    words = [
        "-m",
        MARIAN,
        "--dtype",
        "fp32",
        "--from",
        "en",
        "--to",
        "de",
        "--input-format",
        "html",
    ]
    wanted = run("translate", *words, stdin=page).stdout
    reply = server.post("/translate", q=[page, ""], format="html", **PAIR)
    assert reply["translatedText"] == [wanted, ""]


def test_a_pair_chooses_its_model(server: Server, models) -> None:
    [french] = records("translate", T5, [{"text": "rain", "from": "en", "to": "fr"}])
    reply = server.post("/translate", q="rain", source="auto", target="fr")
    assert reply["translatedText"] == french["text"]
    assert reply["detectedLanguage"] == {"confidence": 0, "language": "en"}
    [ranked] = records("translate", MARIAN, [{"text": "rain", "n_best": 3}])
    reply = server.post("/translate", q="rain", alternatives=2, **PAIR)
    assert [reply["translatedText"], *reply["alternatives"]] == [
        hypothesis["text"] for hypothesis in ranked["hypotheses"]
    ]
    asked = {"text": "a", "from": "en", "to": "ja"}
    reply = server.post("/translate", q="a", source="en", target="ja")
    assert reply["translatedText"] == records("translate", models["chat"], [asked])[0]["text"]


def test_languages_have_their_shortest_codes() -> None:
    tokenizer = GPT2.parent.parent / "tokenizers" / "nllb-json"
    with Server("-m", "shape:tiny", "--tokenizer", tokenizer) as many:
        listed = {entry["code"]: entry for entry in many.ask("/languages").json()}
    assert listed["de"]["name"] == "German"
    assert {"en", "zh", "zh-Hant"} <= set(listed["de"]["targets"]) == set(listed) - {"de"}
    with Server("-m", MARIAN, "-m", T5) as few:
        listed = {entry["code"]: entry["targets"] for entry in few.ask("/languages").json()}
    assert listed == {"en": ["de", "fr"], "de": [], "fr": []}


TOOL = {"type": "function", "function": {"name": "f"}}


@pytest.mark.parametrize(
    ("path", "fields", "named"),
    [
        (CHAT, {"logit_bias": {"5": 9}}, "logit_bias"),
        (CHAT, {"reasoning_effort": "high"}, "reasoning_effort"),
        (CHAT, {"modalities": ["audio"]}, "modalities"),
        (CHAT, {"template": "{{ 1 }}"}, "template"),
        (CHAT, {"chat_template_kwargs": {"eos_token": "a"}}, "chat_template_kwargs"),
        (CHAT, {"temperature": "hot"}, "temperature"),
        (CHAT, {"top_p": 2}, "top_p"),
        (CHAT, {"n": 0}, "n"),
        (CHAT, {"stop": ["abc"] * 999}, "stop"),
        (CHAT, {"stream": "yes"}, "stream"),
        (CHAT, {"top_logprobs": 2}, "top_logprobs"),
        (CHAT, {"messages": []}, "messages"),
        (CHAT, {"messages": [{"role": "user", "content": [{"type": "image_url"}]}]}, "messages"),
        (CHAT, {"tools": [TOOL]}, "tools"),
        (CHAT, {"tools": [{"type": "custom"}]}, "tools"),
        (CHAT, {"tools": [TOOL], "tool_choice": {"function": {"name": "g"}}}, "tool_choice"),
        (CHAT, {"response_format": {"type": "json_schema"}}, "response_format"),
        (CHAT, {"model": "bert"}, "model"),
        (COMPLETIONS, {"suffix": "end"}, "suffix"),
        (COMPLETIONS, {"best_of": 2}, "best_of"),
        (COMPLETIONS, {"prompt": [1.5]}, "prompt"),
        (COMPLETIONS, {"model": "t5", "echo": True}, "echo"),
        (EMBEDDINGS, {"input": " "}, "input"),
        (EMBEDDINGS, {"input": "a " * 999}, "input"),
        (EMBEDDINGS, {"encoding_format": "int8"}, "encoding_format"),
    ],
)
def test_a_refusal_names_its_field(server: Server, path: str, fields: Any, named: str) -> None:
    usual = {
        CHAT: {"messages": said("a")},
        COMPLETIONS: {"prompt": "a"},
        EMBEDDINGS: {"input": "a"},
    }
    reply = server.ask(path, usual[path] | fields)
    assert (reply.status, reply.json()["error"]["param"]) == (400, named), reply.text


def test_fields_that_change_nothing_are_taken(server: Server) -> None:
    idle = {"user": "a", "logit_bias": {}, "audio": None, "store": False, "tools": [], "stop": ""}
    own = {"messages": said("rain"), "max_tokens": 5}
    assert server.post(CHAT, **own, **idle)["choices"] == server.post(CHAT, **own)["choices"]


def test_each_convention_has_its_form_of_error(server: Server) -> None:
    reply = server.ask(CHAT, {"model": str(GPT2), "messages": said("a")})
    assert (reply.status, reply.json()["error"]["code"]) == (404, "model_not_found")
    reply = server.ask(CHAT, {"messages": said("a " * 200), "stream": True})
    assert (reply.status, reply.json()["error"]["code"]) == (400, "context_length_exceeded")
    reply = server.ask(EMBEDDINGS, {"input": [[5, 6]]})
    assert "check_embedding_ctx_length=False" in reply.json()["error"]["message"]
    assert "not JSON" in server.ask(CHAT, b'{"a": "\xff').json()["error"]["message"]
    assert "below 2^63" in server.ask(CHAT, {"seed": 2**63}).json()["error"]["message"]
    assert "query" in server.ask("/v1/rerank", {"documents": []}).json()["message"]
    assert "'xx'" in server.ask("/translate", PAIR | {"q": "a", "target": "xx"}).json()["error"]
    assert "UTF-8" in server.ask("/translate", "q=%FF", **FORM).json()["error"]
    assert (server.ask("/nowhere").status, server.ask(CHAT).status) == (404, 405)


def test_a_translation_that_was_cut_short_says_so() -> None:
    with Server("-m", MARIAN, "--max-tokens", 1) as server:
        assert "cut the text short" in str(server.post("/translate", q="rain", **PAIR)["warnings"])


def test_options_are_the_defaults_of_requests(models) -> None:
    words = ["--max-tokens", 3, "--system", "Hi"]
    [record] = run_jsonl("chat", "-m", models["chat"], "--dtype", "fp32", *words, "rain")
    with Server("-m", models["chat"], *words) as server:
        [choice] = server.post(CHAT, messages=said("rain"))["choices"]
        assert (choice["message"]["content"], choice["finish_reason"]) == (record["text"], "length")
        assert (
            server.post(CHAT, messages=said("a"), max_tokens=5, min_tokens=5)["usage"][
                "completion_tokens"
            ]
            == 5
        )


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ([], "give a model"),
        (["-m", f"a={GPT2}", "-m", f"a={T5}"], "two models are named 'a'"),
        (["-m", GPT2, "--host", "0.0.0.0"], "give --api-key-file"),
        (["-m", GPT2, "--allow-origin", "*"], "give --api-key-file"),
        (["-m", GPT2, "--allow-origin", "https://site.example/"], "without a path"),
        (["-m", GPT2, "--template", "absent"], "no chat template"),
        (["-m", GPT2, "--beam", 2, "--sample"], "sampling needs"),
        (["-m", GPT2, "-m", f"photos={FIXTURES / 'vit'}"], "photos: this model takes images"),
    ],
)
def test_wrong_usage(words: list[object], expected: str) -> None:
    assert (
        expected in run("serve", "--port", 0, "--threads", 1, *words, status=2, timeout=30).stderr
    )
