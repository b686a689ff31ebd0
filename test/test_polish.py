"""Glossaries, checks, alignments, --mbr and chat models as translators, on random weights."""

import json
import random
import re
from collections import Counter
from pathlib import Path

import pytest
from conftest import run, run_jsonl
from sample_text import GPT2, MARIAN, T5, WORDS, as_text, sentences

SHORT = ["--max-tokens", 10]
MODELS = {"t5": ["-m", T5, "--from", "en", "--to", "de"], "marian": ["-m", MARIAN]}
TRANSLATE = ["translate", *MODELS["marian"], *SHORT]
TERMS = {"house": "Hütte", "red house": "Rothaus", "Apple": "Firma"}


def glossary(tmp_path: Path, text: str | None = None) -> Path:
    (tmp_path / "terms").write_text(text or as_text(f"{a}\t{b}" for a, b in TERMS.items()))
    return tmp_path / "terms"


@pytest.mark.device
@pytest.mark.parametrize("model", MODELS)
def test_every_term_appears_whatever_the_model_writes(model: str, tmp_path: Path) -> None:
    rng, others = random.Random(model), [w for w in WORDS if w.lower() not in ("house", "red")]
    cases = [rng.sample(sorted(TERMS), rng.randint(1, 3)) for _ in range(40)]
    lines = [
        " ".join(f"{rng.choice(others)} {term}" for term in case) + " {name}" for case in cases
    ]
    words = ["translate", *MODELS[model], *SHORT, "--glossary", glossary(tmp_path)]
    for case, record in zip(cases, run_jsonl(*words, stdin=as_text(lines)), strict=True):
        assert {term for term, word in TERMS.items() if word in record["text"]} == set(case)
        assert record["text"].count("{name}") == 1
        for term in case:
            assert re.search(rf"\b{TERMS[term]}[^\W\d_]{{0,3}}\b", record["text"])


def test_terms_are_whole_words_outside_spans(tmp_path: Path) -> None:
    text = "the warehouse is an apple `house`"
    assert (
        run(*TRANSLATE, "--glossary", glossary(tmp_path), text).stdout
        == run(*TRANSLATE, text).stdout
    )
    assert "Hütte" in run(*TRANSLATE, "--glossary", glossary(tmp_path), "the HOUSE is").stdout


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffhouse\tHu\u0308tte\r\n\r\n",
        "Our terms\n\nEnglish;German\nhouse;Hütte;a note\n",
        'source,target\n"house", Hütte',
        "cellar\tKeller\rhouse\tHütte\r",
        'house,Hütte,"Not a building:\r\nsource, code"\r\n',
        "house;Hütte;small, old, red, of wood\n",
        "Source language,Target language,Source term,Target term\nen,de,house,Hütte\n",
        "cellar,Keller\nsource,\n,Quelle\nhouse,Hütte\n",
        "Cellar,Keller\nHouse,Hütte\nSource,Source\n",
        "Target (de),Source (en)\nHütte,house\n",
        "Term ID,English term,Comment,German term\n7,house,old,Hütte\n",
    ],
)
def test_a_glossary_as_people_save_it(text: str, tmp_path: Path) -> None:
    clean = run(*TRANSLATE, "--glossary", glossary(tmp_path), "the English source house").stdout
    assert (
        run(*TRANSLATE, "--glossary", glossary(tmp_path, text), "the English source house").stdout
        == clean
    )


