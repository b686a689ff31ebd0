"""Compares xfrun's 4-bit weights with llama.cpp's on this CPU, for SmolLM2-360M-Instruct.

Needs llama.cpp's llama-quantize on the PATH. The GGUF files that it makes are kept in the output
folder. For speed, llama.cpp counts at its best settings and xfrun at its defaults. llama-bench must
have been built for this processor: conda-forge's has no AVX, and is many times slower.
"""

import json
import math
import os
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import gguf_files
from gguf_files import Array
from harness import TURN, Json, Study, make_parser, read_records, write_lines
from translation import TestSet, add_options, joined

PROMPT_TOKENS, NEW_TOKENS = 512, 64
LINES_A_PARAGRAPH = 10
MODULES = {"q_proj": "self.q", "k_proj": "self.k", "v_proj": "self.v", "o_proj": "self.out",
           "gate_proj": "ff.gate", "up_proj": "ff.up", "down_proj": "ff.down"}  # fmt: skip


def gguf_file(study: Study, kind: str) -> Path:
    return gguf_files.smollm2_as(study.args.model, kind, study.args.out)


def read_config(study: Study) -> Json:
    return dict(json.loads((study.args.model / "config.json").read_text()))


def int4_weights(study: Study, names: list[str]) -> Iterator[tuple[str, Array]]:
    """What `--quantize int4` makes of the matrices with these Hugging Face names, widened."""
    import h5py

    narrow, wide = study.scratch / "int4.pb", study.scratch / "wide.h5"
    convert = [study.args.xfrun, "convert", "-m"]
    study.execute([*convert, study.args.model, "-o", narrow, "--quantize", "int4"])
    study.execute([*convert, narrow, "-o", wide, "--dtype", "fp32"])
    with h5py.File(wide) as file:
        for name in names:
            words = name.split(".")
            ours = "embedding" if "embed" in name else f"{words[2]}.{MODULES[words[-2]]}.weight"
            yield name, file[f"tensors/decoder.{ours}"][:]


def paragraphs(study: Study) -> list[str]:
    return joined(TestSet(study.args).sources, LINES_A_PARAGRAPH)


def divergence(study: Study) -> None:
    """xfrun does not print whole distributions, so transformers runs both sets of weights."""
    import torch
    import transformers

    torch.set_grad_enabled(False)
    torch.set_num_threads(study.args.threads)
    tokenizer = transformers.AutoTokenizer.from_pretrained(study.args.model)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(
        study.args.model, dtype="float32"
    )
    matrices = {name: value for name, value in model.named_parameters() if value.ndim == 2}
    inputs = [tokenizer(text, return_tensors="pt").input_ids for text in paragraphs(study)]
    exact = [model(ids).logits[0].log_softmax(-1) for ids in inputs]

    def per_token(weights: Iterator[tuple[str, Array]]) -> Any:
        for name, values in weights:
            matrices[name].copy_(torch.from_numpy(values))
        rough = (model(ids).logits[0].log_softmax(-1) for ids in inputs)
        return torch.cat([(p.exp() * (p - q)).sum(1) for p, q in zip(exact, rough, strict=True)])

    ours = per_token(int4_weights(study, list(matrices)))
    theirs = per_token(
        gguf_files.widened(gguf_file(study, "Q4_0"), read_config(study), list(matrices))
    )
    for name, values in (("int4", ours), ("Q4_0", theirs)):
        note = f"standard error {values.std() / len(values) ** 0.5:.4f}, {len(values):,} tokens"
        study.figure(f"{name}, KL divergence from fp32", float(values.mean()), note)
    study.figure("int4's over Q4_0's", float(ours.mean() / theirs.mean()), most=1)


