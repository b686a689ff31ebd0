"""Shows which inputs of a model's products bear rounding to 8 bits, by simulating it in PyTorch.

Each figure is the mean KL divergence from fp32, in thousandths of a nat a token: first with the
weights rounded, then also with one kind of input. GPT-2's output matrix stays whole, as in xfrun.
"""

import argparse
from pathlib import Path
from typing import Any

import torch
from harness import read_lines
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer
from transformers.pytorch_utils import Conv1D

# By the ends of the modules' names. What is left makes queries, keys and values.
KINDS = {
    "attention out": (".o", "attn.c_proj", "o_proj"),
    "ff in": (".wi", ".wi_0", ".wi_1", "c_fc", "gate_proj", "up_proj"),
    "ff out": (".wo", "mlp.c_proj", "down_proj"),
    "logits": ("lm_head",),
}


def kind_of(name: str) -> str:
    return next((kind for kind, ends in KINDS.items() if name.endswith(ends)), "qkv")


def rounded(rows: Any, precision: str) -> Any:
    largest = rows.abs().amax(-1, keepdim=True).clamp(min=1e-30)
    if precision == "int8":
        return (rows / largest * 127).round() * largest / 127
    return (rows / largest * 448).to(torch.float8_e4m3fn).float() * largest / 448


def make_batch(name: str, data: Path, translates: bool) -> tuple[dict[str, Any], Any]:
    """The model's inputs, and which of its outputs count."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    english = read_lines(data / "newstest2014.en")
    if translates:
        sources = [f"translate English to German: {line}" for line in english[:16]]
        targets = read_lines(data / "newstest2014.de")[:16]
        batch = dict(tokenizer(sources, text_target=targets, padding=True, return_tensors="pt"))
        return batch, batch["labels"] != tokenizer.pad_token_id
    ids = torch.tensor(tokenizer(" ".join(english[:60])).input_ids[:384]).view(2, -1)
    return {"input_ids": ids}, ids >= 0


def divergences(name: str, data: Path, precision: str) -> dict[str, float]:
    config = AutoConfig.from_pretrained(name)
    loader = AutoModelForSeq2SeqLM if config.is_encoder_decoder else AutoModelForCausalLM
    model = loader.from_pretrained(name, dtype=torch.float32).eval()
    batch, counted = make_batch(name, data, config.is_encoder_decoder)
    exact = model(**batch).logits.log_softmax(-1)[counted]
    products: dict[str, list[Any]] = {"weights": [], "qkv": []}
    for path, module in model.named_modules():
        kept = config.model_type == "gpt2" and kind_of(path) == "logits"
        if isinstance(module, Conv1D):
            module.weight = torch.nn.Parameter(rounded(module.weight.T, precision).T)
        elif isinstance(module, torch.nn.Linear) and not kept:
            module.weight = torch.nn.Parameter(rounded(module.weight, precision))
        else:
            continue
        products.setdefault(kind_of(path), []).append(module)
    results = {}
    for kind, modules in products.items():
        hooks = [
            m.register_forward_pre_hook(lambda _, x: rounded(x[0], precision)) for m in modules
        ]
        rough = model(**batch).logits.log_softmax(-1)[counted]
        results[kind] = 1000 * float((exact.exp() * (exact - rough)).sum(-1).mean())
        for hook in hooks:
            hook.remove()
    return results


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("models", nargs="+", help="folders or hub names: T5, GPT-2 or Llama")
    parser.add_argument("--data", type=Path, required=True, help="a folder with newstest2014")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    for name in args.models:
        for precision in ("int8", "fp8"):
            figures = divergences(name, args.data, precision).items()
            print(
                name, precision, ", ".join(f"{kind} {kl:.1f}" for kind, kl in figures), flush=True
            )


if __name__ == "__main__":
    main()
