"""xfrun transcribe with tiny random WeNet and wav2vec2 models."""

import difflib
import json
import os
import select
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
from conftest import DEVICE, FIXTURES, command, outside_data, run, run_jsonl
from recordings import RATE, syllables, write_wav

NAMES = ["wenet-u2pp", "wenet-6", "wenet-8", "wav2vec2", "wav2vec2-stable"]
KNOWN = {name: json.loads((FIXTURES / name / "answers.json").read_text()) for name in NAMES}
U2 = "wenet-u2pp"
SAMPLES = [syllables(seconds, seed) for seed, seconds in enumerate(KNOWN[U2]["seconds"])]
HEADER = 44


def words(name: str | Path, *flags: object) -> list[object]:
    return ["transcribe", "-m", FIXTURES / name, "--dtype", "fp32", *flags]


def ids(records: list[dict[str, Any]]) -> list[list[int]]:
    return [record["ids"] for record in records]


def endless(wav: Path) -> bytes:
    """As a recorder writes it, before it knows the length."""
    data = wav.read_bytes()
    return data[: HEADER - 4] + b"\xff" * 4 + data[HEADER:]


@pytest.fixture(scope="module")
def clips(tmp_path_factory) -> list[Path]:
    folder = tmp_path_factory.mktemp("clips")
    return [write_wav(folder / f"{i}.wav", samples) for i, samples in enumerate(SAMPLES)]


@pytest.mark.device
@pytest.mark.parametrize(
    ("name", "flags"), [(name, flags) for name in NAMES for flags in KNOWN[name]["answers"]]
)
def test_the_references_answers(name, flags, clips):
    records = run_jsonl(*words(name, *flags.split()), *clips)
    for record, answer in zip(records, KNOWN[name]["answers"][flags], strict=True):
        assert {key: record[key] for key in answer} == answer


@pytest.mark.device
@pytest.mark.parametrize("flags", [flags for flags in KNOWN[U2]["answers"] if "--chunk" in flags])
def test_a_pipe_gives_the_references_answers(flags, clips):
    [record] = run_jsonl(*words(U2, *flags.split()), "-", stdin=endless(clips[-1]))
    answer = KNOWN[U2]["answers"][flags][-1]
    assert (record["ids"], record["text"]) == (answer["ids"], answer["text"])
    assert record["duration"] == KNOWN[U2]["seconds"][-1]


@pytest.mark.device
@pytest.mark.parametrize("mode", ["greedy", "beam", "rescore"])
@pytest.mark.parametrize(
    ("case", "flags"),
    [("full", ""), ("chunk16", "--chunk 16"), ("chunk4_left2", "--chunk 4 --left-chunks 2")],
)
def test_wenets_own_answers(mode, case, flags):
    folder = outside_data("XFRUN_SPEECH_DIR")
    files = json.loads((folder / "wenet-tiny" / "expected.json").read_text())["files"]
    method = {"greedy": "ctc_greedy_search", "beam": "ctc_prefix_beam_search"}
    paths = [folder / "clips" / name for name in files]
    records = run_jsonl(*words(folder / "wenet-tiny", "--ctc", mode, *flags.split()), *paths)
    wanted = [file[case][method.get(mode, "attention_rescoring")] for file in files.values()]
    assert ids(records) == [each["tokens"] for each in wanted]


@pytest.mark.device
@pytest.mark.parametrize(
    "precision",
    ["--quantize int8", *(["--dtype fp16", "--dtype bf16"] if DEVICE != "cpu" else [])],
)
@pytest.mark.parametrize(
    ("name", "flags"),
    [
        (U2, "--ctc rescore"),
        (U2, "--ctc rescore --chunk 16"),
        ("wenet-6", ""),
        ("wav2vec2", "--timestamps word"),
        ("wav2vec2-stable", "--timestamps word"),
    ],
)
def test_less_precision_changes_few_units(name, flags, precision, clips):
    """Random weights make many near-ties. Two different clips share under a third."""
    given = ["transcribe", "-m", FIXTURES / name, *flags.split(), *precision.split()]
    records = run_jsonl(*given, *clips[:-1], "-", stdin=endless(clips[-1]))
    heard, wanted = (
        [unit for each in ids(source) for unit in each]
        for source in (records, KNOWN[name]["answers"][flags])
    )
    assert difflib.SequenceMatcher(None, heard, wanted, autojunk=False).ratio() > 0.75


