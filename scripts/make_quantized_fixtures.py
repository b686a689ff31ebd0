#!/usr/bin/env python3
"""Makes test/fixtures/gguf and test/fixtures/quantized, and what transformers computes from them.

    pip install --no-deps autoawq==0.2.7.post3 auto-round==0.16.1 compressed-tensors==0.21.0 \\
        loguru py-cpuinfo
    PYTHONPATH=scripts/bench python3 scripts/make_quantized_fixtures.py

Needs the reference packages too, and llama.cpp's llama-quantize. Each format's own library packs
and widens its weights. It never runs xfrun.
"""

import random
import tempfile
from pathlib import Path

import torch
from fixtures import gguf_models, quantized_models
from fixtures.vocabularies import write_json

ROOT = Path(__file__).resolve().parent.parent / "test" / "fixtures"


def main() -> None:
    draw = random.Random(0)
    lines = [draw.choices(range(3, 32), k=length) for length in (9, 30)]
    for name, maker in (("gguf", gguf_models), ("quantized", quantized_models)):
        (ROOT / name).mkdir(exist_ok=True)
        scores = {}
        with tempfile.TemporaryDirectory() as scratch, torch.no_grad():
            for case, model in maker.write_all(ROOT / name, Path(scratch)):
                scores[case] = [token_scores(model, line) for line in lines]
        write_json(ROOT / name / "results.json", {"lines": lines, "scores": scores})


def token_scores(model: torch.nn.Module, line: list[int]) -> list[float]:
    ids = torch.tensor([line])
    scores = model(ids).logits[0, :-1].double().log_softmax(-1).gather(1, ids[0, 1:, None])
    return list(scores.flatten().round(decimals=6).tolist())


if __name__ == "__main__":
    main()
