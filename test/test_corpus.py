"""Whole files: order, batching, long lines, shards, replicas, memory, pipes and terminals."""

import array
import contextlib
import json
import math
import os
import pty
import random
import re
import resource
import select
import subprocess
import zlib
from pathlib import Path

import pytest
from conftest import DEVICE, XFRUN, command, id_lines, is_sanitized, needs_gpu, run, run_jsonl
from sample_text import (
    BERT,
    CLASSIFIER,
    GPT2,
    MARIAN,
    T5,
    TAGGER,
    as_lines,
    as_text,
    sentences,
    write_lines,
)

TRANSLATE = ("translate", "-m", MARIAN, "--max-tokens", 10)
JOBS = {
    "beams": TRANSLATE,
    "sampled": ("generate", "-m", GPT2, "--max-tokens", 10, "--top-p", 0.9, "--seed", 3),
    "score": ("score", "-m", GPT2),
    "embed": ("embed", "-m", BERT),
    "tags": ("classify", "-m", TAGGER),
}
LONG_LINE = " ".join(sentences(40, seed=1))


def share_equal(found: list[str], expected: list[str]) -> float:
    return sum(a == b for a, b in zip(found, expected, strict=True)) / len(expected)


def assert_same_results(found: list[str], expected: list[str]) -> None:
    """On a card, rounding may differ with the batch and turn a rare near-tie."""
    assert share_equal(found, expected) >= (1 if DEVICE == "cpu" else 0.99)


@pytest.mark.parametrize("job", JOBS)
def test_cpu_bytes_do_not_depend_on_how_the_work_is_cut(job: str, tmp_path: Path) -> None:
    source = write_lines(tmp_path / "in", sentences(301))

    def output(*options: object, device: str = "cpu") -> str:
        words = (*JOBS[job], "-i", source, "--format", "jsonl", "--device", device, *options)
        return run(*words, env={"OMP_WAIT_POLICY": "passive"}).stdout

    expected = output("--batch", 1)
    assert len(as_lines(expected)) == 301
    assert output() == expected
    assert output("--batch", 7, "--fixed-batches") == expected
    assert output("--batch", 300, "--threads", 3) == expected
    assert output("--batch", 3, device="cpu,cpu,cpu") == expected
    assert "".join(output("--shard", f"{k}/4") for k in range(1, 5)) == expected


def test_order_is_restored() -> None:
    lines = sentences(12)
    alone = [run(*TRANSLATE, line).stdout for line in lines]
    assert len(set(alone)) > 6
    assert run(*TRANSLATE, stdin=as_text(lines * 30)).stdout == "".join(alone * 30)


def test_more_shards_than_lines(tmp_path: Path) -> None:
    source = write_lines(tmp_path / "in", sentences(2))
    shards = [run_jsonl(*TRANSLATE, "-i", source, "--shard", f"{k}/5") for k in range(1, 6)]
    assert [[record["line"] for record in shard] for shard in shards] == [[], [], [1], [], [2]]


def test_refilling_slots_saves_steps() -> None:
    def steps(*options: object) -> int:
        lines = as_text(
            f'{{"ids": [5], "max_tokens": {40 if i % 8 == 0 else 2}}}' for i in range(128)
        )
        words = ("generate", "-m", GPT2, "--input-format", "jsonl", "--batch", 8, "-v", *options)
        return int(re.findall(r"(\d+) steps", run(*words, stdin=lines).stderr)[0])

    assert 2 * steps() < steps("--fixed-batches")


def test_long_line_is_split_at_sentences_and_rejoined() -> None:
    parts = run_jsonl(*TRANSLATE, *sentences(40, seed=1))
    (whole,) = run_jsonl(*TRANSLATE, LONG_LINE)
    assert whole["text"] == " ".join(part["text"] for part in parts if part["text"])
    assert whole["ids"] == [token for part in parts for token in part["ids"]]
    assert whole["logprob"] == pytest.approx(sum(part["logprob"] for part in parts), abs=1e-3)


