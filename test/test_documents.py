"""Documents through the command line. The model has random weights, so it writes nonsense, and all
that is not prose must survive that."""

import csv
import json
import re
import shutil
import subprocess
import zipfile
from pathlib import Path

import pytest
from conftest import FIXTURES, command, run, run_jsonl
from sample_text import BERT, GPT2, MARIAN, T5

SAMPLES = FIXTURES / "documents"
TRANSLATE = ["translate", "-m", MARIAN, "--max-tokens", 8]
KEPT = {
    "md": [
        "---\ntitle: Guide\n---\n# ",
        "`pip install tool`",
        "](https://example.com/a_b)",
        "\n   - ",
        "\n   > ",
        "\n--- | ---\n",
        "](dog.png)",
        '```sh\necho "Leave this alone"\n```\n',
    ],
    "html": [
        'if (a < b) alert("Leave this alone");',
        'href="/cars?a=1&amp;b=2"',
        "Leave this alone too.",
        "</b>",
    ],
    "srt": [
        "1\n00:00:01,000 --> 00:00:03,000\n",
        "\n\n2\n00:00:03,100 --> 00:00:05,500\n",
        "- <i>",
    ],
    "vtt": ["NOTE Leave this alone\n\nintro\n00:01.000 --> 00:03.000 align:start\n<v Anna>"],
    "po": ['msgstr "Leave this alone"', '#, fuzzy, c-format\nmsgid "Cannot open the file %s.\\n"'],
    "xliff": ["<target>Leave this alone</target>", 'state="needs-review-translation"'],
    "json": ["{name}", "{n, plural, one {", "} other {", '"limit": 20'],
}
GONE = {
    "md": "Getting started",
    "html": "A small dog",
    "srt": "the door",
    "vtt": "The train",
    "po": 'msgstr[0] ""',
    "xliff": '"needs-review-translation">Click',
    "json": "Good morning",
}


def translate(source: Path, output: Path, *options: object) -> str:
    run(*TRANSLATE, "-i", source, "-o", output, *options)
    return output.read_bytes().decode()


@pytest.mark.device
@pytest.mark.parametrize("kind", KEPT)
def test_only_prose_changes(kind: str, tmp_path: Path) -> None:
    text = translate(SAMPLES / f"sample.{kind}", tmp_path / f"out.{kind}")
    assert [text.count(piece) for piece in KEPT[kind]] == [1] * len(KEPT[kind])
    assert GONE[kind] not in text


@pytest.mark.parametrize("kind", KEPT)
def test_a_file_from_windows_gets_the_same_translation(kind: str, tmp_path: Path) -> None:
    source = SAMPLES / f"sample.{kind}"
    windows = tmp_path / f"IN.{kind.upper()}"
    windows.write_bytes(b"\xef\xbb\xbf" + source.read_bytes().rstrip().replace(b"\n", b"\r\n"))
    plain = translate(source, tmp_path / f"a.{kind}")
    assert translate(windows, tmp_path / f"b.{kind}") == "\ufeff" + plain.rstrip().replace(
        "\n", "\r\n"
    )


@pytest.mark.parametrize("picture_bytes", [0, 200_000])
def test_a_word_file_keeps_its_other_parts(picture_bytes: int, tmp_path: Path) -> None:
    """Most of a file with a picture stays as it is, which takes libzip another way."""
    source = tmp_path / "in.docx"
    with zipfile.ZipFile(SAMPLES / "sample.docx") as old, zipfile.ZipFile(source, "w") as new:
        new.writestr("word/media/picture.png", bytes(picture_bytes))
        for name in old.namelist():
            new.writestr(name, old.read(name))
    run(*TRANSLATE, "-i", source, "-o", tmp_path / "out.docx")
    with (
        zipfile.ZipFile(source) as old,
        zipfile.ZipFile(tmp_path / "out.docx") as new,
    ):
        assert new.namelist() == old.namelist()
        changed = {name for name in old.namelist() if old.read(name) != new.read(name)}
        assert changed == {"word/document.xml", "word/header1.xml"}
        assert b"<w:b/>" in new.read("word/document.xml")


