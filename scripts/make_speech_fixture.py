#!/usr/bin/env python3
"""Makes test/fixtures/whisper: a tiny random Whisper, and what transformers hears with it.

Its windows are 2 seconds, and it writes small letters. It never runs xfrun.
"""

import json
import string
import sys
from pathlib import Path
from typing import Any

import safetensors.torch
import tokenizers
import torch
import transformers
from fixtures.vocabularies import write_json

TESTS = Path(__file__).resolve().parent.parent / "test"
FOLDER = TESTS / "fixtures" / "whisper"
sys.path.append(str(TESTS))
import recordings  # type: ignore[import-not-found]  # noqa: E402
import speech_reference  # type: ignore[import-not-found]  # noqa: E402

POSITIONS = 100
TEXT = [*string.ascii_lowercase, "Ġ", *("Ġ" + letter for letter in string.ascii_lowercase)]
LANGUAGES = ["en", "zh", "de"]
NAMES = ["endoftext", "startoftranscript", *LANGUAGES, "translate", "transcribe", "startoflm"]
NAMES += ["startofprev", "nospeech", "notimestamps"]
ID = {name: len(TEXT) + i for i, name in enumerate(NAMES)}
FIRST_TIME = ID["notimestamps"] + 1

EXTRACTOR = transformers.WhisperFeatureExtractor(chunk_length=2)
SECONDS = [0.3, 1.2, 2, 2.6, 5.1, 7.4]
CASES: dict[str, dict[str, Any]] = {
    "": {},
    "--from de --to en --timestamps segment": {
        "language": "de",
        "task": "translate",
        "timestamps": "segment",
    },
    "--beam 3": {"num_beams": 3},
    "--prefix some --max-tokens 9": {"hint": "some", "max_new_tokens": 9},
    "--from en --timestamps word": {"language": "en", "timestamps": "word"},
}


def make_tokenizer() -> Any:
    merges = [("Ġ", letter) for letter in string.ascii_lowercase]
    core = tokenizers.Tokenizer(tokenizers.models.BPE({t: i for i, t in enumerate(TEXT)}, merges))
    core.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False)
    core.decoder = tokenizers.decoders.ByteLevel()
    core.add_special_tokens([f"<|{name}|>" for name in NAMES])
    write_json(FOLDER / "tokenizer.json", json.loads(core.to_str()))
    write_json(FOLDER / "tokenizer_config.json", {"tokenizer_class": "WhisperTokenizer"})
    return transformers.WhisperTokenizer.from_pretrained(FOLDER)


def randomize(model: Any) -> None:
    for name, value in model.named_parameters():
        if name.endswith(".bias"):
            value.normal_(0, 0.1)
        elif "layer_norm" in name:
            value.uniform_(0.7, 1.3).mul_(torch.randint(2, value.shape) * 2 - 1)
        elif "embed_" in name:
            value.normal_(0, 0.45)
        else:
            value.normal_(
                0, (2 if "q_proj" in name or "conv" in name else 1) / value[0].numel() ** 0.5
            )
        # No token is to win every step, least of all a time, and the end is to come now and then.
    table = model.model.decoder.embed_tokens.weight
    table[FIRST_TIME:] *= 0.6
    samples = [x / 32768 for x in recordings.syllables(2, 0)]
    features = EXTRACTOR([samples] * 8, sampling_rate=16000, return_tensors="pt").input_features
    ids = torch.randint(len(TEXT), (8, 20))
    mean = model.model(features, decoder_input_ids=ids).last_hidden_state.mean((0, 1))
    table -= torch.outer(table @ mean, mean / mean.dot(mean))
    table[ID["endoftext"]] += 1.5 * mean / mean.dot(mean)
    for value in model.parameters():
        value.copy_(value.half())


def make_model() -> Any:
    ends = {"eos_token_id": ID["endoftext"], "pad_token_id": ID["endoftext"]}
    tokens = ends | {
        "bos_token_id": ID["endoftext"],
        "decoder_start_token_id": ID["startoftranscript"],
    }
    sizes = {"model_type": "whisper", "vocab_size": FIRST_TIME + POSITIONS + 1, "d_model": 32}
    sizes |= {"max_source_positions": POSITIONS, "max_target_positions": 40, "num_mel_bins": 80}
    for side in ("encoder", "decoder"):
        sizes |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 48}
    write_json(FOLDER / "config.json", sizes | tokens | {"begin_suppress_tokens": None})
    search = tokens | {
        "alignment_heads": [[1, 1], [0, 0], [1, 0]],
        "begin_suppress_tokens": [0, ID["endoftext"]],
        "forced_decoder_ids": [[1, None], [2, ID["transcribe"]]],
        "is_multilingual": True,
        "lang_to_id": {f"<|{code}|>": ID[code] for code in LANGUAGES},
        "max_initial_timestamp_index": 10,
        "max_length": 40,
        "no_timestamps_token_id": ID["notimestamps"],
        "prev_sot_token_id": ID["startofprev"],
        "suppress_tokens": [TEXT.index("Ġ"), *range(ID["startoftranscript"], ID["notimestamps"])],
        "task_to_id": {task: ID[task] for task in ("transcribe", "translate")},
    }
    write_json(FOLDER / "generation_config.json", search)
    torch.manual_seed(1)
    model = transformers.WhisperForConditionalGeneration(
        transformers.AutoConfig.from_pretrained(FOLDER)
    )
    randomize(model)
    tensors = {f"model.{name}": value.half() for name, value in model.model.state_dict().items()}
    safetensors.torch.save_file(tensors, FOLDER / "model.safetensors", {"format": "pt"})
    return transformers.WhisperForConditionalGeneration.from_pretrained(
        FOLDER, dtype="float32", attn_implementation="eager"
    )


def main() -> None:
    FOLDER.mkdir(exist_ok=True)
    parts = make_model(), EXTRACTOR, make_tokenizer()
    clips = [recordings.syllables(seconds, seed) for seed, seconds in enumerate(SECONDS)]
    answers = {
        flags: [speech_reference.transcribe(*parts, clip, **options) for clip in clips]
        for flags, options in CASES.items()
    }
    write_json(FOLDER / "answers.json", {"seconds": SECONDS, "answers": answers})


if __name__ == "__main__":
    with torch.no_grad():
        main()