def test_split_sentences_splits_short_lines_too() -> None:
    parts = ["Dr. Anna has 3.5 pears.", "Is it rain?"]
    done = run(*TRANSLATE, "--split-sentences", " ".join(parts), parts[0])
    first, second = as_lines(run(*TRANSLATE, *parts).stdout)
    assert as_lines(done.stdout) == [f"{first} {second}", first]
    assert "1 split" in done.stderr


@pytest.mark.parametrize(
    ("words", "outcome"),
    [
        (TRANSLATE, "split"),
        ((*TRANSLATE, "--long-lines", "truncate"), "truncated"),
        ((*TRANSLATE, "--long-lines", "fail"), "failed"),
        (("translate", "-m", T5, "--from", "en", "--to", "de"), "split"),
        (("translate", "-m", T5), "failed"),
        (("generate", "-m", GPT2), "failed"),
        (("score", "-m", GPT2), "failed"),
        (("embed", "-m", BERT), "truncated"),
        (("classify", "-m", CLASSIFIER), "truncated"),
        (("classify", "-m", TAGGER), "split"),
        (("classify", "-m", TAGGER, "--long-lines", "fail"), "failed"),
    ],
)
def test_long_line_is_never_cut_silently(words: tuple[object, ...], outcome: str) -> None:
    lines = as_text(["The house.", "the house " * 300, "The book."])
    done = run(*words, stdin=lines, status=3 if outcome == "failed" else 0)
    assert f"1 {outcome} (first: #2)" in done.stderr
    assert ("error: line 2: " in done.stderr) == (outcome == "failed")
    assert len(as_lines(done.stdout)) == 3


def test_truncation_keeps_the_closing_token() -> None:
    ids = run("tokenize", "-m", BERT, LONG_LINE).stdout.split()
    expected = run("embed", "-m", BERT, "--ids", " ".join(ids[:9] + ids[-1:])).stdout
    done = run("embed", "-m", BERT, "--max-input-tokens", 10, "--quiet", LONG_LINE)
    assert done.stdout == expected
    assert "warning: 1 line was truncated to 10 tokens" in done.stderr


@pytest.mark.device
def test_huge_line_among_short_ones(tmp_path: Path) -> None:
    short, parts = sentences(1000), sentences(4200, seed=2)
    huge = " ".join(parts)
    assert len(huge) > 100_000
    options = (*TRANSLATE, "--dtype", "fp32", "--beam", 2, "-i")
    alone = as_lines(run(*options, write_lines(tmp_path / "a", short + parts)).stdout)
    found = as_lines(
        run(*options, write_lines(tmp_path / "b", [*short[:500], huge, *short[500:]])).stdout
    )
    joined = found.pop(500)
    assert_same_results(found, alone[:1000])
    if DEVICE == "cpu":
        assert joined == " ".join(filter(None, alone[1000:]))
    else:
        assert len(joined) == pytest.approx(len(" ".join(filter(None, alone[1000:]))), rel=0.01)


@pytest.mark.device
@pytest.mark.skipif(
    is_sanitized() or XFRUN.name.endswith("-emulated"), reason="needs a plain build"
)
def test_running_out_of_memory_is_not_blamed_on_the_record() -> None:
    record = '{"text": "a", "unused": [' + "{}," * 5_000_000 + "{}]}\n"
    done = subprocess.run(
        command("generate", "-m", GPT2, "--device", "cpu", "--input-format", "jsonl", "-q"),
        input=record,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (300 << 20, 300 << 20)),
        capture_output=True,
        text=True,
        check=False,
    )
    assert (done.returncode, done.stdout) == (1, "")
    assert done.stderr == "xfrun: error: out of host memory\n"


def test_huge_batch_under_a_small_memory_cap(tmp_path: Path) -> None:
    count, cap = (1500, "4M") if DEVICE == "cpu" else (30000, "128M")
    options = (*TRANSLATE, "--dtype", "fp32", "-i", write_lines(tmp_path / "in", sentences(count)))
    done = run(*options, "--batch", 100000, "--max-memory", cap)
    assert done.stderr.count("warning: --batch 100000 does not fit in memory; lowered to") == 1
    assert_same_results(as_lines(done.stdout), as_lines(run(*options).stdout))