@pytest.mark.parametrize(("separator", "title"), [(",", ""), (";", "Prices;;\n\n"), ("\t", "")])
def test_only_the_named_column_changes(separator: str, title: str, tmp_path: Path) -> None:
    rows = list(csv.reader((SAMPLES / "sample.csv").read_text().splitlines()))
    source = tmp_path / "in.csv"
    with source.open("w") as file:
        file.write(title)
        csv.writer(file, delimiter=separator).writerows(rows)
    text = translate(source, tmp_path / "out.csv", "--column", "DESCRIPTION")
    for row in rows[1:]:
        row[1] = run(*TRANSLATE, row[1]).stdout.removesuffix("\n")
    assert list(csv.reader(text.removeprefix(title).splitlines(), delimiter=separator)) == rows
    assert "--column" in run(*TRANSLATE, "-i", source, status=2).stderr


@pytest.mark.parametrize(
    ("first", "is_header"), [("hello,Good morning", False), ("Key,Greeting", True)]
)
def test_short_rows_are_no_header(first: str, is_header: bool, tmp_path: Path) -> None:
    (tmp_path / "in.csv").write_text(f"{first}\nbye,Good night\n")
    text = translate(tmp_path / "in.csv", tmp_path / "out.csv", "--column", 2)
    assert text.startswith(first) == is_header


def test_an_array_without_records_is_a_catalogue(tmp_path: Path) -> None:
    (tmp_path / "in.json").write_text('[{"question": "the house"}]')
    wanted = run(*TRANSLATE, "the house").stdout.removesuffix("\n")
    text = translate(tmp_path / "in.json", tmp_path / "out.json")
    assert json.loads(text) == [{"question": wanted}]


def test_other_commands_take_a_column_row_by_row() -> None:
    found = run("embed", "-m", BERT, "-i", SAMPLES / "sample.csv", "--column", 2).stdout
    lines = "The house is red, and it is big.\n\nThe car is fast.\n"
    assert found.endswith(run("embed", "-m", BERT, stdin=lines).stdout)


def test_a_whole_file_is_one_input() -> None:
    words, text = ["generate", "-m", GPT2, "--max-tokens", 5], "the house\nis red"
    assert run(*words, "--input-format", "whole", stdin=text).stdout == run(*words, text).stdout


def test_wrapped_lines_are_one_sentence() -> None:
    found = run(*TRANSLATE, "--input-format", "paragraphs", stdin="the house\nis red\n\nthe car\n")
    wanted = run(*TRANSLATE, "the house is red", "the car").stdout.splitlines()
    assert ["".join(p.split()) for p in found.stdout.split("\n\n")] == [
        "".join(w.split()) for w in wanted
    ]


def test_an_array_is_records_and_lines_of_them_are_named(tmp_path: Path) -> None:
    records, source = (
        [{"id": 7, "text": "the house"}, {"id": 8, "text": "the car"}],
        tmp_path / "in.json",
    )
    source.write_text(json.dumps(records, indent=2))
    found = run_jsonl(*TRANSLATE, "-i", source)
    source.write_text("\n".join(map(json.dumps, records)))
    assert found == run_jsonl(*TRANSLATE, "-i", source, "--input-format", "jsonl")
    assert "--input-format jsonl" in run(*TRANSLATE, "-i", source, status=2).stderr


@pytest.mark.parametrize(
    ("name", "content", "line"),
    [
        ("a.srt", b"1\n00:00:01,000 --> 00:00:02,000\nHi\n\n2\nnot a time\nthere\n", 6),
        ("a.po", b'msgid "a"\nmsgstr ""\n\nmsgid "b\n', 4),
        ("a.json", b'{\n"a": "b",\n}', 3),
        ("a.xliff", b'<xliff version="1.2">\n<file>\n</xliff>', 3),
        ("a.xliff", b'<!DOCTYPE x [\n<!ENTITY e SYSTEM "other.txt">]>\n<xliff>&e;</xliff>', "[12]"),
        ("a.html", b'<meta charset="euc-jp">\n<p>caf\xe9</p>', 2),
        ("a.html", b'<p>caf\xe9</p>\n<meta charset="no-such">', 2),
        ("a.md", b"Fine\n\ncaf\xe9\n", 3),
    ],
)
def test_a_malformed_file_names_its_line(
    name: str, content: bytes, line: object, tmp_path: Path
) -> None:
    source, output = tmp_path / name, tmp_path / f"old-{name}"
    source.write_bytes(content)
    output.write_text("earlier work")
    assert re.search(
        f"{name}: line {line}:", run(*TRANSLATE, "-i", source, "-o", output, status=1).stderr
    )
    assert output.read_text() == "earlier work"
    assert len(list(tmp_path.iterdir())) == 2


