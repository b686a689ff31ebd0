"""`xfrun bench`: what it runs, what it reports and what it refuses. No test judges a time."""

import csv
import json
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, fill_disk, id_lines, run
from sample_text import GPT2

Json = dict[str, Any]

QUICK = ["--warmup", "0", "--repeat", "1"]
TINY = ["--shape", "tiny", *QUICK]
COLUMNS = [
    *["batch", "seq_len", "out_len", "beam", "steps", "ms", "ms_min", "ms_max", "encode_ms"],
    *["us_per_step", "tokens_per_s", "floor_ms", "memory_mb"],
]
DECODING = ["3", "1", "2", "32", "96", "300", "2", "7", "5", "48", "0", "0.6", "0"]
TEXT = "The house is wonderful.\n\nIt stands by the river, and the garden is green.\nWe like it.\n"


def bench(*arguments: object) -> tuple[Json, list[Json]]:
    """The report and the outputs."""
    printed = run("bench", *arguments, "--format", "json", "--outputs", "-").stdout
    *outputs, report = map(json.loads, printed.removesuffix("\n").split("\n"))
    return report, outputs


def lines_of(records: list[Json], field: str) -> str:
    return id_lines(record[field] for record in records)


def count_distinct(records: list[Json], field: str) -> int:
    return len({tuple(record[field]) for record in records})


@pytest.mark.parametrize(
    ("model", "command"),
    [
        pytest.param("t5", "translate", marks=pytest.mark.device),
        ("marian", "translate"),
        ("gpt2", "generate"),
    ],
)
def test_outputs_equal_the_command_with_the_same_lengths(model: str, command: str) -> None:
    common = ["-m", FIXTURES / model, "--dtype", "fp32"]
    sweep = ["--batch", "1,3", "--seq-len", "5,12", "--beam", "1,4,8", "--out-len", "9"]
    _, outputs = bench(*common, *sweep, "--warmup", "1", "--repeat", "2")
    for beam in (1, 4, 8):
        records = [record for record in outputs if record["beam"] == beam]
        assert [len(record["input"]) for record in records] == [5, 12, 5, 5, 5, 12, 12, 12]
        search = ["--beam", beam, "--min-tokens", "9", "--max-tokens", "9"]
        lines = lines_of(records, "input")
        result = run(command, *common, "--ids", *search, stdin=lines)
        assert result.stdout == lines_of(records, "ids")
    assert count_distinct(outputs, "ids") > 3


@pytest.mark.device
def test_report_has_every_cell_and_figures_that_fit_together() -> None:
    sweep = ["--batch", "1,4", "--seq-len", "3,8", "--beam", "1,2"]
    report, _ = bench("--shape", "tiny", *sweep, "--repeat", "3", "--profile")
    assert report["model"] == "tiny"
    assert report["device"]
    assert report["dtype"] in ("fp32", "fp16")
    cells = [(row["batch"], row["seq_len"], row["beam"]) for row in report["rows"]]
    assert cells == [(b, s, k) for b in (1, 4) for s in (3, 8) for k in (1, 2)]
    for row in report["rows"]:
        assert set(COLUMNS) <= set(row)
        assert row["steps"] == row["out_len"] == row["seq_len"]
        assert 0 < row["ms_min"] <= row["ms"] <= row["ms_max"]
        rate = 1e3 * row["batch"] * row["steps"] / row["ms"]
        assert row["tokens_per_s"] == pytest.approx(rate, rel=1e-5)
        assert min(row["encode_ms"], row["us_per_step"], row["floor_ms"]) > 0
        assert row["memory_mb"] > report["weights_mb"] > 0
        assert sum(kernel["percent"] for kernel in row["kernels"]) == pytest.approx(100, rel=1e-4)
        assert max(kernel["floor_us_per_launch"] for kernel in row["kernels"]) > 0


def test_a_shape_with_fewer_layers() -> None:
    sizes = [
        bench("--shape", f"tiny-decoder{n}", *QUICK)[0]["parameters"] for n in (":1", ":2", "")
    ]
    # Width 64; four heads of 32, two for keys; a gated feed-forward of 128; two norms.
    assert sizes[2] - sizes[1] == sizes[1] - sizes[0] == 64 * (2 * 128 + 2 * 64 + 3 * 128 + 2)