@pytest.mark.parametrize(
    ("text", "source", "word"),
    [
        ("Term [en],Description [en],Term [de]\nhouse,a building,Hütte\n", "the house", "Hütte"),
        ("French (FR),German (DE),English (US)\nmaison,Hütte,house\n", "the house", "Hütte"),
        ("English term,French term,German term\nhouse,maison,Hütte\n", "the house", "Hütte"),
        ("Source (en),Target (French),Target (German)\nhouse,maison,Hütte\n", "a house", "Hütte"),
        ("target_de,source_en\nHütte,house\n", "the house", "Hütte"),
        ("en,fr,de\nroof,toit,\nhouse,,Hütte\nwall,mur,\n", "the house", "Hütte"),
        ("Cellar,Keller\nRed House,Hütte\n", "the red house", "Hütte"),
        ("house,maison,en,fr\nhouse,Hütte,en,de\n", "the house", "Hütte"),
        ("Deutsch;Englisch\nHütte;house\n", "the house", "Hütte"),
        ("Englisch;deutsch;Notiz\nhouse;Hütte;alt\n", "the house", "Hütte"),
        ("Français,Deutsch,English\nmaison,Hütte,house\n", "the house", "Hütte"),
        ("German\tDeutsch\nhouse\tHütte\n", "it is German", "Deutsch"),
        ("Español\tEspañol\nhouse\tHütte\n", "the house", "Hütte"),
        ("Number,Note,en,de\n1,,house,Hütte\n", "the house", "Hütte"),
        ('"5"" house","Hütte"\n', 'the 5" house', "Hütte"),
        ('"red" house\tHütte\n', 'the "red" house', "Hütte"),
        ("is\tsv\nhouse\tHütte\n", "it is", "sv"),
    ],
)
def test_the_cells_for_the_languages_are_read(
    text: str, source: str, word: str, tmp_path: Path
) -> None:
    words = ["translate", *MODELS["t5"], *SHORT, "--glossary", glossary(tmp_path, text)]
    assert word.lower() in run(*words, source).stdout.lower()


@pytest.mark.parametrize(
    ("header", "lacks"),
    [
        ("en,fr", "de"),
        ("English,French", "de"),
        ("English,Français", "de"),
        ("English,русский", "de"),
        ("French,Deutsch", "en"),
        ("Deutsch,français", "en"),
    ],
)
def test_a_glossary_for_another_language_is_refused(header, lacks, tmp_path) -> None:
    terms = glossary(tmp_path, f"{header}\nhouse,maison\n")
    failed = run("translate", *MODELS["t5"], "--glossary", terms, "a", status=1)
    assert f"line 1: the header has no column for '{lacks}'" in failed.stderr


@pytest.mark.parametrize("text", ["a\tb\nhouse\n", "house\tHaus\nhouse\tHütte\n", "a,b\rhouse"])
def test_a_bad_glossary_names_its_line(text: str, tmp_path: Path) -> None:
    assert "line 2" in run(*TRANSLATE, "--glossary", glossary(tmp_path, text), "a", status=1).stderr


def test_another_glossary_is_another_job(tmp_path: Path) -> None:
    (tmp_path / "in").write_text("the house\n")
    words = [*TRANSLATE, "-i", tmp_path / "in", "-o", tmp_path / "out", "--resume", "--glossary"]
    run(*words, glossary(tmp_path))
    assert "glossary" in run(*words, glossary(tmp_path, "house\tBau"), status=1).stderr


def test_a_lost_number_is_put_back_or_reported() -> None:
    lines = [f"{line} 4,711.25" for line in sentences(30)]
    done = run("translate", *MODELS["marian"], "--format", "jsonl", stdin=as_text(lines))
    records = list(map(json.loads, done.stdout.splitlines()))
    whole = [record for record in records if record["finish"] == "eos"]
    assert whole
    assert all("4,711.25" in record["text"] or record["warnings"] for record in whole)
    assert f" {sum('warnings' in record for record in records)} with warnings" in done.stderr
    assert not any("warnings" in r for r in run_jsonl(*TRANSLATE, "--raw", stdin=as_text(lines)))


def chrf(candidate: str, reference: str) -> float:
    def grams(text: str, n: int) -> Counter[str]:
        text = "".join(text.split())
        return Counter(text[i : i + n] for i in range(len(text) - n + 1))

    pairs = [
        (a, b) for n in range(1, 7) if (a := grams(candidate, n)) and (b := grams(reference, n))
    ]
    precision = sum((a & b).total() / a.total() for a, b in pairs)
    recall = sum((a & b).total() / b.total() for a, b in pairs)
    return 5 * precision * recall / (4 * precision + recall) / len(pairs) if precision else 0


