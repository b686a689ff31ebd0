"""Files as people save them give the clean file's result, or a message that names the cause."""

import bz2
import gzip
import json
import lzma
import unicodedata
from pathlib import Path

import pytest
from conftest import run, run_jsonl
from sample_text import GPT2, MARIAN, as_lines, as_text, sentences, write_lines

# The byte-level tokenizer gives other ids for any other bytes, so nothing can hide behind it.
TOKENIZE = ("tokenize", "-m", GPT2)
LINES = ["Das Haus ist schön.", "", "Le café est près de la gare.", "한국 😀 x\u2028y", "End."]
TEXT = as_text(LINES)
RECORDS = as_text(json.dumps({"text": line}) if line else "" for line in LINES)
FORMS = {
    "plain.txt": TEXT.encode(),
    "packed.gz": gzip.compress(TEXT.encode()),
    "packed-without-saying": gzip.compress(TEXT.encode()),
    "members.gz": gzip.compress(TEXT.encode()[:7]) + gzip.compress(TEXT.encode()[7:]),
    "mark": TEXT.encode("utf-8-sig"),
    "marks-from-cat": as_text("\ufeff" + line for line in LINES).encode(),
    "utf-16le": ("\ufeff" + TEXT).encode("utf-16-le"),
    "utf-16be": ("\ufeff" + TEXT).encode("utf-16-be"),
    "utf-32": TEXT.encode("utf-32"),
    "notepad.gz": gzip.compress(TEXT.replace("\n", "\r\n").encode("utf-16")),
    "crlf": TEXT.replace("\n", "\r\n").encode(),
    "mixed-ends": TEXT.replace("\n", "\r\n", 2).encode(),
    "no-final-newline": TEXT[:-1].encode(),
    "trailing-spaces": TEXT.replace("\n", " \t\u00a0\n").encode(),
    "decomposed": unicodedata.normalize("NFD", TEXT).encode(),
    "records.jsonl": RECORDS.encode(),
    "records.jsonl.gz": gzip.compress(RECORDS.replace("\n", "\r\n").encode("utf-8-sig")),
}


def exact_ids(lines: list[str]) -> list[str]:
    """Arguments are taken exactly, so they pass through none of the code that reads files."""
    ids = iter(as_lines(run(*TOKENIZE, *filter(None, lines)).stdout))
    return [next(ids) if line else "" for line in lines]


@pytest.mark.parametrize("name", FORMS)
def test_form_gives_the_clean_result(name: str, tmp_path: Path) -> None:
    (tmp_path / name).write_bytes(FORMS[name])
    expected = as_text(exact_ids(LINES))
    assert run(*TOKENIZE, "-i", tmp_path / name).stdout == expected
    kind = "jsonl" if ".jsonl" in name else "text"
    assert run(*TOKENIZE, "--input-format", kind, stdin=FORMS[name]).stdout == expected


def test_characters_that_straddle_reads(tmp_path: Path) -> None:
    lines = [f"{'😀' * (i % 7)}é{i}" for i in range(20000)]
    (tmp_path / "in").write_bytes(gzip.compress(as_text(lines).encode("utf-16"), 0))
    ids = run(*TOKENIZE, "-i", tmp_path / "in").stdout
    assert run(*TOKENIZE, "--decode", stdin=ids).stdout == as_text(lines)


def test_raw_keeps_spaces_and_accents() -> None:
    line = "cafe\u0301  "
    assert as_lines(run(*TOKENIZE, "--raw", stdin=line + "\r\n").stdout) == exact_ids([line])
    assert as_lines(run(*TOKENIZE, stdin=line).stdout) == exact_ids(["café"])


@pytest.mark.parametrize(
    "content", [b"", b"\xef\xbb\xbf", b"\xff\xfe", gzip.compress(b"", mtime=0)]
)
def test_empty_file(content: bytes, tmp_path: Path) -> None:
    (tmp_path / "in").write_bytes(content)
    run("translate", "-m", MARIAN, "-i", tmp_path / "in", "-o", tmp_path / "out.gz")
    packed = (tmp_path / "out.gz").read_bytes()
    assert packed
    assert gzip.decompress(packed) == b""


