"""convert and inspect, and the promise that files of format version 1 stay readable."""

import contextlib
import json
import os
import re
import resource
import shutil
import signal
import struct
import subprocess
import time
from pathlib import Path

import pytest
from conftest import FIXTURES, ROOT, command, id_lines, run, run_jsonl
from expected import expected, having, marked
from weight_files import (
    CONTAINERS,
    VERSION_1,
    Record,
    convert,
    field,
    file_of,
    inspect,
    read_records,
)

T5 = FIXTURES / "t5"
SENTENCES = "The house is wonderful.\nA cat sat on the mat.\n"


def answers(name: str, model: Path, *options: str) -> str:
    verb = "generate" if "searches" in expected(name) else "embed"
    limit = ["--max-tokens", "6"] if verb == "generate" else []
    inputs = id_lines([[5, 9, 33, 7, 2], [41, 12]])
    out = run(
        verb, "-m", model, "--ids", "--format", "jsonl", *limit, *options, stdin=inputs
    ).stdout
    assert out.count("\n") == 2
    return out


@pytest.mark.parametrize(
    "name", [marked(name in ("gemma3", "qwen3-moe", "modernbert"), name) for name in having("kind")]
)
def test_every_family_survives_all_three_containers(name: str, tmp_path: Path) -> None:
    first = convert(FIXTURES / name, tmp_path / "first.pb")
    last = convert(
        convert(convert(first, tmp_path / "a.h5"), tmp_path / "b.pb.gz"), tmp_path / "c.pb"
    )
    assert last.read_bytes() == first.read_bytes()
    assert answers(name, tmp_path / "a.h5") == answers(name, FIXTURES / name)


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_file_translates_text_on_its_own_under_any_name(container: str, tmp_path: Path) -> None:
    options = ["--from", "en", "--to", "de"]
    model = convert(T5, tmp_path / f"model.{container}").rename(tmp_path / "nameless")
    assert os.listdir(tmp_path) == ["nameless"]
    wanted = run_jsonl("translate", "-m", T5, *options, stdin=SENTENCES)
    assert run_jsonl("translate", "-m", model, *options, stdin=SENTENCES) == wanted


def test_files_do_not_depend_on_the_time(tmp_path: Path) -> None:
    first = [convert(T5, tmp_path / f"a.{ending}").read_bytes() for ending in CONTAINERS]
    time.sleep(1)
    assert [convert(T5, tmp_path / f"b.{ending}").read_bytes() for ending in CONTAINERS] == first


def test_the_writer_follows_the_document(tmp_path: Path) -> None:
    path = convert(T5, tmp_path / "model.pb", "--quantize", "int8")
    assert file_of(read_records(path)) == path.read_bytes()


@pytest.mark.parametrize("container", CONTAINERS)
def test_version_1_files_still_work(container: str, tmp_path: Path) -> None:
    """These files are never made again. They were converted from the t5 fixture, with a tensor in
    each type, and the results are those of transformers for that checkpoint."""
    model, cases = VERSION_1 / f"model.{container}", (VERSION_1 / "results.json").read_text()
    options = ["--raw", "--dtype", "fp32", "--from", "en", "--to", "de"]
    for case in json.loads(cases):
        (found,) = run_jsonl("translate", "-m", model, *options, case["input"])
        assert (found["ids"], found["text"]) == (case["ids"], case["text"])
    again = convert(model, tmp_path / "again.pb")
    assert read_records(again) == read_records(VERSION_1 / "model.pb")


def is_matrix(name: str) -> bool:
    return name.endswith((".weight", ".embedding")) and not name.startswith("head.")