def perplexity(study: Study) -> None:
    """As xfrun runs them, with the inputs of products rounded too."""
    source = write_lines(study.scratch / "source.txt", paragraphs(study))
    output = study.scratch / "scores.jsonl"
    models: dict[str, list[object]] = {"fp32": [study.args.model]}
    models |= {kind: [study.args.model, "--quantize", kind] for kind in ("int8", "int4")}
    models |= {kind: [gguf_file(study, kind)] for kind in study.args.kinds}
    for name, words in models.items():
        study.xfrun(
            "score", "-m", *words, "-i", source, "-o", output, "--threads", study.args.threads
        )
        scores = [score for record in read_records(output) for score in record["token_scores"]]
        value = math.exp(-statistics.fmean(scores))
        study.figure(f"{name}, perplexity", value, f"{len(scores):,} tokens")


def xfrun_rate(study: Study, prompt: bool, *model: object) -> float:
    lengths = (PROMPT_TOKENS, 1) if prompt else (1, NEW_TOKENS)
    words = ["--seq-len", lengths[0], "--out-len", lengths[1], "--threads", study.args.threads]
    (row,) = study.bench("-m", *model, *words, "--warmup", 1, "--repeat", study.args.repeat)["rows"]
    return float(max(lengths) / row["ms_min"] * 1e3)


def llama_rate(study: Study, prompt: bool, model: Path) -> tuple[float, str]:
    """At the best of its settings, which is named. Fewer threads can only help while it decodes."""
    threads = study.args.threads
    counts = {threads} if prompt else {threads, max(1, threads // 2)}
    words = ["-p", PROMPT_TOKENS, "-n", 0] if prompt else ["-p", 0, "-n", NEW_TOKENS]
    words += ["-t", ",".join(map(str, counts)), "-fa", "0,1", "-r", study.args.repeat]
    with TURN:
        rows = json.loads(
            study.execute([study.args.peer, "-m", model, *words, "-o", "json"]).stdout
        )
    best = max(rows, key=lambda row: max(row["samples_ts"]))
    settings = f"threads {best['n_threads']}, flash attention {int(best['flash_attn'])}"
    return float(max(best["samples_ts"])), settings


def against_llama(study: Study, prompt: bool) -> None:
    for kind in study.args.kinds:
        model = gguf_file(study, kind)
        ours, (theirs, settings) = (
            xfrun_rate(study, prompt, model),
            llama_rate(study, prompt, model),
        )
        note = f"{ours:.1f} tokens a second against {theirs:.1f}, with {settings}"
        name = f"{kind}, {'prompt' if prompt else 'generation'}, speed-up over llama.cpp"
        study.figure(name, ours / theirs, note, least=1)


def against_int8(study: Study) -> None:
    """In turns, so that a slow spell of the machine does not fall on one of them alone."""
    rates: dict[str, list[float]] = {"int4": [], "int8": []}
    for kind in list(rates) * 3:
        rates[kind].append(xfrun_rate(study, False, study.args.model, "--quantize", kind))
    narrow, wide = map(max, rates.values())
    note = f"{narrow:.1f} tokens a second against {wide:.1f}"
    study.figure("generation, int4's speed-up over int8", narrow / wide, note, least=1.4)


PARTS: dict[str, Callable[[Study], None]] = {
    "divergence": divergence,
    "perplexity": perplexity,
    "prompt": partial(against_llama, prompt=True),
    "generation": partial(against_llama, prompt=False),
    "int8": against_int8,
}


def main() -> None:
    parser = make_parser(__doc__, list(PARTS))
    add_options(parser, "SmolLM2-360M-Instruct")
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument("--peer", default="llama-bench", help="the path of llama-bench")
    parser.add_argument("--repeat", type=int, default=3, help="timed runs; the fastest counts")
    parser.add_argument(
        "--kinds", type=lambda text: text.split(","), default=["Q4_0"], help="such as Q4_0,Q4_K_M"
    )
    parser.set_defaults(device="cpu", lines=100, limit=3600, command_limit=900)
    study = Study("four_bits", parser.parse_args())
    study.run({name: partial(part, study) for name, part in PARTS.items()})
    study.finish(f"{study.args.threads} threads; load average {os.getloadavg()[0]:.1f} at the end")


if __name__ == "__main__":
    main()
