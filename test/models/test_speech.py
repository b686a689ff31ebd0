"""Whisper's published checkpoints on real recordings, against transformers and the true words."""

import json
import random
import re
from pathlib import Path
from typing import Any

import pytest
import recordings
import reference
import speech_reference
from conftest import outside_data, run, run_jsonl
from recordings import RATE, noise, read_sound, write_sound, write_wav

TINY = ["transcribe", "-m", "openai/whisper-tiny", "--dtype", "fp32"]
SHORT, SORROW = "533-1066-0008.flac", "1995-1837-0001.flac"
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def clips() -> Path:
    return outside_data("XFRUN_SPEECH_DIR") / "clips"


@pytest.fixture(scope="module")
def known(clips) -> dict[str, Any]:
    return json.loads((clips / "expected.json").read_text())


def join(clips: Path, names: list[str]) -> list[int]:
    return [sample for name in names for sample in read_sound(clips / name) + [0] * 8000]


def words(text: str) -> list[str]:
    return re.sub(r"[^a-z0-9']", " ", text.lower()).split()


def word_errors(truth: str, heard: str, anywhere: bool = False) -> int:
    """With `anywhere`, against the part of what was heard that fits best."""
    others = words(heard)
    row = [0 if anywhere else i for i in range(len(others) + 1)]
    for word in words(truth):
        above, row = row, [row[0] + 1]
        for i, other in enumerate(others):
            row.append(min(above[i] + (word != other), above[i + 1] + 1, row[i] + 1))
    return min(row) if anywhere else row[-1]


@reference.cached
def hear(name: str, groups: list[list[str]], **options: Any) -> list[dict[str, Any]]:
    """A group of several clips is joined into one recording."""
    import transformers

    folder = outside_data("XFRUN_SPEECH_DIR") / "clips"
    attention = "eager" if options.get("timestamps") == "word" else "sdpa"
    model = transformers.WhisperForConditionalGeneration.from_pretrained(
        name, dtype="float32", attn_implementation=attention
    )
    processor = transformers.WhisperProcessor.from_pretrained(name)
    parts = model, processor.feature_extractor, processor.tokenizer
    sounds = [join(folder, each) if each[1:] else read_sound(folder / each[0]) for each in groups]
    return [speech_reference.transcribe(*parts, sound, **options) for sound in sounds]


@pytest.mark.parametrize("flags", [[], pytest.param(["--raw"], marks=slow)])
def test_tiny_gives_the_expected_tokens(flags, clips, known):
    records = run_jsonl(*TINY, *flags, "-i", clips / "wav.scp")
    assert len(records) == len(known["files"])
    for record in records:
        wanted = known["files"][record["id"] + ".flac"]
        assert record["language"] == wanted["detected_language"]
        if wanted.get("resampled"):
            assert words(record["text"]) == words(wanted["text"])
        else:
            assert record["ids"] == wanted.get("auto_language", wanted)["tokens"]


MANDARIN = "BAC009S0724W0121.flac"
HINT = "Mister Fish, squire of dames"


@pytest.mark.parametrize(
    ("size", "names", "flags", "options"),
    [
        ("base", [SORROW], "--from en", {"language": "en"}),
        ("small", [SHORT], "--from en", {"language": "en"}),
        *(
            pytest.param(*case, marks=slow)
            for case in [
                ("base", ["jfk.flac", MANDARIN], "--timestamps word", {"timestamps": "word"}),
                ("base", [MANDARIN], "--to en", {"task": "translate"}),
                ("base", [SORROW, "1688-142285-0003.flac"], "--beam 5", {"num_beams": 5}),
                ("tiny.en", [SHORT], "--timestamps word", {"timestamps": "word"}),
                ("tiny.en", [SORROW], "", {}),
                ("tiny", ["3080-5032-0009.flac"], "--prefix", {"hint": HINT}),
                (
                    "small",
                    ["jfk.flac", MANDARIN],
                    "--timestamps segment",
                    {"timestamps": "segment"},
                ),
            ]
        ),
    ],
)
def test_equals_transformers(size, names, flags, options, clips):
    model = f"openai/whisper-{size}"
    flags = flags.split() + [HINT] * ("hint" in options) + [clips / name for name in names]
    records = run_jsonl("transcribe", "-m", model, "--dtype", "fp32", "--raw", *flags)
    for record, wanted in zip(
        records, hear(model, [[name] for name in names], **options), strict=True
    ):
        assert {key: record[key] for key in wanted} == wanted


def test_a_long_recording_and_its_word_times(clips, known, tmp_path):
    joined = known["joined"]
    path = write_wav(tmp_path / "joined.wav", join(clips, joined["order"]))
    [record] = run_jsonl(*TINY, "--timestamps", "word", path)
    assert word_errors(joined["transcript"], record["text"]) <= joined["default"]["word_errors"]
    [wanted] = hear("openai/whisper-tiny", [joined["order"]], language="en", timestamps="word")
    assert [word["text"] for word in record["words"]] == [word["text"] for word in wanted["words"]]
    near = [
        abs(ours["start"] - theirs["start"]) < 0.041 and abs(ours["end"] - theirs["end"]) < 0.041
        for ours, theirs in zip(record["words"], wanted["words"], strict=True)
    ]
    print(f"{sum(near)} of {len(near)} words are within 40 ms")
    assert sum(near) >= 0.9 * len(near)


