"""Published checkpoints, fetched from the hub by xfrun itself, against transformers in fp32.

The quick tests use the sentences below. Those marked slow use newstest2014, from XFRUN_WMT_DIR.
"""

import json
from typing import Any

import pytest
import reference
from conftest import outside_data, run, run_jsonl

T5 = "google-t5/t5-small"
GPT2 = "openai-community/gpt2"
SENTENCES = [
    "The committee will publish its report on Thursday, two weeks later than planned.",
    "Maria Keller moved from Zürich to São Paulo in 2019 and now works for Siemens.",
    "What a waste of an evening: the plot was thin and the acting worse!",
    "Prices rose by 3.4% last year, but wages didn't follow.",
    "I loved every minute of it.",
    '"We are not there yet," the mayor of Chicago told reporters.',
]
SLOW = pytest.mark.slow


def news(count: int) -> list[str]:
    path = outside_data("XFRUN_WMT_DIR") / "newstest2014.en"
    return path.read_text(encoding="utf-8").split("\n")[:count]


def inputs(source: str) -> list[str]:
    return SENTENCES if source == "few" else news(50)


def checkpoints(quick: list[str], others: list[str]) -> Any:
    """Every checkpoint on 50 lines of news, and the quick ones on a few sentences too."""
    slow = [pytest.param(name, "news", marks=SLOW) for name in quick + others]
    return pytest.mark.parametrize(("name", "source"), [*((name, "few") for name in quick), *slow])


def xfrun(command: str, name: str, texts: list[str], *options: object) -> list[dict[str, Any]]:
    """With --raw the model gets each text as the reference gives it."""
    lines = "".join(json.dumps({"text": text}) + "\n" for text in texts)
    arguments = ["-m", name, "--raw", "--dtype", "fp32", "--input-format", "jsonl", *options]
    return run_jsonl(command, *arguments, stdin=lines, timeout=3600)


def test_the_sentence_of_the_readme() -> None:
    done = run("translate", "-m", T5, "--from", "en", "--to", "de", "The house is wonderful.")
    assert done.stdout == "Das Haus ist wunderbar.\n"


@pytest.mark.parametrize("source", ["few", pytest.param("news", marks=SLOW)])
def test_t5_translates_with_its_task_s_beam_search(source: str) -> None:
    texts = SENTENCES if source == "few" else news(300)
    prompts = [f"translate English to German: {text}" for text in texts]
    wanted = reference.translate(T5, prompts, 10, num_beams=4, max_length=300, early_stopping=True)
    records = xfrun("translate", T5, texts, "--from", "en", "--to", "de")
    differing = [(r["text"], w) for r, w in zip(records, wanted, strict=True) if r["text"] != w]
    print(f"{len(texts) - len(differing)} of {len(texts)} lines are equal")
    assert len(differing) <= len(texts) // 100, differing


@checkpoints([], ["google/flan-t5-small"])
def test_instructions(name: str, source: str) -> None:
    prompts = [f"Write a headline for this: {text}" for text in inputs(source)]
    wanted = reference.translate(name, prompts, 10, num_beams=2, max_new_tokens=20)
    records = xfrun("translate", name, prompts, "--beam", 2, "--max-tokens", 20)
    assert [record["text"] for record in records] == wanted


@SLOW
def test_summaries_with_the_checkpoint_s_own_settings() -> None:
    name, lines = "facebook/bart-large-cnn", news(100)
    articles = [" ".join(lines[start : start + 12]) for start in range(0, 100, 20)]
    wanted = reference.translate(name, articles, 1)
    assert [record["text"] for record in xfrun("translate", name, articles)] == wanted


DECODERS = checkpoints([GPT2], ["HuggingFaceTB/SmolLM2-135M-Instruct"])


@DECODERS
@pytest.mark.parametrize("beams", [1, 3])
def test_continuations(name: str, source: str, beams: int) -> None:
    prompts = [" ".join(text.split()[:8]) for text in inputs(source)]
    wanted = reference.continue_texts(name, prompts, num_beams=beams, max_new_tokens=10)
    records = xfrun("generate", name, prompts, "--beam", beams, "--max-tokens", 10)
    assert [record["ids"] for record in records] == wanted


@DECODERS
def test_scores(name: str, source: str) -> None:
    texts = inputs(source)
    wanted = reference.token_scores(name, texts)
    for record, scores in zip(xfrun("score", name, texts), wanted, strict=True):
        assert record["token_scores"] == pytest.approx(scores, abs=1e-3)


@checkpoints(
    ["sentence-transformers/all-MiniLM-L6-v2"],
    ["FacebookAI/roberta-base", "FacebookAI/xlm-roberta-base"],
)
def test_vectors(name: str, source: str) -> None:
    texts = inputs(source)
    wanted = reference.mean_vectors(name, texts, name.startswith("sentence-transformers/"))
    for record, vector in zip(xfrun("embed", name, texts), wanted, strict=True):
        assert record["vector"] == pytest.approx(vector, abs=1e-4)


@checkpoints(["distilbert/distilbert-base-uncased-finetuned-sst-2-english"], [])
def test_labels(name: str, source: str) -> None:
    texts = inputs(source)
    wanted = reference.classify(name, "text-classification", texts)
    for record, (best,) in zip(xfrun("classify", name, texts), wanted, strict=True):
        assert record["label"] == best["label"]
        assert record["score"] == pytest.approx(best["score"], abs=1e-4)


@checkpoints([], ["dslim/bert-base-NER"])
def test_tags(name: str, source: str) -> None:
    texts = inputs(source)
    wanted = reference.classify(name, "token-classification", texts, ignore_labels=[])
    for record, tokens in zip(xfrun("classify", name, texts), wanted, strict=True):
        assert record["tags"][1:-1] == [token["entity"] for token in tokens]


def test_int8_keeps_gpt2_s_scores() -> None:
    """Rounding its output matrix, or its outliers with the rest of a row, gives errors over 0.3."""
    wanted = [score for scores in reference.token_scores(GPT2, SENTENCES) for score in scores]
    records = xfrun("score", GPT2, SENTENCES, "--quantize", "int8")
    found = [score for record in records for score in record["token_scores"]]
    squares = [(a - b) ** 2 for a, b in zip(found, wanted, strict=True)]
    assert 0 < (sum(squares) / len(squares)) ** 0.5 < 0.15
