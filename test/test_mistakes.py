"""Nothing is taken for something else without a word."""

import json
from pathlib import Path

import pytest
from conftest import run, run_jsonl
from sample_text import GPT2, MARIAN, T5, as_lines, as_text, write_lines

TRANSLATE = ("translate", "-m", MARIAN, "--max-tokens", 3)
TOKENIZE = ("tokenize", "-m", GPT2)
SCORE = ("score", "-m", MARIAN)
RECORDS = as_text(json.dumps({"id": i, "text": text}) for i, text in enumerate(["A book", "rain"]))


@pytest.mark.parametrize(
    "content",
    [
        RECORDS,
        "\n\ufeff" + RECORDS,
        '{ "prompt": "a" }\n',
        '[{"text": "a"}]',
        '["a", "b"]',
        '{\n  "a": "b"\n}\n',
    ],
)
def test_json_is_not_run_as_prose(content: str, tmp_path: Path) -> None:
    (tmp_path / "in.txt").write_text(content)
    for done in (
        run(*TRANSLATE, stdin=content, status=2),
        run(*TRANSLATE, "-i", tmp_path / "in.txt", status=2),
    ):
        assert "--input-format jsonl" in done.stderr and not done.stdout.strip()
    assert run(*TOKENIZE, "--input-format", "text", stdin=content).stdout.strip()


@pytest.mark.parametrize("line", ["{name} is here", "[1] A note", '["sic"] he said', "{{n}}", "[]"])
def test_prose_may_begin_with_a_bracket(line: str) -> None:
    assert run(*TOKENIZE, stdin=line).stdout == run(*TOKENIZE, line).stdout


def test_a_json_file_must_say_what_it_is(tmp_path: Path) -> None:
    source = tmp_path / "in.JSON"
    source.write_text(RECORDS)
    assert "--input-format jsonl" in run(*TOKENIZE, "-i", source, status=2).stderr
    records = run(*TOKENIZE, "-i", source, "--input-format", "jsonl").stdout
    assert records == run(*TOKENIZE, "A book", "rain").stdout


def test_records_as_targets(tmp_path: Path) -> None:
    words = (*SCORE, "The house", "Berlin", "--target")
    expected = run(*words, write_lines(tmp_path / "plain", ["A book", "rain"])).stdout
    for name in ("t.jsonl", "t.txt"):
        (tmp_path / name).write_text(RECORDS)
    assert run(*words, tmp_path / "t.jsonl").stdout == expected
    assert "name it *.jsonl" in run(*words, tmp_path / "t.txt", status=2).stderr
    write_lines(tmp_path / "t.jsonl", ['{"error": "x"}', '{"text": "rain"}'])
    assert as_lines(run(*words, tmp_path / "t.jsonl", status=3).stdout)[1] == as_lines(expected)[1]


def test_a_files_name_is_not_run_as_text(tmp_path: Path) -> None:
    write_lines(tmp_path / "file.txt", ["A book"])
    (tmp_path / "docs").mkdir()
    for name in ("file.txt", "docs/", "-"):
        assert "-i" in run(*TOKENIZE, "a", name, cwd=tmp_path, status=2).stderr
    expected = run(*TOKENIZE, stdin="docs\n.\n/\nfile.txt\n").stdout
    assert run(*TOKENIZE, "docs", ".", "/", "--", "file.txt", cwd=tmp_path).stdout == expected


@pytest.mark.parametrize("name", ["x.zst", "x.txt.xz", "x.CSV", "x.json", "x.json.gz", "x.xlsx"])
def test_an_output_is_what_its_name_says(name: str, tmp_path: Path) -> None:
    assert name in run(*TOKENIZE, "a", "-o", tmp_path / name, status=2).stderr
    assert not list(tmp_path.iterdir())
    packed = name.endswith(("zst", "xz"))
    run(*TOKENIZE, "a", "-o", tmp_path / name, "--format", "jsonl", status=2 if packed else 0)


@pytest.mark.parametrize(
    ("words", "flag"),
    [
        (("--model", T5), "--model"),
        (("--beam=2", "--beam", 3), "--beam"),
        (("--to", "de", "--to", "fr"), "--to"),
        (("--device", "cpu", "--device", "cuda"), "--device"),
    ],
)
def test_an_option_has_one_value(words: tuple[object, ...], flag: str) -> None:
    assert f"{flag} is given twice" in run(*TRANSLATE, "a", *words, status=2).stderr


def test_an_option_may_be_said_again() -> None:
    assert run(*TOKENIZE, "-m", GPT2, "-q", "-q", "a").stdout == run(*TOKENIZE, "a").stdout


def test_a_baseline_is_of_the_same_model(tmp_path: Path) -> None:
    quick = ("--seq-len", 4, "--warmup", 0, "--repeat", 1)
    baseline = tmp_path / "before.json"
    report = json.loads(run("bench", "-m", T5, *quick, "--format", "json").stdout)
    run("convert", "-m", T5, "-o", tmp_path / "same.pb")
    quick = (*quick, "--baseline", baseline)
    baseline.write_text(json.dumps(report))
    assert "before_speedup" in run("bench", "-m", tmp_path / "same.pb", *quick).stdout
    assert "another model" in run("bench", "-m", MARIAN, *quick, status=2).stderr
    baseline.write_text(json.dumps({"model": "tiny", "rows": report["rows"]}))
    assert "another model (tiny)" in run("bench", "-m", T5, *quick, status=2).stderr
    run("bench", "--shape", "tiny", *quick)


def test_a_failed_record_keeps_its_id() -> None:
    lines = [
        b'{"id": 0, "text": 5}',
        b'{"id": 1, "text": "sch\xf6n"}',
        b'{"text": "\\ud83d \\"id\\": 9", "meta": {"id": 9}, "kind": "id", "id" : 2}',
        b'{"id": 3, "text": "cut of',
        b'{"id": 4, "text": "a\0b"}',
        b'{"id": 5, "text": "' + b"a" * (17 << 20) + b'"}',
        b'{"id": 6, "text": "a", "count": 1e999}',
        b'{"text": "a", "id": 71',
    ]
    records = run_jsonl(*TOKENIZE, "--input-format", "jsonl", stdin=b"\n".join(lines), status=3)
    assert [record.get("id") for record in records] == [*range(7), None]
    assert all("error" in record for record in records)


def test_quiet_still_tells_of_lines_cut_by_length() -> None:
    words = ("generate", "-q", "-m", GPT2, "--min-tokens", 3, "--max-tokens", 3)
    messages = run(*words, stdin="\nThe\nA\n").stderr
    assert "2 lines were stopped by length (--max-tokens), the first being line 2" in messages
