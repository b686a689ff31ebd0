"""The job-array script on a real Slurm. Run it under scripts/cluster/with-local-slurm.sh."""

import gzip
import os
import subprocess
import time
from pathlib import Path

import pytest
from conftest import ROOT, command, run
from sample_text import GPT2, as_text, sentences, write_lines

pytestmark = pytest.mark.skipif(
    "XFRUN_LOCAL_SLURM" not in os.environ, reason="needs scripts/cluster/with-local-slurm.sh"
)
# The stop string must reach xfrun as text, through two shells and sbatch.
SAMPLE = (
    "generate",
    "-m",
    GPT2,
    "--device",
    "cpu",
    "--top-k",
    20,
    "--max-tokens",
    24,
    "--stop",
    "$(exit 9) '\"; *",
)


def array(source: Path, output: Path, *options: object) -> list[str]:
    script = ROOT / "scripts" / "cluster" / "slurm-array.sh"
    return [
        str(script),
        "-n",
        "3",
        "-r",
        "1",
        "-i",
        str(source),
        "-o",
        str(output),
        "--",
        *command(*SAMPLE, *options),
    ]


def finish(words: list[str]) -> subprocess.CompletedProcess[str]:
    return subprocess.run(words, capture_output=True, text=True, timeout=300, check=False)


def test_killed_task_is_resumed(tmp_path: Path) -> None:
    source = write_lines(tmp_path / "the corpus", sentences(20000))
    output = tmp_path / "100%a out.jsonl.gz"
    part = tmp_path / f"{output.name}.parts" / f"2-{output.name}"
    with subprocess.Popen(array(source, output), stderr=subprocess.PIPE, text=True) as script:
        assert script.stderr
        job = script.stderr.readline().split()[2]
        while script.poll() is None and not (part.exists() and part.stat().st_size):
            time.sleep(0.005)
        subprocess.run(["scancel", "--full", "--signal=KILL", f"{job}_2"], check=True)
        messages = script.stderr.read()
    assert script.returncode == 0, messages
    assert "runs shards 2\n" in messages
    expected = run(*SAMPLE, "-i", source, "--format", "jsonl").stdout
    assert gzip.decompress(output.read_bytes()).decode() == expected
    assert sorted(tmp_path.iterdir()) == [output, source]


def test_failed_line_shows_in_the_exit_status(tmp_path: Path) -> None:
    source, output = tmp_path / "in", tmp_path / "out"
    source.write_bytes(as_text([*sentences(5), "b " * 500, "Ċ"]).strip().encode("utf-16"))
    done = finish(array(source, output))
    assert done.returncode == 3
    assert "line 6: " in done.stderr
    assert output.read_bytes().decode() == run(*SAMPLE, "-i", source, status=3).stdout


def test_wrong_usage_is_not_retried(tmp_path: Path) -> None:
    source = write_lines(tmp_path / "in", sentences(5))
    done = finish(array(source, tmp_path / "out", "--baem", 4))
    assert (done.returncode, done.stderr.count("runs shards")) == (2, 1)
    assert "did you mean --beam?" in done.stderr


def test_short_shard_is_not_merged(tmp_path: Path) -> None:
    source, output = write_lines(tmp_path / "in", sentences(6)), tmp_path / "out"
    parts = tmp_path / "out.parts"
    parts.mkdir()
    for shard, count in ((1, 2), (2, 1), (3, 2)):
        write_lines(parts / f"{shard}-out", ["x"] * count)
        write_lines(parts / f"{shard}.status", ["0"])
    assert "has 1 lines, not 2" in finish(array(source, output)).stderr
    assert "another input or command" in finish(array(source, output, "--seed", 1)).stderr
    assert not output.exists()
