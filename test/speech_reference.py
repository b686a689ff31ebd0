"""What transformers' Whisper makes of a recording, in the form of xfrun's records."""

from collections.abc import Sequence
from typing import Any


def words_of(tokenizer: Any, segment: dict[str, Any], language: str) -> list[dict[str, Any]]:
    """As in the pipeline, a token lasts from the time of the one before to its own."""
    from transformers.models.whisper import tokenization_whisper as whisper

    ids, times = segment["tokens"].tolist(), segment["token_timestamps"].tolist()
    places = [i for i, token in enumerate(ids) if token < tokenizer.eos_token_id]
    name = whisper.LANGUAGES[language]
    texts, _, groups = whisper._combine_tokens_into_words(tokenizer, [ids[i] for i in places], name)
    spans = [(times[places[group[0]] - 1], times[places[group[-1]]]) for group in groups]
    return [
        {"start": round(start, 2), "end": round(end, 2), "text": text.strip()}
        for text, (start, end) in zip(texts, spans, strict=True)
    ]


def transcribe(
    model: Any, extractor: Any, tokenizer: Any, samples: Sequence[int], **options: Any
) -> dict[str, Any]:
    """`options` go to generate, but for `timestamps` and `hint`."""
    import numpy as np

    audio = np.array(samples, np.float32) / 32768
    is_long = len(audio) > extractor.n_samples
    padding = {"truncation": False, "padding": "longest"} if is_long else {}
    inputs = extractor(
        audio, sampling_rate=16000, return_tensors="pt", return_attention_mask=True, **padding
    )
    timestamps, hint = options.pop("timestamps", None), options.pop("hint", None)
    if hint:
        options["prompt_ids"] = tokenizer.get_prompt_ids(hint, return_tensors="pt")
    language = options.get("language", "en")
    if model.generation_config.is_multilingual and "language" not in options:
        found = model.detect_language(
            inputs.input_features, num_segment_frames=extractor.nb_max_frames
        )
        language = options["language"] = tokenizer.convert_ids_to_tokens(int(found))[2:-2]
    out = model.generate(
        **inputs,
        return_timestamps=bool(timestamps or is_long),
        return_token_timestamps=timestamps == "word",
        return_segments=True,
        **options,
    )

    def text_of(ids: list[int]) -> str:
        text = [token for token in ids if token < tokenizer.eos_token_id]
        return str(tokenizer.decode(text, clean_up_tokenization_spaces=False)).strip()

    ids = [token for segment in out["segments"][0] for token in segment["tokens"].tolist()]
    ids = [token for token in ids if token != tokenizer.eos_token_id]
    record = {"text": text_of(ids), "ids": ids, "language": language}
    spoken = [segment for segment in out["segments"][0] if text_of(segment["tokens"].tolist())]
    if timestamps:
        record["segments"] = [
            {key: round(float(segment[key]), 2) for key in ("start", "end")}
            | {"text": text_of(segment["tokens"].tolist())}
            for segment in spoken
        ]
    if timestamps == "word":
        record["words"] = [word for each in spoken for word in words_of(tokenizer, each, language)]
    return record
