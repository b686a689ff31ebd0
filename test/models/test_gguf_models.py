"""Real GGUF files, made by llama.cpp's llama-quantize, against transformers on the same weights."""

import shutil
import sys
from pathlib import Path

import pytest
import reference
from conftest import ROOT, run_jsonl
from test_chat_models import TALKS, as_records

sys.path.append(str(ROOT / "scripts" / "bench"))

SMOL = "HuggingFaceTB/SmolLM2-360M-Instruct"
TOKENS = 24

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(not shutil.which("llama-quantize"), reason="needs llama.cpp"),
]


@reference.cached
def widened_chat(file: str, talks: list[object], tokens: int) -> list[list[int]]:
    """With the checkpoint's tokenizer and template, and the file's weights."""
    import gguf_files
    import torch

    tokenizer, model = reference.load(SMOL, "AutoModelForCausalLM")
    weights = dict(model.named_parameters())
    for name, values in gguf_files.widened(Path(file), model.config.to_dict(), list(weights)):
        weights[name].copy_(torch.from_numpy(values))
    prompts = tokenizer.apply_chat_template(
        talks, add_generation_prompt=True, return_tensors="pt", padding=True,
        tokenizer_kwargs={"padding_side": "left"},
    )  # fmt: skip
    rows = model.generate(**prompts, max_new_tokens=tokens)[:, prompts["input_ids"].shape[1] :]
    end = tokenizer.eos_token_id
    return [row[: row.index(end) + 1] if end in row else row for row in rows.tolist()]


@pytest.mark.parametrize("kind", ["Q4_0", "Q4_K_M"])
def test_answers_have_transformers_tokens(kind: str) -> None:
    import gguf_files
    from huggingface_hub import hf_hub_download

    for name in ("config.json", "tokenizer.json", "tokenizer_config.json", "model.safetensors"):
        folder = Path(hf_hub_download(SMOL, name)).parent
    reference.CACHE.mkdir(parents=True, exist_ok=True)
    file = gguf_files.smollm2_as(folder, kind, reference.CACHE)
    words = ["-m", file, "--dtype", "fp32", "--max-tokens", TOKENS, "--input-format", "jsonl"]
    records = run_jsonl("chat", *words, stdin=as_records([{"messages": talk} for talk in TALKS]))
    assert [record["ids"] for record in records] == widened_chat(str(file), TALKS, TOKENS)