def test_a_zip_may_not_expand_without_limit(tmp_path: Path) -> None:
    with (
        zipfile.ZipFile(SAMPLES / "sample.docx") as old,
        zipfile.ZipFile(tmp_path / "a.docx", "w", zipfile.ZIP_DEFLATED) as new,
    ):
        for name in old.namelist():
            new.writestr(name, old.read(name) + b" " * (129 << 20) * (name == "word/document.xml"))
    assert "128 MiB" in run(*TRANSLATE, "-i", tmp_path / "a.docx", status=1).stderr


def test_nothing_with_content_is_lost(tmp_path: Path) -> None:
    source = Path(shutil.copy(SAMPLES / "sample.md", tmp_path))
    (tmp_path / "empty.md").touch()
    run(*TRANSLATE, "-i", source, "-o", source, status=2)
    run(*TRANSLATE, "-i", tmp_path, "-o", tmp_path, status=2)
    run(*TRANSLATE, "-i", tmp_path / "empty.md", "-o", source, status=1)
    assert source.read_bytes() == (SAMPLES / "sample.md").read_bytes()


@pytest.mark.parametrize("devices", ["cpu", "cpu,cpu"])
def test_a_tree_goes_on_past_a_bad_file(devices: str, tmp_path: Path) -> None:
    tree = tmp_path / "site"
    shutil.copytree(SAMPLES, tree / "deep/er")
    for name, text in {"bad.srt": "no cue\n", "logo.png": "pixels", ".hidden.md": "Secret"}.items():
        (tree / name).write_text(text)
    for _ in range(2):  # the second run finds its output inside its input
        done = run(*TRANSLATE, "--device", devices, "-i", tree, "-o", tree / "de", status=3)
    assert "bad.srt: line " in done.stderr
    assert sorted(path.name for path in (tree / "de").iterdir()) == ["deep", "logo.png"]
    for name in ("sample.md", "sample.html", "sample.po"):
        assert (tree / "de/deep/er" / name).read_text() == translate(
            SAMPLES / name, tmp_path / name, "--device", "cpu"
        )
    assert (tree / "de/deep/er/sample.json").read_text() == (SAMPLES / "sample.json").read_text()


ROLLING = (
    "WEBVTT\nKind: captions\nLanguage: en\n\n"
    "00:00.000 --> 00:02.000\n \nwe<00:00:01.000><c> bake</c>\n\n"
    "00:02.000 --> 00:02.010\nwe bake\n \n\n"
    "00:02.010 --> 00:04.000\nwe bake\nsome<00:00:03.000><c> bread</c>\n\n"
    "00:04.000 --> 00:04.010\nsome bread\n \n"
)


def test_captions_name_their_new_language() -> None:
    words = ["translate", "-m", T5, "--from", "en", "--to", "de", "--max-tokens", 4]
    captions = run(*words, "--input-format", "vtt", stdin=ROLLING).stdout
    assert captions.startswith("WEBVTT\nKind: captions\nLanguage: de\n\n")


ANIMALS = ["Dog", "Cat", "Cow", "Pig"]


def texts_of(kind: str, content: str) -> list[str]:
    """What the model is given, as `tokenize` reads it."""
    ids = run("tokenize", "-m", GPT2, "--input-format", kind, stdin=content).stdout
    return run("tokenize", "-m", GPT2, "--decode", stdin=ids).stdout.splitlines()