@pytest.mark.device
@needs_gpu
def test_card_repeats_its_bytes_and_replicas_agree(tmp_path: Path) -> None:
    options = (*TRANSLATE, "-i", write_lines(tmp_path / "in", sentences(70000)))
    first, second = (run(*options, "--format", "jsonl").stdout for _ in range(2))
    assert first == second
    exact = (*options, "--dtype", "fp32")
    paired = run(*exact, "--device", "cuda:0,cuda:0", "--max-memory", "2G").stdout
    assert_same_results(as_lines(paired), as_lines(run(*exact).stdout))


def widen_vocabulary(folder: Path, vocabulary: int) -> Path:
    """Writes the GPT-2 fixture with a larger, random embedding."""
    config = json.loads((GPT2 / "config.json").read_text())
    data = (GPT2 / "model.safetensors").read_bytes()
    start = 8 + int.from_bytes(data[:8], "little")
    header, body = json.loads(data[8:start]), b""
    header.pop("__metadata__", None)
    draw = random.Random(0)
    for name, entry in header.items():
        values = data[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
        if name.endswith("wte.weight"):
            entry.update(dtype="F32", shape=[vocabulary, config["n_embd"]])
            values = array.array(
                "f", (draw.gauss(0, 1) for _ in range(math.prod(entry["shape"])))
            ).tobytes()
        entry["data_offsets"] = [len(body), len(body) + len(values)]
        body += values
    text = json.dumps(header).encode()
    folder.mkdir()
    (folder / "model.safetensors").write_bytes(len(text).to_bytes(8, "little") + text + body)
    (folder / "config.json").write_text(json.dumps({**config, "vocab_size": vocabulary}))
    return folder


@pytest.mark.device
@needs_gpu
def test_batch_of_more_than_2_to_the_31_logits(tmp_path: Path) -> None:
    beams, vocabulary, distinct, count = 4, 40_000, 200, 16_000
    model = widen_vocabulary(tmp_path / "model", vocabulary)
    rows = id_lines([1 + i] for i in range(distinct))
    source = tmp_path / "in"
    source.write_text(rows * (count // distinct))
    options = (
        "generate",
        "-m",
        model,
        "--ids",
        "--dtype",
        "fp32",
        "--beam",
        beams,
        "--max-tokens",
        8,
    )
    done = run(*options, "-i", source, "--batch", count, "--verbose")
    expected = as_lines(run(*options, stdin=rows).stdout)
    assert len(set(expected)) > distinct // 2
    assert_same_results(as_lines(done.stdout), expected * (count // distinct))
    assert int(re.findall(r"at most (\d+) in flight", done.stderr)[0]) * beams * vocabulary > 2**31


def peak_kilobytes(words: list[str], source: Path) -> int:
    """Read from the live process: wait4's figure would start from this Python's own size."""
    # AddressSanitizer would hold on to freed memory.
    options = os.environ.get("ASAN_OPTIONS", "") + ":quarantine_size_mb=0"
    with (
        subprocess.Popen(
            ["cat", source, "-"], stdin=subprocess.PIPE, stdout=subprocess.PIPE
        ) as cat,
        subprocess.Popen(
            words,
            stdin=cat.stdout,
            stdout=subprocess.PIPE,
            env={**os.environ, "ASAN_OPTIONS": options},
        ) as process,
    ):
        assert process.stdout
        assert cat.stdin
        for _ in range(source.read_bytes().count(b"\n")):
            process.stdout.readline()
        status = Path(f"/proc/{process.pid}/status").read_text()
        cat.stdin.close()
    assert process.returncode == 0
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0])


def test_memory_does_not_grow_with_the_file(tmp_path: Path) -> None:
    words = command("generate", "-m", GPT2, "--max-tokens", 1, "--device", "cpu")
    short, long = (
        peak_kilobytes(words, write_lines(tmp_path / "in", sentences(n))) for n in (3000, 30000)
    )
    assert long <= 1.05 * short


def test_sentences_of_a_long_line_are_not_all_in_flight(tmp_path: Path) -> None:
    """A request takes kilobytes. A further sentence may cost only a few copies of its text."""
    words = command("translate", "-m", MARIAN, "--max-tokens", 1, "--beam", 1, "--device", "cpu")
    sentence, counts = "The house is fine. ", (20000, 60000)
    short, long = (
        peak_kilobytes(words, write_lines(tmp_path / "in", [sentence * n])) for n in counts
    )
    assert 1024 * (long - short) <= 20 * len(sentence) * (counts[1] - counts[0])


def test_run_of_unknown_characters_is_one_token(tmp_path: Path) -> None:
    """Joining them one by one is quadratic, and would not end for a line of this size."""
    source = write_lines(tmp_path / "in", ["漢", "漢" * 3_000_000])
    one, many = run("tokenize", "-m", MARIAN, "-i", source).stdout.splitlines()
    assert many == one


def read_line(descriptor: int) -> bytes:
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([descriptor], [], [], 60)[0], "no answer"
        byte = os.read(descriptor, 1)
        assert byte, "the output ended"
        line += byte
    return line


@pytest.mark.parametrize(
    "form", [pytest.param("plain", marks=pytest.mark.device), "gzip", "utf-16"]
)
def test_open_pipe_is_answered_line_by_line(form: str) -> None:
    lines, options = ["a", "", *sentences(8)], (*TRANSLATE, "--dtype", "fp32")
    expected = as_lines(run(*options, stdin=as_text(lines)).stdout)
    packer = zlib.compressobj(wbits=31)
    with subprocess.Popen(
        command(*options), stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0
    ) as process:
        assert process.stdin
        assert process.stdout
        for line, answer in zip(lines, expected, strict=True):
            data = (line + "\n").encode("utf-16" if form == "utf-16" else "utf-8")
            if form == "gzip":
                data = packer.compress(data) + packer.flush(zlib.Z_SYNC_FLUSH)
            process.stdin.write(data)
            assert read_line(process.stdout.fileno()).decode() == answer + "\n"
        process.stdin.write(packer.flush() if form == "gzip" else b"")
    assert process.returncode == 0


def test_closed_output_ends_the_run_quietly() -> None:
    pipe = subprocess.PIPE
    with subprocess.Popen(
        command(*TRANSLATE), stdin=pipe, stdout=pipe, stderr=pipe, bufsize=0
    ) as process:
        assert process.stdin
        assert process.stdout
        assert process.stderr
        process.stdout.close()
        process.stdin.write(b"The house.\n")
        assert process.wait(60) == 0
        assert process.stderr.read() == b""


def test_terminal_is_answered_at_once() -> None:
    keyboard, terminal = pty.openpty()
    with subprocess.Popen(command(*TRANSLATE), stdin=terminal, stdout=subprocess.PIPE) as process:
        assert process.stdout
        os.write(keyboard, b"a\n")
        answer = read_line(process.stdout.fileno())
        os.write(keyboard, b"\x04")
    os.close(keyboard)
    os.close(terminal)
    assert (process.returncode, answer.decode()) == (0, run(*TRANSLATE, "a").stdout)


def test_progress_on_a_terminal(tmp_path: Path) -> None:
    source = write_lines(tmp_path / "in", sentences(1000) * 300)
    screen, terminal = pty.openpty()
    shown = b""
    wanted = rb"\r\[[#-]+\] +\d+% \d+ of 300000 lines, [\d.]+ lines/s, \d+:\d\d:\d\d left"
    words = command(*TRANSLATE, "--device", "cpu", "-i", source, "-o", tmp_path / "out")
    with subprocess.Popen(words, stderr=terminal) as process:
        os.close(terminal)
        with contextlib.suppress(OSError):  # which is how a terminal ends
            while not re.search(wanted, shown):
                shown += os.read(screen, 4096)
        process.kill()
    os.close(screen)
    assert re.search(wanted, shown)
