"""A file with content is never lost before its replacement is whole, nor to an empty input."""

import gzip
import json
import os
import shutil
import subprocess
import time
from pathlib import Path

import pytest
from conftest import command, fill_disk, run
from sample_text import BERT, GPT2, MARIAN, T5, as_lines, as_text, sentences, write_lines

SAMPLE = ("generate", "-m", GPT2, "--max-tokens", 6, "--top-k", 20, "--batch", 4)
BENCH = ("bench", "--shape", "tiny", "--seq-len", 4, "--warmup", 0, "--repeat", 1)
OLD = "a week of work\n"


@pytest.fixture
def source(tmp_path: Path) -> Path:
    return write_lines(tmp_path / "in", sentences(600))


@pytest.fixture
def output(tmp_path: Path) -> Path:
    (tmp_path / "out").write_text(OLD)
    return tmp_path / "out"


def names(folder: Path) -> list[str]:
    """Without the hidden receipts that a file system with no extended attributes has."""
    return sorted(path.name for path in folder.iterdir() if path.suffix != ".xfrun")


def wait_for(path: Path, process: subprocess.Popen) -> None:
    while process.poll() is None and not (path.exists() and path.stat().st_size):
        time.sleep(0.002)


def test_an_output_that_is_piped_in_is_read_whole(tmp_path: Path) -> None:
    file = write_lines(tmp_path / "f", sentences(20000))  # more than a pipe holds
    expected = run("tokenize", "-m", GPT2, "-i", file).stdout
    with subprocess.Popen(["cat", file], stdout=subprocess.PIPE) as cat:
        subprocess.run(command("tokenize", "-m", GPT2, "-o", file), stdin=cat.stdout, check=True)
    assert file.read_text() == expected
    assert names(tmp_path) == ["f"]


@pytest.mark.parametrize(
    ("content", "status", "cause"),
    [
        (b"", 1, "the input is empty"),
        (b"\n \n", 1, "the input is empty"),
        (b"sch\xf6n\n", 1, "no line gave a result"),
        (b'{"text": "a"}\n', 2, "looks like JSON"),
        (gzip.compress(b"a\n" * 9)[:-6], 1, "cut off"),
    ],
    ids=["empty", "blank", "all failed", "usage", "damaged"],
)
def test_a_run_without_a_result_changes_nothing(content, status, cause, output, tmp_path) -> None:
    (tmp_path / "in").write_bytes(content)
    assert cause in run(*SAMPLE, "-i", tmp_path / "in", "-o", output, status=status).stderr
    assert (output.read_text(), names(tmp_path)) == (OLD, ["in", "out"])
    assert cause in run(*SAMPLE, "-o", output, stdin=content, status=status).stderr
    assert output.read_text() == OLD


def test_wrong_usage_at_the_first_line_leaves_no_file(tmp_path: Path) -> None:
    run(*SAMPLE, "-o", tmp_path / "out", stdin='{"text": "a"}\n', status=2)
    assert not names(tmp_path)


def test_an_empty_job_can_be_repeated(tmp_path: Path) -> None:
    for _ in range(2):
        run(*SAMPLE, "-o", tmp_path / "out.gz")
    assert names(tmp_path) == ["out.gz"]


@pytest.mark.parametrize("again", [(), ("--resume",)])
def test_a_replacement_is_resumed_and_then_takes_over(again, source, output, tmp_path) -> None:
    output.chmod(0o640)
    words = (*SAMPLE, "-i", source, "-o", output)
    fill_disk(words, 5000)
    assert output.read_text() == OLD
    assert (tmp_path / "out.unfinished").exists()
    assert "resuming" in run(*words, *again).stderr
    assert output.read_text() == run(*SAMPLE, "-i", source).stdout
    assert (output.stat().st_mode & 0o777, names(tmp_path)) == (0o640, ["in", "out"])


def test_the_same_command_goes_on_and_another_starts_over(source, tmp_path) -> None:
    output = tmp_path / "out"
    words = (*SAMPLE, "-i", source, "-o", output)
    fill_disk(words, 5000)
    begun = output.read_bytes()
    run(*SAMPLE, "-o", output, status=1)
    run(*SAMPLE, "-o", output, stdin="{\n", status=2)
    assert output.read_bytes() == begun
    assert f"after {begun.count(10)} lines" in run(*words).stderr
    assert output.read_bytes().decode() == run(*SAMPLE, "-i", source).stdout

    output.unlink()
    fill_disk(words, 5000)
    assert "resuming" not in run(*words, "--seed", 1).stderr
    assert output.read_bytes().decode() == run(*SAMPLE, "-i", source, "--seed", 1).stdout
    assert names(tmp_path) == ["in", "out"]


