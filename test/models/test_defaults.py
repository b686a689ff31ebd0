"""What real models make of real text under the default settings. The rules give the values."""

import pytest
from conftest import run, run_jsonl

T5 = ["-m", "google-t5/t5-small", "--from", "en", "--to", "de"]


def translate(text: str) -> str:
    return run("translate", *T5, text).stdout.removesuffix("\n")


def test_no_sentence_is_lost() -> None:
    parts = [
        "Thank you for your order.",
        "It will ship on Monday.",
        "Do not reply to this email.",
        "Call us if you have questions.",
    ]
    alone = [record["text"] for record in run_jsonl("translate", *T5, "--raw", *parts)]
    assert translate(" ".join(parts)) == " ".join(alone)


@pytest.mark.parametrize(
    ("text", "start"),
    [
        ("Open the window.", "Öffnen Sie das Fenster."),
        ("Austria is nice.", "Österreich"),
        ("Doctors help.", "Ärzte"),
        ("Oil is dear.", "Öl"),
    ],
)
def test_a_capital_that_the_vocabulary_lacks(text: str, start: str) -> None:
    assert translate(text).startswith(start)


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Hello {name}, you have {count} new messages.", ["{name}", "{count}", "Nachrichten"]),
        ("It costs ¥500 🎉 and Dvořák flew to 東京.", ["¥", "500", "🎉", "Dvořák", "東京"]),
        ("Save it in C:\\Users\\me if the count is < 10.", ["C:\\Users\\me", "< 10"]),
        ("Click <b>Save</b> to continue.", ["<b>Speichern</b>"]),
        ("The price is <s>10</s> 8 euros today.", ["<s>10</s>", "8 Euro"]),
        ("Dear team,\n\n\tThe server is down.", [",\n\n\tDer Server"]),
    ],
)
def test_what_must_be_kept(text: str, kept: list[str]) -> None:
    result = translate(text)
    assert [result.count(span) for span in kept] == [1] * len(kept), result