def test_floor_follows_bytes_and_operations() -> None:
    batch, length, beam = 3, 10, 2
    report, _ = bench(*TINY, "--batch", batch, "--seq-len", length, "--beam", beam)
    size = 4 if report["dtype"] == "fp32" else 2

    def ms(elements: float, multiplications: float) -> float:
        reading = size * elements / report["gb_per_s"]
        return float(max(reading, 2 * multiplications / report["gflop_per_s"]) / 1e6)

    # Two layers of width 64 and feed-forward 128 in each stack, and 256 tokens.
    square, feed_forward, position = 64 * 64, 2 * 64 * 128, 2 * 2 * 64
    encoder = 2 * (4 * square + feed_forward) + 2 * 2 * square
    decoder = 2 * (6 * square + feed_forward) + 256 * 64
    rows, history = batch * beam, (length + 1) / 2
    cache = (batch * length + rows * history) * position
    expected = ms(encoder, batch * length * (encoder + length * position))
    expected += length * ms(decoder + cache, rows * (decoder + (length + history) * position))
    assert report["rows"][0]["floor_ms"] == pytest.approx(expected, rel=1e-4)


def test_floor_counts_the_bytes_that_the_cpu_holds(tmp_path: Path) -> None:
    """It keeps bf16 weights as they are, though it computes in fp32."""
    run("convert", "-m", GPT2, "--dtype", "bf16", "-o", tmp_path / "half.pb")

    config = json.loads((GPT2 / "config.json").read_text())
    width, layers = config["n_embd"], config["n_layer"]
    hidden, position = config.get("n_inner") or 4 * width, 2 * layers * width
    weights = width * (layers * (4 * width + 2 * hidden) + config["vocab_size"])
    for model, size in [(tmp_path / "half.pb", 2), (GPT2, 4)]:
        words = ["--device", "cpu", "--seq-len", 1, "--out-len", 1, "--beam", 1, "--repeat", 1]
        report, _ = bench("-m", model, *words)
        reading = (size * weights + 4 * position) / report["gb_per_s"]
        expected = max(reading, 2 * (weights + position) / report["gflop_per_s"]) / 1e6
        assert report["rows"][0]["floor_ms"] == pytest.approx(expected, rel=1e-4)


def test_random_rows_differ_and_follow_the_seed() -> None:
    def rows(*more: str) -> list[Json]:
        return bench(*TINY, "--batch", "8", "--seq-len", "12", *more)[1]

    first = rows()
    assert count_distinct(first, "input") == 8
    assert count_distinct(first, "ids") > 4
    assert rows("--threads", "2") == first
    assert rows("--seed", "1")[0]["input"] != first[0]["input"]


def test_formats_agree(tmp_path: Path) -> None:
    sweep = [*TINY, "--batch", "1,2", "--seq-len", "4", "--outputs", tmp_path / "outputs.jsonl"]
    table = [line.split() for line in run("bench", *sweep).stdout.splitlines()]
    commas = list(csv.reader(run("bench", *sweep, "--format", "csv").stdout.splitlines()))
    lines = run("bench", *sweep, "--format", "md").stdout.splitlines()
    markdown = [[cell.strip() for cell in line.strip("|").split("|")] for line in lines]
    assert all(set(cell) == {"-", ":"} for cell in markdown.pop(1))
    for rows in (table, commas, markdown):
        assert rows[0] == COLUMNS
        assert [row[:5] for row in rows[1:]] == [list("14414"), list("24414")]
        assert {len(row) for row in rows} == {len(COLUMNS)}
    assert len((tmp_path / "outputs.jsonl").read_text().splitlines()) == 3