@pytest.mark.parametrize(
    ("flag", "kind", "relative", "of_row"),
    [
        ("--dtype", "fp16", 2**-11, 2**-20),
        ("--dtype", "bf16", 2**-8, 0),
        ("--quantize", "int8", 0, 1 / 254),
        ("--quantize", "fp8", 2**-4, 2**-18),
    ],
)
def test_narrower_types(
    flag: str, kind: str, relative: float, of_row: float, tmp_path: Path
) -> None:
    """Matrices are rounded to the nearest value of the type, and nothing else changes."""
    source = convert(FIXTURES / "bert-token", tmp_path / "source.pb")
    narrow = convert(convert(source, tmp_path / "narrow.h5", flag, kind), tmp_path / "narrow.pb")
    wide = read_records(convert(narrow, tmp_path / "wide.pb", "--dtype", "fp32"))
    before, after = read_records(source), read_records(narrow)
    assert before.keys() == after.keys() and any(map(is_matrix, before))
    for name, record in before.items():
        if not is_matrix(name):
            assert after[name] == record
            continue
        assert (after[name].type, wide[name].type) == (kind, "fp32")
        old, new, size = record.floats(), after[name].floats(), record.columns
        assert wide[name].floats() == pytest.approx(new, rel=1e-6)
        for start in range(0, len(old), size):
            slack = max(map(abs, old[start : start + size])) * of_row
            pairs = zip(old[start : start + size], new[start : start + size])
            assert all(abs(a - b) <= (abs(a) * relative + slack) * 1.001 for a, b in pairs), name


@pytest.mark.device
def test_quantising_ahead_equals_quantising_at_load(tmp_path: Path) -> None:
    source = FIXTURES / "marian-64"
    stored = convert(source, tmp_path / "model.pb", "--quantize", "int8")
    assert answers("marian-64", stored) == answers("marian-64", source, "--quantize", "int8")


@pytest.mark.parametrize(
    ("value", "options", "words"),
    [
        (1e6, ["--dtype", "fp16"], "too large for fp16"),
        (float("nan"), ["--quantize", "int8"], "NaN"),
    ],
)
def test_values_that_do_not_fit(
    value: float, options: list[str], words: str, tmp_path: Path
) -> None:
    records = read_records(VERSION_1 / "model.pb")
    name = "decoder.0.ff.up.weight"
    shape = records[name].rows, records[name].columns
    records[name] = Record(5, struct.pack("<f", value) * (shape[0] * shape[1]), "fp32", *shape)
    (tmp_path / "in.pb").write_bytes(file_of(records))
    done = run("convert", "-m", "in.pb", "-o", "out.h5", *options, status=1, cwd=tmp_path)
    assert words in done.stderr and name in done.stderr
    assert os.listdir(tmp_path) == ["in.pb"]


@pytest.mark.parametrize("container", CONTAINERS)
def test_a_full_disk_leaves_the_old_file_and_nothing_else(container: str, tmp_path: Path) -> None:
    """A limit on the size of files stands in for the disk."""
    out = convert(T5, tmp_path / f"out.{container}")
    size = out.stat().st_size
    out.write_text("old")
    # LLVM's OpenMP library needs a kilobyte for a file of its own.
    for room in (1500, 5000, size // 2, size - 3000, size - 1):
        done = subprocess.run(
            command("convert", "-m", T5, "-o", out),
            capture_output=True,
            text=True,
            preexec_fn=lambda room=room: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
            check=False,
        )
        assert done.returncode == 1, (room, done.stderr)
        assert done.stderr == f"xfrun: error: cannot write {out}: File too large\n"
        assert os.listdir(tmp_path) == [out.name] and out.read_text() == "old"


def is_being_written(folder: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        return any(path.stat().st_size for path in folder.glob("*.partial"))
    return False


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_an_interruption_leaves_nothing(number: int, tmp_path: Path) -> None:
    records = read_records(VERSION_1 / "model.pb")
    records["ballast"] = Record(4, os.urandom(8 << 20))  # to keep it busy for a while
    (tmp_path / "in.pb").write_bytes(file_of(records))
    arguments, out = command("convert", "-m", "in.pb", "-o", "out.pb.gz"), tmp_path / "out.pb.gz"
    for _ in range(10):  # on a busy machine the signal can come too late
        out.unlink(missing_ok=True)
        with subprocess.Popen(arguments, cwd=tmp_path, stderr=subprocess.PIPE) as job:
            while job.poll() is None and not is_being_written(tmp_path):
                time.sleep(0.001)
            job.send_signal(number)
            job.communicate()  # the pipe stays open until the file has been removed
        if not out.exists():
            break
    assert job.returncode == -number
    assert os.listdir(tmp_path) == ["in.pb"]


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["-m", "in.pb"], 2, "-o"),
        (["-o", "out.pb"], 2, "-m"),
        (["-m", "in.pb", "-o", "out.bin"], 2, ".pb, .pb.gz, .h5 or .hdf5"),
        (["-m", "in.pb", "-o", "./in.pb"], 2, "the model itself"),
        (["-m", "in.pb", "-o", "out.pb", "--dtype", "fp16", "--quantize", "int8"], 2, "give one"),
        (["-m", "in.pb", "-o", "absent/out.pb"], 1, "absent/out.pb: No such file"),
        (["-m", "in.pb", "-o", "folder.pb"], 1, "not a regular file"),
        (["-m", "absent.pb", "-o", "out.pb"], 1, "absent.pb: No such file"),
    ],
)
def test_mistakes(arguments: list[str], status: int, words: str, tmp_path: Path) -> None:
    shutil.copy(VERSION_1 / "model.pb", tmp_path / "in.pb")
    (tmp_path / "folder.pb").mkdir()
    message = run("convert", *arguments, status=status, cwd=tmp_path).stderr
    assert words in message and message.count("\n") == 1
    assert sorted(os.listdir(tmp_path)) == ["folder.pb", "in.pb"]