@pytest.mark.parametrize(
    ("kind", "content", "texts"),
    [
        ("md", "!!! note\n\n    A body.\n\n        code\n", ["A body."]),
        ("md", "[^1]: A note.\n\n    More of it.\n", ["A note.", "More of it."]),
        ("md", "> [!tip] A title\n> A body.\n", ["A title", "A body."]),
        ("md", "Term\n:   Its meaning.\n", ["Term", "Its meaning."]),
        (
            "md",
            "One.\n{% highlight c %}\nint a;\n{% endhighlight %}\n\\[\na\n\\]\nTwo.",
            ["One.", "Two."],
        ),
        ("md", "```\n!!! note\n```\n\n    code\n\nOne.", ["One."]),
        ("md", "import A from '@site/a';\nimport {\n  B,\n} from 'b';\n\nOne.", ["One."]),
        ("md", "One.\n\nexport const a = 'the house';\n\nimport taxes", ["One.", "import taxes"]),
        ("md", "We\nimport it from 'there'.", ["We import it from 'there'."]),
        ("md", "One.\n{{< highlight go >}}\nreturn a\n{{< /highlight >}}\nTwo.", ["One.", "Two."]),
        ("md", "\\begin{a}\n\\begin{b}\nx\n\\end{b}\ny\n\\end{a}\nOne.", ["One."]),
        ("md", '--8<-- "the house.md"\n\nOne.\n\n--8<--\na.md\n--8<--\n', ["One."]),
        ("md", "*[EU]: A union\n*[UN]: Nations", ["A union", "Nations"]),
        ("md", "$$\n\\begin{a}\nx\n\\end{a}\ny\n$$\nOne.", ["One."]),
        ("md", "See [@smith, p. 3; @jones] here.", ["See {x1} here."]),
        ("html", "---\nlayout: default\n---\n<p>One.</p>", ["One."]),
        ("html", "<% if a <b then %>Dear <%= user.name %>,<% end %>", ["Dear {x1},"]),
        ("html", '<a><i class="material-icons">home</i></a><p>One.', ["One."]),
        ("json", '{"a": "On %date% by %user.name%."}', ["On {x1} by {x2}."]),
        ("json", '{"a": "It has %#@files@ of %dpx%s now."}', ["It has {x1} of {x2}px{x3} now."]),
        ("json", '{"a": "Note:the :field is \':other\'."}', ["Note:the {x1} is '{x2}'."]),
        ("json", '{"a": "See @:menu.home or @.lower:help."}', ["See {x1} or {x2}."]),
        ("json", '{"a": "See :py:class:`a b` now."}', ["See {x1} now."]),
        (
            "srt",
            "1\n0:01,0 --> 0:02,0\n[a door]\nWho is\nit?\nMAN 2: I am\n\n"
            "2\n0:02,0 --> 0:03,0\nMARY: Come\nAT 10:30.\n",
            ["[a door]", "Who is it?", "MAN 2: I am", "MARY: Come AT 10:30."],
        ),
        (
            "srt",
            "1\n0:01,0 --> 0:02,0\nJohn: I think\nÉva van Dyke: which\n\n"
            "2\n0:02,0 --> 0:03,0\nOne of these: this\n",
            ["John: I think", "Éva van Dyke: which One of these: this"],
        ),
        ("vtt", ROLLING, ["we bake", "we bake", "we bake", "some bread", "some bread"]),
        ("html", "On the 1<sup>st</sup> or n<sup>th</sup> day.", ["On the 1st or n{x1} day."]),
        ("md", "One\ntwo:\n| Dog | Cat |\n|-|-|\n| Cow | Pig |", ["One two:", *ANIMALS]),
        ("md", "{:.wide}\r\n|Dog|Cat|\r\n|:-|-:|\r\n|Cow|Pig|", ANIMALS),
        ("md", "> One:\n> | Dog | Cat |\n> |-|-|\n> | Cow | Pig |", ["One:", *ANIMALS]),
        ("md", "1. One:\n   | Dog | Cat |\n   |-|-|\n   | Cow | Pig |", ["One:", *ANIMALS]),
        ("md", "One:\nDog | Cat\n-- | --\n| - | - |\nCow | Pig", ["One:", *ANIMALS]),
        ("md", "```\na\n| b |\n|-|\n```\n\n    a\n    | b |\n    |-|\n\nOne.", ["One."]),
        ("md", "|Dog|\n|-|\n# Cat\n|Cow|\n|-|\n|Pig|", ANIMALS),
        ("md", "|Dog|\n|---|\n```\nkept\n```\nCat", ANIMALS[:2]),
        ("md", "Mix H~2~SO~4~, Na^+^ and ~old~ oil.", ["Mix {x1}, {x2} and old oil."]),
        ("md", "It is ==very good==, if a == b or c==d.", ["It is very good, if a == b or c==d."]),
        ("json", '{"a": "Click **Save** or **(Stop)**."}', ["Click Save or (Stop)."]),
        ("json", '{"a": "Give **one or **two as 2**3."}', ["Give **one or **two as 2**3."]),
        ("po", '#, c-format\nmsgid "It has % d of them"\nmsgstr ""', ["It has {x1} of them"]),
        ("po", 'msgid "It is 5% dearer"\nmsgstr ""', ["It is 5% dearer"]),
        ("md", "On the 2<sup>nd</sup> day.", ["On the 2nd day."]),
        ("md", 'See [it](a){:target="_blank"} or [b](c){ .d } now.', ["See it or b now."]),
        ("md", "![A dog](a){ width=50% }\n\n# One { #two }", ["A dog", "One"]),
        ("html", "<p>A gov&shy;ern\u00adment \\(a + house\\) is.", ["A government {x1} is."]),
        ("md", "One <!-- not -- this --> two <!--> three.", ["One", "two", "three."]),
        (
            "html",
            '<p>See <svg><style>a{}</style><g><text>A <tspan>red</tspan> dot<tspan x="0">Below'
            '</tspan></text></g><text translate="no">Kept</text></svg> here.',
            ["A red dot", "Below", "See {x1} here."],
        ),
        (
            "html",
            '<ul translate="no"><li>Kept<li translate="yes">One <b translate="no">kept '
            '<i translate="yes">two</i></b> three<li>Kept<pre><b translate="yes">kept</b></pre>'
            '<img translate="yes" alt="Four"></ul>Five',
            ["two", "One {x1} three", "Four", "Five"],
        ),
        (
            "md",
            'One <span translate="no">kept <b translate="yes">two</b> kept</span> three.',
            ["two", "One {x1} three."],
        ),
        (
            "xliff",
            '<xliff version="1.2"><file><body><trans-unit id="a"><source>One.</source><seg-source>'
            '<mrk mtype="seg" mid="1">One.</mrk></seg-source><target><mrk mtype="seg" mid="1"/>'
            "</target></trans-unit></body></file></xliff>",
            ["One."],
        ),
    ],
)
def test_what_is_prose(kind: str, content: str, texts: list[str]) -> None:
    assert texts_of(kind, content) == texts


