"""--resume after kills, interrupts and full disks, and what it refuses."""

import gzip
import json
import random
import shutil
import signal
import subprocess
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import pytest
from conftest import DEVICE, command, fill_disk, needs_gpu, run
from sample_text import BERT, GPT2, MARIAN, as_lines, sentences, write_lines
from weight_files import Record, convert, field, file_of, read_records

SAMPLE = ("generate", "-m", GPT2, "--max-tokens", 6, "--top-k", 20, "--batch", 4)


def marker(output: Path) -> Path:
    return output.with_name(output.name + ".unfinished")


def content(output: Path) -> bytes:
    return gzip.decompress(output.read_bytes()) if output.suffix == ".gz" else output.read_bytes()


def changed(words: Sequence[object], *change: object) -> list[object]:
    """The command with other values for some options."""
    result = list(words)
    for flag, value in zip(change[::2], change[1::2], strict=True):
        if flag in result:
            result[result.index(flag) + 1] = value
        else:
            result += [flag, value]
    return result


def stop_at(
    words: Sequence[object], output: Path, size: int, number: int = signal.SIGKILL
) -> tuple[int, str]:
    """Sends the signal once the output has that many bytes."""
    with subprocess.Popen(command(*words), stderr=subprocess.PIPE, text=True) as process:
        while process.poll() is None and not (output.exists() and output.stat().st_size >= size):
            time.sleep(0.001)
        process.send_signal(number)
        messages = process.communicate()[1]
    return process.returncode, messages


