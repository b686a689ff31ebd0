"""xfrun doctor."""

import re
import subprocess
import time
from pathlib import Path

import pytest
from conftest import DEVICE, command, run

LIBRARIES = "protobuf-c HDF5 zlib SentencePiece PCRE2 utf8proc Jansson Nettle libcurl".split()


@pytest.mark.device
def test_reports_versions_and_checks_each_device(tmp_path):
    done = run("doctor", env={"HF_HUB_CACHE": str(tmp_path / "new" / "hub")}, status=None)
    for library in LIBRARIES:
        assert re.search(rf"^  {library} +\d+\.\d+", done.stdout, re.M)
    assert str(tmp_path / "new" / "hub") in done.stdout
    assert not (tmp_path / "new").exists()
    assert re.search(r"^  cpu .*\n  self-check +passed", done.stdout, re.M)
    assert done.returncode == ("PROBLEM" in done.stdout)
    if DEVICE != "cpu":
        assert re.search(r"^  cuda:0 .*\n  self-check +passed", done.stdout, re.M), done.stdout
        assert done.returncode == 0


def test_says_why_there_is_no_card():
    report = run("doctor", env={"CUDA_VISIBLE_DEVICES": ""}, status=None).stdout
    assert re.search(r"^  (cards|PROBLEM) .*(driver|without CUDA|VISIBLE_DEVICES)", report, re.M)


def test_a_cache_that_cannot_be_written_is_a_problem(tmp_path):
    (tmp_path / "file").touch()
    env = {"HF_HUB_CACHE": str(tmp_path / "file" / "hub"), "HF_HUB_OFFLINE": "0"}
    assert re.search(r"PROBLEM +cannot write in .*HF_HOME", run("doctor", env=env, status=1).stdout)


def test_a_password_in_the_endpoint_is_not_shown():
    report = run("doctor", env={"HF_ENDPOINT": "http://me:secret@127.0.0.1"}, status=None).stdout
    assert "127.0.0.1" in report and "secret" not in report


def test_a_run_leaves_nothing_in_shared_memory():
    """Under LLVM's OpenMP a hasty exit would, so this is for the clang build."""
    start = time.time() - 1
    with subprocess.Popen(command("doctor"), stdout=subprocess.DEVNULL) as process:
        pass
    left = Path("/dev/shm").glob(f"*_{process.pid}_*")
    assert not [file for file in left if file.stat().st_mtime > start]