@pytest.mark.parametrize("search", [["--beam", 6], ["--sample", "--seed", 3]])
def test_mbr_takes_the_candidate_most_like_the_others(search: list[object]) -> None:
    words, lines = [*TRANSLATE, "--raw", *search], as_text(sentences(20))
    listed = run_jsonl(*words, "--n-best", 6, stdin=lines)
    chosen = run_jsonl(*words, "--mbr", 6, stdin=lines)
    for record, best in zip(listed, chosen, strict=True):
        texts = [hypothesis["text"] for hypothesis in record["hypotheses"]]
        scores = {text: sum(chrf(text, other) for other in texts) for text in texts}
        assert scores[best["text"]] == pytest.approx(max(scores.values()))
    assert [r["text"] for r in chosen] != [r["text"] for r in listed]


@pytest.mark.device
def test_alignments_count_words_through_the_sentences() -> None:
    first, second = "The house is red.", "The car is fast and old."
    a, b, both = run_jsonl(*TRANSLATE, "--align", first, second, f"{first} {second}")
    words = len(a["text"].split())
    assert [target for _, target in a["alignment"]] == list(range(words))
    assert both["alignment"] == a["alignment"] + [[s + 4, t + words] for s, t in b["alignment"]]


def test_a_record_may_bring_its_target(tmp_path: Path) -> None:
    (tmp_path / "target").write_text("the car\n")
    record = json.dumps({"text": "the house", "target": "the car"})
    found = run_jsonl("score", "-m", MARIAN, "--input-format", "jsonl", stdin=record)
    assert found == run_jsonl("score", "-m", MARIAN, "--target", tmp_path / "target", "the house")


PLAIN = "{{ messages[0].content }}="
CODES = (
    "{% set p = messages[0].content[0] %}"
    "{{ p.source_lang_code }}>{{ p.target_lang_code }}:{{ p.text }}"
)


@pytest.mark.parametrize(
    ("template", "to", "prompt"),
    [
        (
            PLAIN,
            "de",
            "Translate this English text into German. Reply with the translation alone.\n\nhi=",
        ),
        (
            PLAIN + "{# <|extra_0|> #}",
            "de",
            "Translate the following segment into German, without additional explanation.\n\nhi=",
        ),
        (PLAIN + "{# <|extra_0|> #}", "zh", "把下面的文本翻译成中文，不要额外解释。\n\nhi="),
        (CODES, "de", "en>de:hi"),
    ],
)
def test_a_chat_model_is_asked_through_its_template(
    template: str, to: str, prompt: str, tmp_path: Path
) -> None:
    (tmp_path / "t.jinja").write_text(template)
    words = ["-m", GPT2, "--raw", "--max-tokens", 4]
    [asked] = run_jsonl(
        "translate", *words, "--template", tmp_path / "t.jinja", "--from", "en", "--to", to, "hi"
    )
    assert asked == run_jsonl("generate", *words, prompt)[0]


def test_a_chat_model_keeps_spans_and_terms(tmp_path: Path) -> None:
    (tmp_path / "t.jinja").write_text("{{ messages[0].content[-20:] }}=")
    words = ["-m", GPT2, *SHORT, "--template", tmp_path / "t.jinja", "--to", "de"]
    text = run("translate", *words, "--glossary", glossary(tmp_path), "the house {name}").stdout
    assert re.findall("Hütte|{name}", text) in (["Hütte", "{name}"], ["{name}", "Hütte"])


def test_a_header_chooses_the_columns(tmp_path: Path) -> None:
    terms = glossary(tmp_path, "id,de,English\n1,Hütte,user's red house\n")
    words = ["translate", *MODELS["t5"], *SHORT, "--glossary", terms]
    assert "Hütte" in run(*words, "the user\u2019s red\u00a0house").stdout