# In each of the first five orders, the model leaves out a sentence when nothing checks it.
@pytest.mark.parametrize(
    "seed", [9, *(pytest.param(n, marks=slow) for n in (2, 3, 10, 12, *range(40, 50)))]
)
def test_no_sentence_is_lost_in_any_order(seed, clips, known, tmp_path):
    order = known["joined"]["order"][:]
    random.Random(seed).shuffle(order)
    heard = run(*TINY, write_wav(tmp_path / "joined.wav", join(clips, order))).stdout
    for name in order:
        truth = known["files"][name]["transcript"]
        assert word_errors(truth, heard, anywhere=True) <= 0.6 * len(words(truth)), name


@pytest.mark.parametrize(
    ("decibels", "seed"),
    [(40, 1), *(pytest.param(n, seed, marks=slow) for n in (22, 30, 40) for seed in (2, 3))],
)
def test_a_quiet_speaker_is_heard_beside_a_loud_one(decibels, seed, clips, known, tmp_path):
    order, samples = known["joined"]["order"][:], []
    random.Random(seed).shuffle(order)
    for i, name in enumerate(order):
        sound = join(clips, [name])
        gain = 25000 / max(map(abs, sound)) * 10 ** (-decibels / 20 * (i % 2))
        samples += [round(gain * sample) for sample in sound]
    heard = run(*TINY, write_wav(tmp_path / "talk.wav", samples)).stdout
    for name in order:
        truth = known["files"][name]["transcript"]
        assert word_errors(truth, heard, anywhere=True) <= 0.6 * len(words(truth)), name


def test_every_form_gives_the_same_words(clips, known, tmp_path):
    import numpy as np

    r, samples = recordings, read_sound(clips / SHORT)
    count = len(samples) * 44100 // RATE
    fast = np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)
    files = [
        write_sound(tmp_path / "8.wav", samples, r.WAV | r.PCM_U8),
        write_sound(tmp_path / "24.wav", samples, r.WAVEX | r.PCM_24, channels=2),
        write_sound(tmp_path / "32.wav", samples, r.WAV | r.PCM_32),
        write_sound(tmp_path / "float.wav", fast, r.WAV | r.FLOAT, 44100),
        write_sound(tmp_path / "a.mp3", fast, r.MP3, 44100, 2),
        write_sound(tmp_path / "a.opus", samples, r.OGG | r.OPUS),
    ]
    heard = run(*TINY, *files).stdout.splitlines()
    assert [words(line) for line in heard] == [words(known["files"][SHORT]["text"])] * len(files)


def test_only_the_speech_is_written(clips, known, tmp_path):
    hiss = noise(10, 3000)
    bursts = [sample * (i % 20000 < 9000) for i, sample in enumerate(hiss)]
    late = [0] * 45 * RATE + [sample // 50 for sample in read_sound(clips / SHORT)] + noise(40, 5)
    files = [write_wav(tmp_path / f"{i}.wav", each) for i, each in enumerate([bursts, late])]
    nothing, quiet = run_jsonl(*TINY, "--timestamps", "segment", *files)
    assert nothing["text"] == ""
    assert words(quiet["text"]) == words(known["files"][SHORT]["text"])
    assert 44 < quiet["segments"][0]["start"] < 46
    silence = write_wav(tmp_path / "silence.wav", [0] * 80000)
    assert run_jsonl(*TINY, "--raw", silence)[0]["ids"] == known["silence_5s"]["tokens"]


@slow
def test_8_bit_weights_lose_few_words(clips, known, tmp_path):
    joined, model = known["joined"], tmp_path / "base.pb"
    path = write_wav(tmp_path / "joined.wav", join(clips, joined["order"]))
    run("convert", "-m", "openai/whisper-base", "-o", model, "--quantize", "int8")
    exact, rounded = (
        word_errors(joined["transcript"], run("transcribe", "-m", name, path).stdout)
        for name in ("openai/whisper-base", model)
    )
    assert rounded <= exact + 3


@slow
def test_turbo_hears_speech_and_not_clicks(clips, known, tmp_path):
    """It has 128 mel bins and 100 languages, and never rates a window as no speech."""
    import numpy as np

    draw = np.random.default_rng(1)
    clicks = draw.normal(0, 20, 10 * RATE)
    for at in draw.integers(0, len(clicks) - 2000, 40):
        clicks[at : at + 1500] += draw.normal(0, 6000, 1500) * np.exp(-np.arange(1500) / 200)
    path = write_wav(tmp_path / "clicks.wav", clicks.clip(-32000, 32000).astype(int))
    turbo = ["-m", "openai/whisper-large-v3-turbo", "--quantize", "int8", "--batch", 1]
    nothing, speech = run_jsonl("transcribe", *turbo, path, clips / SORROW)
    assert nothing["text"] == ""
    assert words(speech["text"]) == words(known["files"][SORROW]["transcript"])