def tool(name: str, *arguments: object, stdin: bytes = b"") -> bytes:
    if not shutil.which(name):
        pytest.skip(f"{name} is not installed")
    words = [name, *map(str, arguments)]
    return subprocess.run(words, input=stdin, capture_output=True, check=True).stdout


def test_protoc_decodes_and_rebuilds_the_file() -> None:
    content, schema = (VERSION_1 / "model.pb").read_bytes(), [f"-I{ROOT}/proto", "xfrun.proto"]
    text = tool("protoc", "--decode=xfrun.WeightFile", *schema, stdin=content)
    assert b'name: "encoder.embedding"' in text
    assert tool("protoc", "--encode=xfrun.WeightFile", *schema, stdin=text) == content


@pytest.mark.parametrize("kind", ["fp32", "fp16", "bf16"])
def test_h5dump_shows_the_values(kind: str, tmp_path: Path) -> None:
    model, name = convert(T5, tmp_path / "model.h5", "--dtype", kind), "encoder.0.self.q.weight"
    assert b'(0): "rms"' in tool("h5dump", "-g", "/description", model)
    text = tool("h5dump", "-A", "0", "-y", "-m", "%.9g", "-d", f"/tensors/{name}", model).decode()
    values = re.findall(r"[-+.e\d]+", text.split("DATA {")[1])
    wanted = read_records(convert(model, tmp_path / "model.pb"))[name].floats()
    assert [float(value) for value in values] == pytest.approx(wanted, rel=1e-5)


def test_inspect(tmp_path: Path) -> None:
    model = convert(T5, tmp_path / "model.pb")
    records, shown = read_records(model), inspect(model)
    assert shown | {"format": ""} == inspect(T5) | {"format": ""}
    assert (shown["format"], shown["family"]) == ("xfrun protobuf", "t5")
    assert shown["kind"] == "encoder-decoder" and "en to de" in shown["languages"]
    assert int(shown["parameters"]) == sum(x.rows * x.columns for x in records.values())
    assert (shown["decoder.vocabulary"], shown["tasks.0.search.beams"]) == ("199", "4")


def test_inspect_does_not_pass_on_control_characters(tmp_path: Path) -> None:
    records = read_records(VERSION_1 / "model.pb") | {"family": field("a\n\x1b[2Jb")}
    (tmp_path / "model.pb").write_bytes(file_of(records))
    assert inspect(tmp_path / "model.pb")["family"] == r"a\x0a\x1b[2Jb"