def test_baselines_are_matched_by_cell(tmp_path: Path) -> None:
    cell = {"batch": 2, "seq_len": 4, "out_len": 4, "beam": 1}
    rows = [cell | {"beam": 2, "ms": 7}, cell | {"out_len": 5, "ms": 8}, cell | {"ms": 1000}]
    (tmp_path / "peer.json").write_text(json.dumps({"rows": rows}))
    (tmp_path / '=a,"b|.json').write_text(json.dumps({"rows": []}))
    sweep = [*TINY, "--batch", "1,2", "--seq-len", "4", "--baseline", tmp_path / "peer.json"]
    missing, matched = bench(*sweep)[0]["rows"]
    assert missing["peer_ms"] is None
    assert matched["peer_ms"] == 1000
    assert matched["peer_speedup"] == pytest.approx(1000 / matched["ms"], rel=1e-5)
    result = run("bench", *sweep, "--baseline", tmp_path / '=a,"b|.json', "--format", "csv")
    heading, first, second = csv.reader(result.stdout.splitlines())
    assert heading[-4:] == ["peer_ms", "peer_speedup", "_a__b__ms", "_a__b__speedup"]
    assert (first[-4], second[-4]) == ("", "1000.000")


def test_rows_are_cut_from_text(tmp_path: Path) -> None:
    (tmp_path / "text").write_text(TEXT)
    model = ["-m", FIXTURES / "t5"]
    direction = ["--from", "en", "--to", "de"]
    sweep = ["--batch", "4", "--seq-len", "40,200", "--out-len", "6", "--beam", "2"]
    _, outputs = bench(*model, *direction, "-i", tmp_path / "text", *sweep, *QUICK)
    assert [len(record["input"]) for record in outputs] == [40] * 4 + [200] * 4
    joined = " ".join(TEXT.split() * 20)
    whole = [int(word) for word in run("tokenize", *model, *direction, joined).stdout.split()]
    assert outputs[4]["input"] == [*whole[:199], whole[-1]]
    assert outputs[1]["input"] != outputs[0]["input"]
    lines = lines_of(outputs, "ids")
    decoded = run("tokenize", *model, "--decode", "--format", "jsonl", stdin=lines).stdout
    texts = [json.loads(line)["text"] for line in decoded.splitlines()]
    assert [record["text"] for record in outputs] == texts


def test_outputs_never_overwrite_the_input(tmp_path: Path) -> None:
    text = tmp_path / "text"
    text.write_text(TEXT)
    run("bench", "-m", FIXTURES / "t5", "-i", text, "--outputs", text, *QUICK, status=2)
    assert text.read_text() == TEXT


def test_a_full_disk_leaves_whole_lines_of_outputs(tmp_path: Path) -> None:
    outputs = tmp_path / "outputs"
    # LLVM's OpenMP cannot start under a limit below 1024 bytes.
    fill_disk(["bench", *TINY, "--batch", 16, "--outputs", outputs], 1501)
    assert outputs.read_text().endswith("}\n")
    assert all(json.loads(line)["batch"] == 16 for line in outputs.read_text().splitlines())


def test_an_encoder_gives_the_vectors_of_embed() -> None:
    model = ["-m", FIXTURES / "bert", "--dtype", "fp32"]
    report, outputs = bench(*model, "--batch", "3", "--seq-len", "9", *QUICK)
    assert (report["rows"][0]["steps"], report["rows"][0]["out_len"]) == (0, 0)
    lines = lines_of(outputs, "input")
    printed = run("embed", *model, "--ids", stdin=lines).stdout.splitlines()
    for record, line in zip(outputs, printed, strict=True):
        assert record["vector"] == pytest.approx([float(x) for x in line.split()], abs=1e-5)


def test_decoding_reports_its_settings() -> None:
    printed = run("bench", "decoding", *DECODING).stdout
    for expected in ["2 heads of 32", "memory width 48", "top-p 0.6, 7 steps", "MB", "of 10 runs"]:
        assert expected in printed


