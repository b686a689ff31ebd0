"""wav2vec2-base-960h on real recordings, against transformers and the true words."""

import json
from pathlib import Path
from typing import Any

import pytest
import reference
from conftest import outside_data, run_jsonl
from recordings import RATE, read_sound, write_wav
from test_speech import join, word_errors

NAME = "facebook/wav2vec2-base-960h"
COMMAND = ["transcribe", "-m", NAME, "--dtype", "fp32"]
SHORT = "533-1066-0008.flac"
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def clips() -> Path:
    return outside_data("XFRUN_SPEECH_DIR") / "clips"


@pytest.fixture(scope="module")
def known(clips) -> dict[str, Any]:
    return json.loads((clips / "expected.json").read_text())


@reference.cached
def read_out(name: str, groups: list[list[str]]) -> list[dict[str, Any]]:
    """A group of several clips is joined, and heard in one pass."""
    import transformers

    folder = outside_data("XFRUN_SPEECH_DIR") / "clips"
    model = transformers.Wav2Vec2ForCTC.from_pretrained(name, dtype="float32")
    processor = transformers.Wav2Vec2Processor.from_pretrained(name)
    answers = []
    for group in groups:
        samples = join(folder, group) if group[1:] else read_sound(folder / group[0])
        inputs = processor.feature_extractor(
            [x / 32768 for x in samples], sampling_rate=RATE, return_tensors="pt"
        )
        best = model(inputs.input_values).logits[0].argmax(1)
        said = processor.tokenizer.decode(best, output_word_offsets=True)
        times = [
            [int(w["start_offset"]) / 50, int(w["end_offset"]) / 50] for w in said.word_offsets
        ]
        answers.append({"text": said.text, "times": times})
    return answers


@pytest.mark.parametrize("every", [False, pytest.param(True, marks=slow)])
def test_transformers_text_and_word_times(every, clips, known):
    names = [name for name, file in known["files"].items() if not file.get("resampled")]
    names = names if every else [SHORT]
    records = run_jsonl(*COMMAND, "--timestamps", "word", *(clips / name for name in names))
    heard = [
        {"text": each["text"], "times": [[word["start"], word["end"]] for word in each["words"]]}
        for each in records
    ]
    assert heard == read_out(NAME, [[name] for name in names])


@slow
@pytest.mark.parametrize("flags", ["", "--ctc beam", "--quantize int8"])
def test_cutting_at_pauses_is_no_worse_than_one_pass(flags, clips, known, tmp_path):
    order, truth = known["joined"]["order"], known["joined"]["transcript"]
    [record] = run_jsonl(
        *COMMAND, *flags.split(), write_wav(tmp_path / "a.wav", join(clips, order))
    )
    [whole] = read_out(NAME, [order])
    errors = word_errors(truth, record["text"]), word_errors(truth, whole["text"])
    print(flags, "word errors, and transformers':", errors)
    assert errors[0] <= errors[1]