@pytest.mark.device
@pytest.mark.parametrize("name", [U2, "wav2vec2"])
def test_the_batch_changes_nothing(name, clips):
    given = ["transcribe", "-m", FIXTURES / name, "--reproducible", "--beam", 4]
    assert ids(run_jsonl(*given, *clips * 3)) == ids(run_jsonl(*given, "--batch", 1, *clips)) * 3


@pytest.mark.parametrize(("name", "form"), [(U2, "pb"), ("wenet-6", "h5"), ("wav2vec2", "pb.gz")])
def test_converted_and_8_bit_weights(name, form, clips, tmp_path):
    flags, answers = list(KNOWN[name]["answers"].items())[-1]
    file = tmp_path / f"model.{form}"
    run("convert", "-m", FIXTURES / name, "-o", file)
    records = run_jsonl(*words(file, *flags.split()), *clips)
    assert [record["text"] for record in records] == [answer["text"] for answer in answers]
    run("convert", "-m", FIXTURES / name, "-o", file, "--quantize", "int8")
    assert "% int8" in run("inspect", "-m", file).stdout
    at_load = run("transcribe", "-m", FIXTURES / name, "--quantize", "int8", *clips).stdout
    assert run("transcribe", "-m", file, *clips).stdout == at_load


@pytest.mark.device
@pytest.mark.parametrize(
    ("mode", "held_back"), [("greedy", []), ("rescore", [0] * 2 * RATE)], ids=["chunk", "pause"]
)
def test_a_pipe_is_answered_as_it_comes(mode, held_back, tmp_path):
    """Three chunks of 16 read 195 frames of features. Rescoring waits for a pause."""
    wav = write_wav(tmp_path / "a.wav", SAMPLES[-1][: 194 * 160 + 400] + held_back)
    flags = words(U2, "--ctc", mode, "--chunk", 16)
    wanted = run(*flags, wav).stdout.strip().encode()
    assert len(wanted) > 10
    with subprocess.Popen(command(*flags), stdin=subprocess.PIPE, stdout=subprocess.PIPE) as child:
        assert child.stdin
        assert child.stdout
        child.stdin.write(endless(wav))
        child.stdin.flush()
        early = b""
        while len(early) < len(wanted) and select.select([child.stdout], [], [], 60)[0]:
            early += os.read(child.stdout.fileno(), 4096) or b"(the end)"
        rest, _ = child.communicate()
    assert (early, rest, child.returncode) == (wanted, b"\n", 0)


def test_a_pipe_goes_on_past_the_models_positions(tmp_path):
    wav = write_wav(tmp_path / "long.wav", SAMPLES[-1] * 40)
    flags = words(U2, "--chunk", 16, "--left-chunks", 1, "--timestamps", "word", "--beam", 2)
    [record] = run_jsonl(*flags, "-", stdin=endless(wav))
    starts = [word["start"] for word in record["words"]]
    assert starts == sorted(starts)
    assert {int(start / 10) for start in starts} == set(range(22))


@pytest.mark.device
@pytest.mark.parametrize("name", [U2, "wav2vec2"])
def test_a_long_recording_is_cut_in_its_pause(name, tmp_path):
    before, after = SAMPLES[-1] * 3, SAMPLES[2] * 6
    whole = before + [0] * 6400 + after
    [record] = run_jsonl(*words(name, "--timestamps", "word"), write_wav(tmp_path / "a.wav", whole))
    cuts = range(len(before) + 1600, len(before) + 4801, 160)
    firsts = [write_wav(tmp_path / f"{cut}.wav", whole[:cut]) for cut in cuts]
    heard = dict(zip(cuts, ids(run_jsonl(*words(name), *firsts)), strict=True))
    fitting = [cut for cut in cuts if record["ids"][: len(heard[cut])] == heard[cut]]
    assert fitting
    seconds = [write_wav(tmp_path / f"{cut}.wav", whole[cut:]) for cut in fitting]
    rests = ids(run_jsonl(*words(name), *seconds))
    assert record["ids"] in [heard[cut] + rest for cut, rest in zip(fitting, rests, strict=True)]
    assert len(whole) / RATE - 1 < record["words"][-1]["end"] <= len(whole) / RATE
    for key in ("words", "segments"):
        assert "".join(each["text"] for each in record[key]).replace(" ", "") == record[
            "text"
        ].replace(" ", "")
    assert all(
        each["end"] - each["start"] <= 7 or " " not in each["text"] for each in record["segments"]
    )