def test_blank_lines_and_gzip_output(tmp_path: Path) -> None:
    lines = [line if i % 3 else " " * (i % 2) for i, line in enumerate(sentences(400))]
    source = write_lines(tmp_path / "in", lines)
    run("translate", "-m", MARIAN, "--max-tokens", 6, "-i", source, "-o", tmp_path / "out.gz")
    results = as_lines(gzip.decompress((tmp_path / "out.gz").read_bytes()).decode())
    dense = run("translate", "-m", MARIAN, "--max-tokens", 6, *filter(str.strip, lines)).stdout
    assert results[::3] == [""] * 134
    assert [result for i, result in enumerate(results) if i % 3] == as_lines(dense)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (TEXT.replace("\n", "\r").encode(), "CR only"),
        (gzip.compress(TEXT.encode())[:-6], "cut off"),
        (gzip.compress(TEXT.encode())[:-8] + bytes(8), "damaged"),
        (lzma.compress(TEXT.encode()), "xz"),
        (bz2.compress(TEXT.encode()), "bzip2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_unreadable_form_names_the_cause(content: bytes, cause: str) -> None:
    assert cause in run(*TOKENIZE, stdin=content, status=1).stderr


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (
            "a\nschön\nb\n".encode("cp1252"),
            "byte 4 (0xF6) is not UTF-8; name the file's encoding, as in --encoding WINDOWS-1252",
        ),
        (b"a\nx\0y\nb\n", "a NUL is no text"),
        ("a\nx\ud800y\nb\n".encode("utf-16", "surrogatepass"), "byte 2"),
        (b"a\n" + b"x" * (17 << 20) + b"\nb\n", "longer than the limit of 16 MiB"),
        (("a\ne" + "\u0301\u0316" * 200 + "\nb\n").encode(), "more than 256 combining marks"),
    ],
    ids=["legacy encoding", "NUL", "lone surrogate", "huge", "marks"],
)
def test_bad_line_fails_alone(content: bytes, cause: str) -> None:
    done = run(*TOKENIZE, stdin=content, status=3)
    assert as_lines(done.stdout) == exact_ids(["a", "", "b"])
    assert f"line 2: {cause}" in done.stderr
    assert "1 failed" in done.stderr


@pytest.mark.parametrize("encoding", ["utf-16-le", "utf-16-be", "utf-32-le"])
def test_wide_text_without_a_mark_gives_no_result(encoding: str) -> None:
    done = run(*TOKENIZE, stdin="“Hello,” she said.\nYes.\n".encode(encoding), status=3)
    assert not done.stdout.strip()
    assert "line 1: a NUL is no text" in done.stderr and "--encoding" in done.stderr


@pytest.mark.parametrize(
    ("name", "codec", "text"),
    [
        ("UTF-16LE", "utf-16-le", "“Hello,” 😀\nYes."),
        ("windows-1252", "cp1252", "schön €\r\ncafé"),
        ("SHIFT_JIS", "shift_jis", "東京の表\n" * 20000),
        ("CP1255", "cp1255", "a\nשלום"),
    ],
    ids=lambda value: value[:12],
)
def test_named_encoding(name: str, codec: str, text: str) -> None:
    done = run(*TOKENIZE, "--encoding", name, stdin=text.encode(codec))
    assert done.stdout == run(*TOKENIZE, stdin=text).stdout


def test_a_byte_outside_the_encoding_fails_its_line_alone() -> None:
    done = run(*TOKENIZE, "--encoding", "CP1252", stdin=b"a\nx\x81\n\xe9\n", status=3)
    assert as_lines(done.stdout) == exact_ids(["a", "", "é"])
    assert "iconv -l" in run(*TOKENIZE, "--encoding", "klingon", status=2).stderr


def test_bad_records_fail_alone() -> None:
    causes = {
        '{"text": "a"': "not JSON",
        '"a"': "must be a JSON object",
        '{"txt": "a"}': "neither",
        '{"text": 5}': "must be a string",
        '{"ids": [1.5]}': "whole numbers",
        '{"ids": [9999]}': "outside the vocabulary",
        '{"text": "a", "max_tokens": 0}': "max_tokens",
        '{"text": "a", "seed": "x"}': "seed",
        '{"text": "a", "target_lang": 5}': "must be a string",
        "[" * 100000: "depth",
    }
    lines = as_text([*causes, '{"text": "a", "id": {"k": ["\\"\\n"]}, "to": null, "other": 1}'])
    *bad, good = run_jsonl(
        "translate", "-m", MARIAN, "--input-format", "jsonl", stdin=lines, status=3
    )
    for number, (record, cause) in enumerate(zip(bad, causes.values(), strict=True), 1):
        assert record.keys() == {"line", "error"}
        assert record["line"] == number
        assert cause in record["error"]
    assert good["id"] == {"k": ['"\n']}
    assert good["ids"]
