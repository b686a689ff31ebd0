"""What real models make of real text under the default settings. The rules give the values."""

import re
from pathlib import Path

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


def test_numbers_keep_their_digits() -> None:
    found = translate("The total is 1,250,000.75 dollars.")
    assert "".join(filter(str.isdigit, found)) == "125000075"


def test_capitals_are_translated() -> None:
    found = translate("PLEASE CLOSE THE DOOR WHEN YOU LEAVE")
    assert "TÜR" in found
    assert found.isupper()


def test_a_target_prefix_loses_no_sentence() -> None:
    text = "Thank you for your order. It will ship on Monday. Call us if you have questions."
    assert "Fragen" in run("translate", *T5, "--target-prefix", "Danke", text).stdout


def test_markup_follows_its_words() -> None:
    page = "<p>Yesterday I <b>bought</b> a <i>red car</i> in <u>Paris</u>.</p>"
    found = run("translate", *T5, "--input-format", "html", stdin=page).stdout
    assert re.search("<b>(ge)?kauft?e?</b>", found)
    assert "<i>rotes Auto</i>" in found
    assert "<u>Paris</u>" in found


def test_a_term_stands_where_its_word_did(tmp_path: Path) -> None:
    (tmp_path / "terms").write_text("server\tRechner\n")
    found = run(
        "translate", *T5, "--glossary", tmp_path / "terms", "Restart the server now."
    ).stdout
    assert "den Rechner" in found
    assert "Server" not in found


def test_a_term_is_no_part_of_a_compound(tmp_path: Path) -> None:
    (tmp_path / "terms").write_text("literature\tLiteratur\n")
    words = ["translate", *T5, "English literature courses are hard."]
    assert re.search(r"Literatur\w{4}", run(*words).stdout)
    found = run(*words, "--glossary", tmp_path / "terms").stdout
    assert re.search(r"\bLiteratur\w{0,3}\b", found)


def test_a_term_keeps_its_ending(tmp_path: Path) -> None:
    (tmp_path / "terms").write_text("book\tBuch\nstudents\tSchüler\n")
    texts = ["The title of the book is long.", "He got letters from students and teachers."]
    found = run("translate", *T5, "--glossary", tmp_path / "terms", *texts).stdout
    assert "des Buches" in found
    assert "von Schülern" in found


def test_a_copy_in_small_letters_is_still_a_copy() -> None:
    text = "Lorem Ipsum dolor sit amet, Consectetur adipiscing elit."
    assert run("translate", *T5, "--raw", text.capitalize()).stdout == text.capitalize() + "\n"
    [record] = run_jsonl("translate", *T5, text)
    assert record["text"] == text
    assert record["warnings"] == ["the translation is a copy of the source"]


def test_a_sentence_stays_in_its_own_cues() -> None:
    words = ["I went to the market with my", "old", "friend. Then we", "went home."]
    cues = [f"{i}\n00:00:0{i},000 --> 00:00:0{i},900\n{w}\n" for i, w in enumerate(words, 1)]
    found = run("translate", *T5, "--input-format", "srt", stdin="\n".join(cues)).stdout
    assert ["." in cue for cue in found.split("\n\n")[:3]] == [False, False, True]