def test_a_pipe_is_never_taken_for_the_same_input(tmp_path: Path) -> None:
    output = tmp_path / "out"
    run(*SAMPLE, "-o", output, stdin=gzip.compress(b"one\n")[:-6], status=1)
    assert len(as_lines(output.read_text())) == 1
    run(*SAMPLE, "-o", output, stdin="The house\nBerlin\n")
    assert output.read_text() == run(*SAMPLE, stdin="The house\nBerlin\n").stdout


def test_lines_of_others_under_a_marker_are_not_continued(source, tmp_path) -> None:
    output = tmp_path / "out"
    words = (*SAMPLE, "-i", source, "-o", output)
    fill_disk(words, 5000)
    shutil.copy(source, output)
    assert "something else has changed it" in run(*words, "--resume", status=1).stderr
    run(*words)
    assert output.read_bytes().decode() == run(*SAMPLE, "-i", source).stdout


def test_a_file_with_the_markers_name_is_spared(tmp_path: Path) -> None:
    (tmp_path / "out.unfinished").write_text(OLD)
    assert "in the way" in run(*SAMPLE, "-o", tmp_path / "out", "a", status=1).stderr
    assert (tmp_path / "out.unfinished").read_text() == OLD


def test_resume_checks_a_finished_output(tmp_path: Path) -> None:
    source, output = write_lines(tmp_path / "in", ["a", "b " * 500, "c"]), tmp_path / "out"

    def resume(model: Path = GPT2, lines: Path = source, beam: int = 1, *, status: int) -> str:
        words = ("-m", model, "-i", lines, "--beam", beam, "--max-tokens", 3, "-o", output)
        return run("generate", *words, "--resume", status=status).stderr

    resume(status=3)
    before = output.read_bytes()
    assert "already finished" in resume(status=3)
    other = write_lines(tmp_path / "other", "xyz")
    assert "the input has changed" in resume(lines=other, status=1)
    assert "the model has changed" in resume(model=T5, status=1)
    assert "--beam has changed" in resume(beam=2, status=1)
    assert output.read_bytes() == before
    output.write_bytes(before.swapcase() + b" ")
    assert "changed since it was finished" in resume(status=1)
    output.unlink()
    output.write_bytes(b"x\ny\nz\n")
    resume(status=1)


def test_a_receipt_may_lie_in_a_hidden_file(source, tmp_path) -> None:
    words = (*SAMPLE, "-i", source, "-o", tmp_path / "out", "--resume")
    run(*words)
    if not (tmp_path / ".out.xfrun").exists():
        (tmp_path / ".out.xfrun").write_bytes(os.getxattr(tmp_path / "out", "user.xfrun"))
        os.removexattr(tmp_path / "out", "user.xfrun")
    assert "already finished" in run(*words).stderr


@pytest.mark.parametrize("link", [os.symlink, os.link])
def test_a_link_does_not_pass_the_lock(link, output, tmp_path) -> None:
    link(output, tmp_path / "link")
    with subprocess.Popen(command(*SAMPLE, "-o", output), stdin=subprocess.PIPE) as first:
        wait_for(tmp_path / "out.unfinished", first)
        assert "another xfrun" in run(*SAMPLE, "-o", tmp_path / "link", "a", status=1).stderr
        first.communicate(b"The house\n")
    assert output.read_text() == run(*SAMPLE, stdin="The house\n").stdout
    assert names(tmp_path) == ["link", "out"]


def test_a_symbolic_link_is_written_through(source, tmp_path) -> None:
    (tmp_path / "disk").mkdir()
    link = tmp_path / "link"
    link.symlink_to("disk/out")
    fill_disk((*SAMPLE, "-i", source, "-o", link), 5000)
    assert (tmp_path / "link.unfinished").exists()
    assert "resuming" in run(*SAMPLE, "-i", source, "-o", link).stderr
    run(*SAMPLE, "-o", link, stdin="a\n")
    assert link.is_symlink() and len(as_lines(link.read_text())) == 1
    assert (names(tmp_path), names(tmp_path / "disk")) == (["disk", "in", "link"], ["out"])


