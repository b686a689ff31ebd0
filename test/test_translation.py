"""What a translation keeps, whatever the model writes. The models here have random weights."""

import json
import random
import re
import resource
import subprocess
from pathlib import Path

import pytest
from conftest import command, is_sanitized, run, run_jsonl
from sample_text import MARIAN, T5, WORDS, as_lines, as_text

SHORT = ["--max-tokens", 12]
MODELS = {"t5": ["-m", T5, "--from", "en", "--to", "de"], "marian": ["-m", MARIAN]}
# Each gets a number, so that no span is part of another.
FORMS = [
    "{{name{}}}",
    "{{{{user{}}}}}",
    "%(count{})d",
    "${{price{}}}",
    '<img src="{}.png"/>',
    "https://example.com/{}?a=b",
    "help{}@example.com",
    "C:\\Users\\me{}",
    "`code{}`",
    "shop{}.example.com",
    "report{}.docx",
    "D:\\My Documents\\file{}",
]
RARE = ["¥", "🎉", "東京", "Ж", "👩‍🔬", "₿"]


def translate(model: str, texts: list[str], *options: object) -> list[dict]:
    lines = as_text(json.dumps({"text": text}) for text in texts)
    words = ["translate", *MODELS[model], *SHORT, "--input-format", "jsonl", *options]
    return run_jsonl(*words, stdin=lines)


def random_case(rng: random.Random) -> tuple[str, list[str]]:
    spans = [rng.choice(FORMS).format(100 + i) for i in range(rng.randint(0, 4))]
    spans += rng.sample(RARE, rng.randint(0, 2))
    spans += ["<b>", "</b>"] * (rng.random() < 0.3)
    words = rng.choices(WORDS, k=rng.randint(0, 9)) + rng.choices([".", "\n"], k=rng.randint(0, 2))
    for span in spans:
        words.insert(rng.randint(0, len(words)), span)
    return " ".join(words), spans


@pytest.mark.device
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "search", [["--beam", 1], ["--beam", 3, "--n-best", 2], ["--sample", "--beam", 1]]
)
def test_every_span_comes_out_once(model: str, search: list[object]) -> None:
    rng = random.Random(f"{model} {search}")
    cases = [random_case(rng) for _ in range(150)]
    records = translate(model, [text for text, _ in cases], *search)
    for record, (text, spans) in zip(records, cases, strict=True):
        for hypothesis in record.get("hypotheses", [record]):
            counts = [hypothesis["text"].count(span) for span in spans]
            assert counts == [1] * len(spans), (text, hypothesis["text"])
            assert hypothesis["text"].count("\n") == text.count("\n")


@pytest.mark.parametrize("model", MODELS)
def test_each_sentence_is_translated_alone_and_the_layout_stays(model: str) -> None:
    parts = ["Anna reads a book.", "Berlin is wonderful.", "Anna walks to the garden."]
    alone = [record["text"] for record in translate(model, parts)]
    for form in ("{} {} {}", "  {}\n\n\t{}\t{}\n", "{}\r\n{}\r\n    {}"):
        assert translate(model, [form.format(*parts)])[0]["text"] == form.format(*alone)


def test_the_spelling_of_an_end_token_is_text() -> None:
    text = "the house <s>is</s> wonderful"
    assert re.search("<s>.*</s>", translate("t5", [text])[0]["text"])
    assert "</s>" not in translate("t5", [text], "--raw")[0]["text"]


def test_a_pattern_of_one_s_own_is_protected() -> None:
    assert "house" not in translate("marian", ["the house is"])[0]["text"]
    assert (
        translate("marian", ["the house is"], "--protect", "hou.e")[0]["text"].count("house") == 1
    )
    assert "--protect" in run("translate", "-m", MARIAN, "--protect", "(", "a", status=2).stderr


def test_columns_stay_columns() -> None:
    rows = ["the house\tAnna reads", "\train\t", "book\t\tgarden"]
    lines = as_lines(run("translate", "-m", MARIAN, *SHORT, stdin=as_text(rows)).stdout)
    assert [line.count("\t") for line in lines] == [row.count("\t") for row in rows]


def test_a_forced_end_is_counted_as_length() -> None:
    done = run("translate", "-m", MARIAN, "--min-tokens", 3, "--max-tokens", 3, "the house")
    assert "1 stopped by length" in done.stderr


@pytest.mark.skipif(is_sanitized(), reason="a sanitizer needs far more address space")
def test_a_huge_line_takes_memory_like_its_text(tmp_path: Path) -> None:
    source = tmp_path / "line.txt"
    source.write_text(
        "Anna reads a book in the garden and then she walks to Berlin. " * 30000 + "\n"
    )
    words = command("translate", "-m", MARIAN, "--beam", 1, "--max-tokens", 2, "-i", source)
    limit = 200 << 20
    done = subprocess.run(
        words,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (limit, limit)),
        capture_output=True,
        check=False,
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count(b"\n") == 1


@pytest.mark.parametrize("model", MODELS)
def test_syntax_of_an_icu_message_is_kept(model: str) -> None:
    text = "the {count, plural, =0 {house} one {# house} other {# house of {name}}} is"
    [record] = translate(model, [text])
    pieces = ["{count, plural, =0 {", "} one {#", "} other {#", "{name}}}"]
    assert re.search(".*".join(map(re.escape, pieces)), record["text"])


def test_stop_ends_the_whole_text() -> None:
    [first] = translate("marian", ["The house is fine."])
    stop = first["text"].split()[1]
    [alone, several] = translate(
        "marian", ["The house is fine.", "The house is fine. It is old.\n"], "--stop", stop
    )
    assert several["finish"] == "stop"
    assert several["text"] == alone["text"]


@pytest.mark.parametrize("name", ["French", "fr ", "français"])
def test_misspelt_language_is_not_replaced_by_the_option(name: str) -> None:
    record = json.dumps({"text": "the house", "to": name})
    done = run("translate", *MODELS["t5"], "--input-format", "jsonl", stdin=record, status=3)
    assert name.strip() in done.stderr