@pytest.mark.parametrize("name", ["out.jsonl", "out.txt.gz"])
def test_killed_at_20_random_points(name: str, tmp_path: Path) -> None:
    source = write_lines(tmp_path / "in", sentences(8000))
    options = (*SAMPLE, "--device", "cpu", "-i", source)
    whole, output = tmp_path / f"whole-{name}", tmp_path / name
    run(*options, "-o", whole)
    words, draw, kills = (*options, "-o", output, "--resume"), random.Random(5), 0
    while kills < 20:
        # A run that gets to its end before the signal comes is checked too, and begun again.
        size = output.stat().st_size if output.exists() else 0
        status, _ = stop_at(words, output, size + draw.randrange(whole.stat().st_size // 25))
        if marker(output).exists():
            assert status == -signal.SIGKILL
            kills += 1
        else:
            assert content(output) == content(whole)
            output.unlink()
    run(*words)
    assert content(output) == content(whole)
    assert not marker(output).exists()


@pytest.mark.device
@needs_gpu
def test_card_loses_no_line_to_a_kill(tmp_path: Path) -> None:
    distinct, output = sentences(500), tmp_path / "out.jsonl"
    lines = (json.dumps({"id": i, "text": distinct[i % 500]}) for i in range(200_000))
    source = write_lines(tmp_path / "in.jsonl", lines)
    words = (
        "translate",
        "-m",
        MARIAN,
        "--dtype",
        "fp32",
        "--max-tokens",
        10,
        "-i",
        source,
        "-o",
        output,
    )
    assert stop_at(words, output, 1)[0] == -signal.SIGKILL
    assert "resuming" in run(*words, "--resume", "--device", DEVICE).stderr
    results = [json.loads(line) for line in as_lines(output.read_text())]
    assert [(row["line"], row["id"]) for row in results] == [(i + 1, i) for i in range(200_000)]
    assert sum(row["ids"] == results[i % 500]["ids"] for i, row in enumerate(results)) >= 198_000


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP])
def test_interrupt_says_how_to_go_on(number: int, tmp_path: Path) -> None:
    source, output = write_lines(tmp_path / "in", sentences(1000) * 200), tmp_path / "out"
    # Children inherit ignored signals: SIGINT in a shell's background job, SIGHUP under nohup.
    before = signal.signal(number, signal.SIG_DFL)
    status, messages = stop_at((*SAMPLE, "-i", source, "-o", output), output, 1, number)
    signal.signal(number, before)
    assert status == -number
    assert f"interrupted with {len(as_lines(output.read_bytes().decode()))} lines" in messages
    assert "--resume" in marker(output).read_text()


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (SAMPLE, "out"),
        (SAMPLE, "out.gz"),
        (("embed", "-m", BERT), "out.npy"),
        ((*SAMPLE, "--shard", "2/3"), "part.jsonl"),
    ],
)
def test_full_disk_then_a_torn_end(options: tuple[object, ...], name: str, tmp_path: Path) -> None:
    source = write_lines(tmp_path / "in", sentences(900))
    whole, output = tmp_path / f"whole-{name}", tmp_path / name
    run(*options, "-i", source, "-o", whole)
    words = (*options, "-i", source, "-o", output)
    fill_disk(words, whole.stat().st_size // 2 + 1)
    if output.suffix != ".npy":
        assert content(output).endswith(b"\n")
        assert content(whole).startswith(content(output))
    output.write_bytes(output.read_bytes()[:-3])
    assert "resuming" in run(*changed(words, "--batch", 9, "--threads", 2), "--resume").stderr
    assert content(output) == content(whole)


def test_resume_refuses_what_has_changed(tmp_path: Path) -> None:
    source, output = write_lines(tmp_path / "in", sentences(600)), tmp_path / "out"
    words = (*SAMPLE, "-i", source, "-o", output, "--resume")
    fill_disk(words, 3000)
    before = output.read_bytes()
    model = shutil.copytree(GPT2, tmp_path / "model")
    weights = next(path for path in model.iterdir() if path.suffix in (".safetensors", ".bin"))
    data = bytearray(weights.read_bytes())
    data[len(data) // 2] ^= 1
    weights.write_bytes(data)
    changes: dict[str, tuple[object, ...]] = {
        "the input": ("-i", write_lines(tmp_path / "other", [*sentences(599), "Another end."])),
        "the model": ("-m", model),
        "the precision": ("--quantize", "int8"),
        "the output format": ("--format", "jsonl"),
        "--seed": ("--seed", 1),
        "--top-k": ("--top-k", 21),
        "--stop": ("--stop", "x"),
        "--shard": ("--shard", "1/2"),
    }
    for what, change in changes.items():
        assert f"{what} has changed" in run(*changed(words, *change), status=1).stderr
        assert output.read_bytes() == before
    moved, same = shutil.copy(source, tmp_path / "moved"), shutil.copytree(GPT2, tmp_path / "same")
    run(*changed(words, "-i", moved, "-m", same))
    assert len(as_lines(output.read_bytes().decode())) == 600


def test_resume_notices_any_change_to_the_model(tmp_path: Path) -> None:
    rows, model = 1 << 13, tmp_path / "model.pb"
    records = read_records(convert(GPT2, model, "--quantize", "int8"))
    width = records["decoder.positions"].columns
    positions = Record(5, bytes(4 * rows * width), "fp32", rows, width)
    records |= {"decoder.positions": positions, "decoder.max_positions": field(rows)}
    model.write_bytes(file_of(records))
    source, output = write_lines(tmp_path / "in", sentences(600)), tmp_path / "out"
    words = (*changed(SAMPLE, "-m", model), "-i", source, "-o", output, "--resume")
    fill_disk(words, 3000)
    embedding = records["decoder.embedding"]
    changes = {
        "decoder.positions": replace(positions, data=positions.data[:-1] + b"\1"),
        "decoder.embedding": replace(embedding, scales=bytes(4) + embedding.scales[4:]),
        "position_pad_id": field(3),
    }
    for name, record in changes.items():
        model.write_bytes(file_of({**records, name: record}))
        assert "the model has changed" in run(*words, status=1).stderr
    model.write_bytes(file_of(records))
    assert "resuming" in run(*changed(words, "-m", convert(model, tmp_path / "same.h5"))).stderr


@pytest.mark.parametrize("name", ["out", "out.gz"])
def test_finished_output_is_left_alone(name: str, tmp_path: Path) -> None:
    source, output = write_lines(tmp_path / "in", sentences(5)), tmp_path / name
    words = (*SAMPLE, "-i", source, "-o", output, "--resume")
    run(*words)
    before = (output.read_bytes(), output.stat().st_mtime_ns)
    assert "already finished" in run(*words).stderr
    write_lines(source, sentences(6))
    assert "the input has changed" in run(*words, status=1).stderr
    assert (output.read_bytes(), output.stat().st_mtime_ns) == before
    assert sorted(tmp_path.glob("[!.]*")) == [source, output]


def test_failures_before_the_interruption_still_count(tmp_path: Path) -> None:
    source, output = (
        write_lines(tmp_path / "in", ["a", "b " * 500, *sentences(600)]),
        tmp_path / "out",
    )
    words = (*SAMPLE, "-i", source, "-o", output, "--resume")
    fill_disk(words, 3000)
    assert "the first being line 2" in run(*words, status=3).stderr


def test_two_runs_cannot_share_an_output(tmp_path: Path) -> None:
    output = tmp_path / "out"
    with subprocess.Popen(command(*SAMPLE, "-o", output), stdin=subprocess.PIPE) as first:
        while first.poll() is None and not output.exists():
            time.sleep(0.01)
        assert "another xfrun" in run(*SAMPLE, "-o", output, "a", status=1).stderr
    assert first.returncode == 0