def test_streams_are_written_directly(output, tmp_path) -> None:
    (tmp_path / "link").symlink_to("/dev/stdout")
    for name in ("/dev/stdout", "/proc/self/fd/1", tmp_path / "link"):
        with output.open("ab") as file:
            subprocess.run(
                command("tokenize", "-m", GPT2, "a", "-o", name), stdout=file, check=True
            )
    assert output.read_text() == OLD + run("tokenize", "-m", GPT2, "a").stdout * 3


@pytest.mark.parametrize("closed", [(2,), (0, 1, 2)])
def test_messages_never_land_in_the_output(closed: tuple[int, ...], tmp_path: Path) -> None:
    source, output = write_lines(tmp_path / "in", ["a", "b " * 500]), tmp_path / "out"
    for words in (("-i", source), ("a", "b " * 500)):
        done = subprocess.run(
            command(*SAMPLE, *words, "-o", output), preexec_fn=lambda: [*map(os.close, closed)]
        )
        assert done.returncode == 3
        assert output.read_text() == run(*SAMPLE, *words, status=3).stdout
    with output.open("ab") as file:
        assert subprocess.run(command(*SAMPLE, "a", "-o", output), stderr=file).returncode == 2


def test_an_input_rewritten_during_the_run_fails_it(tmp_path: Path) -> None:
    source = write_lines(tmp_path / "in", ["a a"] * 400_000)
    words = command("tokenize", "-m", GPT2, "-i", source)
    # The run cannot get far ahead of a reader that does not read.
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as job:
        first = job.stdout.readline()
        with source.open("r+") as file:
            file.write(as_text(["b b"] * 400_000))
        rest, messages = job.communicate()
    assert job.returncode == 1 and b"changed while it was being read" in messages
    assert set(rest.splitlines(keepends=True)) == {first}


def test_files_of_the_model_are_spared(tmp_path: Path) -> None:
    model = shutil.copytree(MARIAN, tmp_path / "model")
    (model / "tf_model.h5").write_text(OLD)
    (model / "vocab.json").rename(tmp_path / "blob")
    (model / "vocab.json").symlink_to(tmp_path / "blob")
    before = {path: path.read_bytes() for path in model.iterdir()}
    for path in [*before, tmp_path / "blob"]:
        words = ("translate", "-m", model, "--format", "text", "a", "-o", path)
        assert "model's folder" in run(*words, status=2).stderr
    run("convert", "-m", model, "-o", model / "tf_model.h5", status=2)
    run("bench", "-m", model, "--seq-len", 4, "--outputs", model / "config.json", status=2)
    assert before == {path: path.read_bytes() for path in model.iterdir()}
    for _ in range(2):
        run("translate", "-m", model, "--max-tokens", 3, "a", "-o", model / "predictions.txt")


def test_convert_replaces_only_with_a_whole_file(tmp_path: Path) -> None:
    old, link = tmp_path / "old.pb", tmp_path / "link.pb"
    old.write_text(OLD)
    old.chmod(0o600)
    link.symlink_to(old)
    fill_disk(("convert", "-m", BERT, "-o", link), 2000)
    assert old.read_text() == OLD
    run("convert", "-m", BERT, "-o", link)
    run("inspect", "-m", old)
    assert link.is_symlink() and old.stat().st_mode & 0o777 == 0o600
    assert names(tmp_path) == ["link.pb", "old.pb"]


def test_bench_replaces_only_with_whole_outputs(output: Path, tmp_path: Path) -> None:
    words = (*BENCH, "--batch", 16, "--outputs", output)
    fill_disk(words, 1100)  # LLVM's OpenMP library needs a kilobyte for a file of its own
    assert (output.read_text(), names(tmp_path)) == (OLD, ["out"])
    run(*words)
    assert [json.loads(line)["batch"] for line in as_lines(output.read_text())] == [16] * 16
    output.write_text(run(*BENCH, "--format", "json").stdout)
    assert "would overwrite" in run(*words, "--baseline", output, status=2).stderr


def test_failed_lines_are_not_lost_by_piping_a_file_onto_itself(tmp_path: Path) -> None:
    content, path = b"the house\ncaf\xe9 is good\n", tmp_path / "both"
    path.write_bytes(content)
    done = subprocess.run(command(*SAMPLE, "-o", path), input=content, capture_output=True)
    assert done.returncode == 1
    assert b"seems to be the input too" in done.stderr
    assert path.read_bytes() == content