@pytest.mark.parametrize("name", [U2, "wav2vec2"])
def test_a_bad_recording_fails_alone(name, clips, tmp_path):
    click, empty = write_wav(tmp_path / "click.wav", [9] * 99), write_wav(tmp_path / "none.wav", [])
    long = write_wav(tmp_path / "long.wav", [0] * 201 * RATE)
    records = run_jsonl(*words(name, "--raw"), click, empty, long, clips[0], status=3)
    assert records[0]["text"] == ""
    assert "no samples" in records[1]["error"]
    assert "200 seconds" in records[2]["error"]
    assert records[3]["ids"]


@pytest.mark.parametrize(
    ("name", "flags", "message"),
    [
        ("wav2vec2", "--ctc rescore", "--ctc rescore needs a decoder"),
        ("wav2vec2", "--chunk 16", "--chunk needs a model that was trained on chunks"),
        ("wenet-6", "--chunk 16", "--chunk needs a model that was trained on chunks"),
        ("wenet-6", "--reverse-weight 0.3", "needs a right-to-left decoder"),
        (U2, "--left-chunks 2", "--left-chunks needs --chunk"),
        (U2, "--to en", "cannot translate"),
        (U2, "--prefix names", "takes no hint"),
        (U2, "--temperature 0.5", "--temperature is not for a model of CTC"),
        ("whisper", "--chunk 16", "--chunk is for a model of CTC"),
    ],
)
def test_settings_that_do_not_apply_are_refused(name, flags, message, clips):
    assert message in run(*words(name, *flags.split()), clips[0], status=2).stderr


@pytest.mark.parametrize("verb", ["translate", "embed", "score", "tokenize", "bench"])
def test_other_commands_refuse(verb):
    assert run(verb, "-m", FIXTURES / U2, stdin="a\n", status=None).returncode in (1, 2)


@pytest.mark.parametrize(
    ("name", "file", "old", "new", "message"),
    [
        (U2, "train.yaml", "input_dim: 40", "input_dim: [40", "train.yaml: line "),
        (U2, "train.yaml", "input_dim", "encoder: squeezeformer\ninput_dim", "squeezeformer"),
        (U2, "train.yaml", "  causal", "  macaron_style: no\n  causal", "macaron_style = false"),
        (U2, "train.yaml", "conv2d", "conv1d2", 'input_layer = "conv1d2"'),
        (U2, "train.yaml", "kernel: 8", "kernel: 9", "depthwise_conv.weight is 32 x 8"),
        (U2, "train.yaml", "input_dim: 40", "input_dim: " + "[" * 99, "nested"),
        (U2, "units.txt", "A 7", "A 77", "units.txt: line 8 "),
        (U2, "units.txt", "A 7\n", "", "units.txt has no unit with the id 7"),
        ("wenet-8", "global_cmvn", "]", "1 ]", "global_cmvn does not hold sums for 80 bands"),
        (
            "wav2vec2",
            "config.json",
            '"model_type"',
            '"add_adapter": true, "model_type"',
            "add_adapter",
        ),
        ("wav2vec2", "config.json", "ForCTC", "ForPreTraining", "Wav2Vec2ForPreTraining"),
        ("wav2vec2", "preprocessor_config.json", "{", '{"sampling_rate": 8000,', "sampling_rate"),
    ],
)
def test_a_folder_that_would_be_misread_is_refused(name, file, old, new, message, tmp_path):
    folder = shutil.copytree(FIXTURES / name, tmp_path / "model")
    (folder / file).write_text((folder / file).read_text().replace(old, new, 1))
    assert message in run("inspect", "-m", folder, status=1).stderr


def test_other_names_for_the_weights(clips, tmp_path):
    folder = shutil.copytree(FIXTURES / U2, tmp_path / "model")
    averaged = (folder / "final.pt").rename(folder / "avg_30.pt")
    wanted = KNOWN[U2]["answers"]["--ctc rescore"][1]["text"]
    assert run(*words(averaged), clips[1]).stdout == wanted + "\n"
    assert (
        "model's folder"
        in run(*words(averaged), clips[1], "-o", folder / "units.txt", status=2).stderr
    )
    assert "final.pt" in run("inspect", "-m", folder, status=1).stderr
    exported = averaged.rename(folder / "final.zip")
    for model in (folder, exported):
        assert "TorchScript" in run("inspect", "-m", model, status=1).stderr