def test_a_bracket_in_a_badge_s_address_harms_nothing_after_it() -> None:
    texts = texts_of("md", "[![A](a[b)](c) [![B](d)](e)\n\nOne **two** `three`.\n")
    assert texts[-1] == "One two {x1}."


def test_what_is_prose_in_word(tmp_path: Path) -> None:
    def field(result: str, *instructions: str) -> str:
        begin, separate, end = (
            f'<r><fldChar fldCharType="{kind}"/></r>' for kind in ("begin", "separate", "end")
        )
        told = "".join(f"<r><instrText>{part}</instrText></r>" for part in instructions)
        return f"{begin}{told}{separate}<r><t>{result}</t></r>{end}"

    paragraphs = [
        field("One", " HYPER", 'LINK "a"'),
        field("Kept", " REF _", "TOC1"),
        '<fldSimple instr=" HYPERLINK a"><r><t>Two</t></r></fldSimple>',
        '<fldSimple instr=" TITLE"><r><t>Kept</t></r></fldSimple>',
        '<pPr><pStyle val="HTMLPreformatted"/></pPr><r><t>Kept</t></r>',
        '<r><t>May 3</t></r><r><rPr><vertAlign val="superscript"/></rPr><t>rd</t></r>',
    ]
    body = "".join(f"<p>{paragraph}</p>" for paragraph in paragraphs)
    with zipfile.ZipFile(tmp_path / "a.docx", "w") as file:
        file.writestr("word/document.xml", f"<document><body>{body}</body></document>")
    found = run("tokenize", "-m", GPT2, "--input-format", "docx", "-i", tmp_path / "a.docx")
    assert found.stdout == run("tokenize", "-m", GPT2, "One", "Two", "May 3rd").stdout


@pytest.mark.parametrize(
    ("declaration", "codec", "word"),
    [
        ('<meta http-equiv="Content-Type" content="text/html; charset=NAME">', "koi8-r", "дом"),
        ("<meta charset = 'NAME'>", "iso-8859-1", "“café”"),
        ('<?xml version="1.0" encoding="NAME"?>', "shift_jis", "表示"),
        ("<meta charset=NAME>", "iso-2022-jp", "表示"),
    ],
)
def test_a_page_is_read_as_it_declares(
    declaration: str, codec: str, word: str, tmp_path: Path
) -> None:
    page = f"{declaration}<p>The {word} house</p><pre>{word}</pre>"
    written = page.replace("NAME", codec).encode(codec.replace("iso-8859-1", "cp1252"))
    (tmp_path / "old.html").write_bytes(written)
    (tmp_path / "new.html").write_text(page.replace("NAME", "utf-8"))
    old, new = (translate(tmp_path / f"{n}.html", tmp_path / f"{n}.htm") for n in ("old", "new"))
    assert old == new
    assert f"<pre>{word}</pre>" in old


