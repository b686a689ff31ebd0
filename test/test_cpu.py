"""What is particular to the CPU back end: its threads, and the types that it takes."""

import os
import subprocess

import pytest
from conftest import FIXTURES, XFRUN, run
from sample_text import as_text, sentences

TRANSLATE = ["translate", "-m", str(FIXTURES / "t5"), "--from", "en", "--to", "de"]
ON_CPU = [*TRANSLATE, "--device", "cpu"]


def test_int8_results_do_not_depend_on_batch_or_threads() -> None:
    def scored(*options: object) -> str:
        return run(*ON_CPU, "--format", "jsonl", *options, stdin=as_text(sentences(30))).stdout

    alone = scored("--quantize", "int8", "--batch", 1)
    assert scored("--quantize", "int8", "--threads", 3) == alone
    assert scored() != alone


def test_the_default_thread_count_follows_the_affinity_mask() -> None:
    core = min(os.sched_getaffinity(0))
    words = ["taskset", "-c", str(core), str(XFRUN), *ON_CPU, "the house"]
    assert "1 thread)" in subprocess.run(words, capture_output=True, text=True, check=True).stderr


@pytest.mark.parametrize("options", [("--quantize", "fp8"), ("--dtype", "fp16")])
def test_types_that_the_cpu_lacks_are_refused(options: tuple[str, str]) -> None:
    done = run(*ON_CPU, *options, "the house", status=None)
    assert done.returncode in (1, 2) and done.stdout == ""
    assert options[1] in done.stderr.lower()