def test_decoding_samples_only_with_one_beam_and_a_filter() -> None:
    def follows_the_seed(beam: str, top_k: str, top_p: str) -> bool:
        # With one row of memory every seed gives the same input.
        arguments = ["1", beam, *DECODING[2:8], "1", "48", top_k, top_p, "0", *QUICK]
        one, other = (bench("decoding", *arguments, "--seed", seed)[1][0] for seed in (1, 2))
        assert one["input"] == other["input"]
        assert len(one["ids"]) == 7
        return bool(one["ids"] != other["ids"])

    assert follows_the_seed("1", "0", "0.9")
    assert follows_the_seed("1", "40", "0")
    assert not follows_the_seed("1", "0", "0")
    assert not follows_the_seed("4", "40", "0.9")


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ([], 2, "-m MODEL or --shape"),
        (["--shape", "huge"], 2, "transformer-big"),
        (["--shape", "tiny:3"], 2, "1 to 2 layers"),
        (["--shape", "tiny:"], 2, "1 to 2 layers"),
        (["--shape", "tiny", "-m", "x"], 2, "-m MODEL or --shape"),
        (["--shape", "tiny", "-i", "x"], 2, "no tokenizer"),
        (["--shape", "tiny", "--seq-len", "4,257"], 2, "256 positions"),
        (["--shape", "tiny", "--out-len", "256"], 2, "256 positions"),
        (["--shape", "tiny", "--batch", "1000000000"], 2, "--batch"),
        (["--shape", "tiny", "--device", "cpu,cpu"], 2, "--device"),
        (["--shape", "tiny", "--baseline", "absent.json"], 1, "absent.json"),
        (["--shape", "tiny", "--baseline", FIXTURES / "t5/config.json"], 1, "rows"),
        (["--shape", "tiny", "--seq-len", "2", "--outputs", "/dev/full"], 1, "/dev/full"),
        (["-m", FIXTURES / "bert", "--beam", "2"], 2, "no decoder"),
        (["-m", FIXTURES / "t5", "-i", "/dev/null"], 1, "no text"),
        (["encoding"], 2, "'encoding'"),
        (["decoding", "1", "2"], 2, "13 arguments"),
        (["decoding", *DECODING[:-1], "3"], 2, "data type"),
        (["decoding", "1.5", *DECODING[1:]], 2, "batch"),
        (["decoding", *DECODING, "--batch", "2"], 2, "arguments alone"),
        (["decoding", "1", "1", "256", "256", "262144", "9", "256", *DECODING[7:]], 1, "GB"),
    ],
)
def test_refusals(arguments: list[object], status: int, message: str) -> None:
    result = run("bench", *arguments, status=status)
    assert message in result.stderr.splitlines()[-1]


def test_requests_go_through_a_smaller_batch_with_mixed_lengths() -> None:
    load = ["--requests", "12", "--batch", "3", "--seq-len", "6:20", "--out-len", "4"]
    report, outputs = bench("-m", GPT2, *QUICK, *load, "--long-len", "30", "--shared-len", "5")
    (row,) = report["rows"]
    assert (row["requests"], row["batch"], row["most_running"]) == (12, 3, 3)
    assert row["tokens_per_s"] == pytest.approx(1e3 * 12 * 4 / row["ms"], rel=1e-5)
    first, *lengths = (len(record["input"]) for record in outputs)
    assert first == 30
    assert 6 <= min(lengths) < 9 < 17 < max(lengths) <= 20
    assert len({tuple(record["input"][:5]) for record in outputs}) == 1
    assert len({tuple(record["input"][5:]) for record in outputs}) == 12
    search = ["--beam", row["beam"], "--min-tokens", "4", "--max-tokens", "4"]
    result = run("generate", "-m", GPT2, "--ids", *search, stdin=lines_of(outputs, "input"))
    assert result.stdout == lines_of(outputs, "ids")


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--seq-len 9:3", "LEAST:MOST"),
        ("--batch 1:3", "whole numbers"),
        ("--seq-len 4:900", "--seq-len 900 is past"),
        ("--seq-len 8 --long-len 900", "--long-len 900 is past"),
        ("--seq-len 8 --shared-len 9", "--shared-len 9 is over"),
        ("--seq-len 8 --requests 99999999", "tokens in one run"),
    ],
)
def test_a_load_that_cannot_be_run_is_refused(options: str, words: str) -> None:
    assert words in run("bench", *TINY, *options.split(), status=2).stderr
