"""Times Whisper in transformers or faster-whisper, in a process of its own. It prints JSON."""

import argparse
import json
import statistics
import sys
import time
from typing import Any

from harness import TURN, Json, integers

RATE, WINDOW_SECONDS, TOKENS = 16000, 30, 100
# As in weights/shapes.c.
END_ID, START_ID, ENGLISH_ID, TRANSCRIBE_ID, UNTIMED_ID = 50257, 50258, 50259, 50360, 50364
PROMPT = [START_ID, ENGLISH_ID, TRANSCRIBE_ID, UNTIMED_ID]


def random_turbo(device: str, tiny: bool) -> Any:
    import torch
    import transformers

    sizes: dict[str, Any] = {"encoder_layers": 32, "decoder_layers": 4, "d_model": 1280}
    if tiny:
        sizes = {"encoder_layers": 1, "decoder_layers": 1, "d_model": 64}
    for stack in ("encoder", "decoder"):
        sizes[f"{stack}_attention_heads"] = sizes["d_model"] // 64
        sizes[f"{stack}_ffn_dim"] = sizes["d_model"] * 4
    config = transformers.WhisperConfig(vocab_size=51866, num_mel_bins=128, **sizes)
    torch.manual_seed(0)
    with torch.device(device):
        model: Any = transformers.WhisperForConditionalGeneration(config)
    model.generation_config = transformers.GenerationConfig(
        decoder_start_token_id=START_ID,
        eos_token_id=END_ID,
        pad_token_id=END_ID,
        no_timestamps_token_id=UNTIMED_ID,
        is_multilingual=True,
        lang_to_id={"<|en|>": ENGLISH_ID},
        task_to_id={"transcribe": TRANSCRIBE_ID},
    )
    return model.to(device, torch.float16 if device == "cuda" else torch.float32).eval()


def time_transformers(args: argparse.Namespace) -> Json:
    """From samples on the host to ids on the host. The features are computed on the device."""
    import numpy as np
    import torch
    import transformers
    from torch_setup import set_up_torch

    set_up_torch()
    extractor: Any = transformers.WhisperFeatureExtractor(feature_size=128)
    _ = transformers.WhisperForConditionalGeneration  # imports it, which needs no turn
    shape = max(args.batch), WINDOW_SECONDS * RATE
    noise = np.random.default_rng(0).random(shape, np.float32) / 2 - 0.25

    def run(model: Any, batch: int) -> float:
        start = time.perf_counter()
        features = extractor(
            noise[:batch], sampling_rate=RATE, return_tensors="pt", device=args.device
        ).input_features
        rows = model.generate(
            features.to(args.device, model.dtype),
            language="en",
            task="transcribe",
            min_new_tokens=TOKENS,
            max_new_tokens=TOKENS,
            force_unique_generate_call=True,  # random weights write times, which would seek
        ).tolist()
        seconds = time.perf_counter() - start
        if any(row[:-TOKENS] != PROMPT or END_ID in row for row in rows) or len(rows) != batch:
            raise RuntimeError(f"not {batch} outputs of {TOKENS} tokens: {rows[0]}")
        return 1e3 * seconds

    with TURN:
        model = random_turbo(args.device, args.tiny)
        times = {batch: [run(model, batch) for _ in range(4)][1:] for batch in args.batch}
    return {
        "version": f"transformers {transformers.__version__}, PyTorch {torch.__version__}",
        "ms": {batch: statistics.median(each) for batch, each in times.items()},
    }


def time_faster_whisper(args: argparse.Namespace) -> Json:
    """From files to texts, after a warm-up, with nothing on that could decode a window twice."""
    sys.modules.update(dict.fromkeys(["torch", "transformers"]))  # type: ignore[arg-type]
    import faster_whisper

    model = faster_whisper.WhisperModel(
        args.model, "cpu", compute_type="int8", cpu_threads=args.threads
    )

    def hear(path: str) -> list[Any]:
        segments, _ = model.transcribe(
            path,
            language="en",
            beam_size=args.beam,
            temperature=0,
            condition_on_previous_text=False,
            without_timestamps=True,
        )
        return list(segments)

    hear(args.recordings[0])
    start = time.perf_counter()
    heard = [hear(path) for path in args.recordings]
    return {
        "version": f"faster-whisper {faster_whisper.__version__}",
        "seconds": time.perf_counter() - start,
        "texts": ["".join(segment.text for segment in each).strip() for each in heard],
        "tokens": sum(len(segment.tokens) for each in heard for segment in each),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    peers = parser.add_subparsers(required=True)
    random = peers.add_parser("transformers")
    random.set_defaults(time=time_transformers)
    random.add_argument("--device", required=True)
    random.add_argument("--batch", type=integers, required=True)
    random.add_argument("--tiny", action="store_true")
    real = peers.add_parser("faster-whisper")
    real.set_defaults(time=time_faster_whisper)
    real.add_argument("model", help="CTranslate2's folder")
    real.add_argument("recordings", nargs="+")
    real.add_argument("--threads", type=int, required=True)
    real.add_argument("--beam", type=int, required=True)
    args = parser.parse_args()
    print(json.dumps(args.time(args)))


if __name__ == "__main__":
    main()
