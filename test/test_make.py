"""What make says about missing things, which GPU targets it picks, and the generated manuals."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from conftest import ROOT, XFRUN, run

COMMANDS = "translate generate score embed classify tokenize bench convert inspect doctor".split()


@pytest.fixture
def tools(tmp_path) -> Path:
    """A folder at the front of PATH, for stand-ins. It starts with a machine without cards."""
    folder = tmp_path / "a toolkit" / "bin"
    folder.mkdir(parents=True)
    fake(folder, "nvidia-smi", "exit 9")
    return folder


def fake(tools: Path, name: str, script: str) -> None:
    (tools / name).write_text(f"#!/bin/sh\n{script}\n")
    (tools / name).chmod(0o755)


def fake_nvcc(tools: Path, version: str) -> None:
    fake(tools, "nvcc", f"echo 'Cuda tools, release {version}, V1'; echo sm_80 sm_86 sm_89 sm_90")


def make(tools: Path, *arguments: str) -> subprocess.CompletedProcess[str]:
    path = f"{tools}:{os.environ['PATH']}"
    env = {"PATH": path, "CUDA_HOME": str(tools.parent), "BUILD": str(tools.parents[1] / "build")}
    return subprocess.run(["make", *arguments], cwd=ROOT, env=env, capture_output=True, text=True)


def test_missing_and_old_libraries_stop_make_at_once(tools, tmp_path):
    (tmp_path / "jansson.pc").write_text("Name: j\nDescription: j\nVersion: 2.7\n")
    fake(tools, "apt-get", f"touch '{tmp_path}/installed'")
    fake(tools, "pkg-config", f"PKG_CONFIG_LIBDIR='{tmp_path}' exec /usr/bin/pkg-config \"$@\"")
    done = make(tools, "CUDA=0")
    assert done.returncode != 0
    assert "Jansson: version 2.7 found, 2.13 or later needed" in done.stderr
    assert "HDF5: not found" in done.stderr
    assert re.search("apt-get install .*libhdf5-dev.*libjansson-dev", done.stderr)
    assert not list(tmp_path.rglob("*.o")) and not (tmp_path / "installed").exists()


def test_an_old_toolkit_is_named(tools):
    fake_nvcc(tools, "11.8")
    assert "CPU only: nvcc 11.8 is too old; install CUDA 12" in make(tools, "-n").stdout
    assert make(tools, "CUDA=1").returncode != 0


def test_a_card_without_a_toolkit_gets_advice(tools):
    fake(tools, "nvidia-smi", "echo 9.0")
    assert "an NVIDIA card but no nvcc; install CUDA" in make(tools, "-n", "NVCC=").stdout


@pytest.mark.parametrize(
    "cards, setting, expected",
    [
        ("", "", "compute_80 sm_90a"),
        ("9.0 9.0", "", "sm_90a"),
        ("8.6 7.5", "", "sm_86"),
        ("12.0", "", "compute_90"),
        ("8.6", "all", "compute_90 sm_80 sm_89 sm_90a"),
        ("", "sm_80,9.0", "sm_80 sm_90a"),
    ],
)
def test_gpu_targets(tools, cards, setting, expected):
    fake_nvcc(tools, "12.4")
    fake(tools, "nvidia-smi", f"printf '%s\\n' {cards}")
    commands = make(tools, "-n", f"CUDA_ARCH={setting}").stdout
    assert sorted(set(re.findall(r",code=(\w+)", commands))) == expected.split()


@pytest.mark.parametrize("version, expected", [("12.0", "sm_90"), ("12.1", "sm_90a")])
def test_hopper_products_need_cuda_12_1(tools, version, expected):
    fake_nvcc(tools, version)
    commands = make(tools, "-n", "CUDA_ARCH=90a").stdout
    assert set(re.findall(r",code=(\w+)", commands)) == {expected}


def test_test_gpu_fails_without_a_card(tools):
    env = {"PATH": f"{tools}:{os.environ['PATH']}"}
    script = [ROOT / "scripts" / "test_gpu.sh", XFRUN.parent]
    done = subprocess.run(script, env=env, capture_output=True, text=True)
    assert done.returncode == 1 and "needs an NVIDIA card" in done.stderr


def generated(name: str) -> Path:
    if not (XFRUN.parent / name).exists():
        pytest.skip(f"{name} is not beside the binary; make test builds it")
    return XFRUN.parent / name


def complete(*words: str) -> list[str]:
    script = '. "$0"; COMP_WORDS=(xfrun "$@"); COMP_CWORD=$#; _xfrun; echo "${COMPREPLY[@]}"'
    arguments = ["bash", "-c", script, generated("xfrun.bash"), *words]
    return subprocess.check_output(arguments, text=True).split()


@pytest.mark.parametrize("name", COMMANDS)
def test_the_manuals_have_every_option_of_help(name):
    options = re.findall(r"^  (?:-\w,|   ) (--[\w-]+)", run(name, "--help").stdout, re.M)
    page = generated("xfrun.1").read_text().replace("\\-", "-")
    assert f'.SS "{name} ' in page and all(f"\\fB{option}\\fR" in page for option in options)
    assert complete(name, "--") == options


def test_completion_of_commands_and_values():
    assert complete("tra") == ["translate", "transcribe"]
    assert complete("translate", "--dtype", "fp") == ["fp32", "fp16"]
    assert complete("translate", "--dtype", "=", "b") == ["bf16"]
    assert complete("translate", "--beam", "") == []


def test_a_gpu_bundle_asks_for_what_its_tests_link(tools, tmp_path):
    fake(tools, "apt-get", "exit 1")
    fake(tools, "sudo", "exit 1")
    fake(tools, "pkg-config", 'case "$*" in *cmocka*) exit 1;; esac; exec /usr/bin/pkg-config "$@"')
    done = make(tools, "gpu-bundle")
    assert done.returncode != 0 and "apt-get install libcmocka-dev" in done.stderr
    assert not list(tmp_path.rglob("*.o"))