@pytest.mark.parametrize(("codec", "word"), [("ISO-8859-1", "Tür"), ("KOI8-R", "дверь")])
def test_a_catalogue_is_read_as_it_declares(codec: str, word: str, tmp_path: Path) -> None:
    header = 'msgid ""\nmsgstr ""\n"Content-Type: text/plain; charset=NAME\\n"\n'
    entries = f'{header}\nmsgid "door"\nmsgstr "{word}"\n\nmsgid "the house"\nmsgstr ""\n'
    (tmp_path / "old.pot").write_bytes(entries.replace("NAME", codec).encode(codec))
    (tmp_path / "new.pot").write_text(entries.replace("NAME", "UTF-8"))
    old, new = (translate(tmp_path / f"{n}.pot", tmp_path / f"{n}.po") for n in ("old", "new"))
    assert old == new
    assert f'msgstr "{word}"' in old


@pytest.mark.parametrize(
    ("headings", "link", "anchored"),
    [
        ("## Getting started", "[go](#getting-started)", [0]),
        ("## Getting *started* ##\n", '<a href="#getting-started">go</a>', [0]),
        ("> Getting `started`\n> ---\n", "[go][x]\n\n[x]: #getting-started", [0]),
        ("# Usage\n# Other\n# Usage\n", "[go](#usage-1)", [2]),
        ("# Über uns & Euch\r\n", "[go](#%C3%BCber-uns--euch)", [0]),
        ("# Usage\n# Other\n", "[go](https://example.com/#usage)", []),
        ("# Usage {#usage}\n", "[go](#usage)", []),
        ('<a name="usage"></a>\n\n# Usage\n', "[go](#usage)", []),
    ],
)
def test_links_still_reach_their_headings(headings, link, anchored, tmp_path: Path) -> None:
    (tmp_path / "in.md").write_bytes(f"{link}\n\n{headings}".encode())
    text = translate(tmp_path / "in.md", tmp_path / "out.md")
    name = re.findall(r"#([\w%-]+)", link)[0]
    lines = text.splitlines()[-len(headings.splitlines()) :]
    pattern = rf'.<a id="{name}"></a>( ##)?$'
    assert [i for i, line in enumerate(lines) if re.search(pattern, line)] == anchored
    assert text.count("<a id=") == len(anchored)
    assert f"#{name}" in text


def test_links_between_files_reach_their_headings(tmp_path: Path) -> None:
    tree = tmp_path / "site"
    (tree / "deep").mkdir(parents=True)
    (tree / "z.md").write_text("See [this](deep/guide.md#first-steps) and [that](guide/#help).\n")
    for name in ("deep/guide.md", "guide-old.md"):
        (tree / name).write_text("# First steps\n\n# Second steps\n\n# Help\n")
    run(*TRANSLATE, "-i", tree, "-o", tmp_path / "de")
    anchors = re.findall(r'<a id="(.*?)">', (tmp_path / "de/deep/guide.md").read_text())
    assert anchors == ["first-steps", "help"]
    assert "<a" not in (tmp_path / "de/guide-old.md").read_text()


def test_a_linked_folder_is_translated(tmp_path: Path) -> None:
    tree = tmp_path / "site"
    tree.mkdir()
    (tree / "guide").symlink_to(SAMPLES)
    (tree / "circle").symlink_to(tree)
    run(*TRANSLATE, "-i", tree, "-o", tmp_path / "de")
    assert [path.name for path in (tmp_path / "de").iterdir()] == ["guide"]
    wanted = translate(SAMPLES / "sample.md", tmp_path / "alone.md")
    assert (tmp_path / "de/guide/sample.md").read_text() == wanted


def test_standard_input_is_not_overwritten(tmp_path: Path) -> None:
    source = tmp_path / "notes.txt"
    source.write_text("the house\nis red\n")
    words = command("embed", "-m", BERT, "--input-format", "whole", "-o", source)
    with source.open() as file:
        assert subprocess.run(words, stdin=file, capture_output=True).returncode == 2
    assert source.read_text() == "the house\nis red\n"
