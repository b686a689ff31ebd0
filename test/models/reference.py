"""What transformers makes of real checkpoints, in fp32 on the CPU.

An answer is computed once and kept in ~/.cache/xfrun-tests, under a hash of the function's source,
its arguments and the version of transformers.
"""

import functools
import hashlib
import importlib.metadata
import inspect
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "xfrun-tests"


def cached(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def lookup(*arguments: Any, **options: Any) -> Any:
        version = importlib.metadata.version("transformers")
        key = json.dumps([inspect.getsource(function), version, arguments, options])
        path = CACHE / f"{function.__name__}-{hashlib.sha256(key.encode()).hexdigest()[:20]}.json"
        if not path.exists():
            import torch

            with torch.inference_mode():
                answer = function(*arguments, **options)
            CACHE.mkdir(parents=True, exist_ok=True)
            partial = path.with_suffix(f".{os.getpid()}")
            partial.write_text(json.dumps(answer))
            partial.replace(path)
        return json.loads(path.read_text())

    return lookup


def load(name: str, kind: str) -> tuple[Any, Any]:
    """The tokenizer, and the model as the auto class `kind` builds it."""
    import transformers

    model = getattr(transformers, kind).from_pretrained(name, dtype="float32")
    return transformers.AutoTokenizer.from_pretrained(name), model.eval()


@cached
def translate(name: str, texts: list[str], batch: int, **settings: Any) -> list[str]:
    tokenizer, model = load(name, "AutoModelForSeq2SeqLM")
    order = sorted(range(len(texts)), key=lambda i: len(texts[i]))
    results = [""] * len(texts)
    for at in range(0, len(order), batch):
        rows = order[at : at + batch]
        inputs = tokenizer([texts[i] for i in rows], padding=True, return_tensors="pt")
        for i, ids in zip(rows, model.generate(**inputs, **settings), strict=True):
            results[i] = tokenizer.decode(ids, skip_special_tokens=True)
    return results


@cached
def continue_texts(name: str, texts: list[str], **settings: Any) -> list[list[int]]:
    """One at a time, because transformers counts padding towards its penalties."""
    tokenizer, model = load(name, "AutoModelForCausalLM")
    results = []
    for text in texts:
        inputs = tokenizer(text, return_tensors="pt")
        ids = model.generate(**inputs, **settings)[0]
        results.append(ids[inputs.input_ids.shape[1] :].tolist())
    return results


@cached
def token_scores(name: str, texts: list[str]) -> list[list[float]]:
    tokenizer, model = load(name, "AutoModelForCausalLM")
    results = []
    for text in texts:
        ids = tokenizer(text, return_tensors="pt").input_ids
        logprobs = model(ids).logits[0, :-1].log_softmax(-1)
        results.append(logprobs.gather(1, ids[0, 1:, None]).flatten().tolist())
    return results


@cached
def mean_vectors(name: str, texts: list[str], normalize: bool) -> list[list[float]]:
    tokenizer, model = load(name, "AutoModel")
    means = [model(**tokenizer(text, return_tensors="pt"))[0][0].mean(0) for text in texts]
    return [(mean / mean.norm() if normalize else mean).tolist() for mean in means]


@cached
def classify(name: str, task: str, texts: list[str], **options: Any) -> list[Any]:
    """The results of transformers' pipeline for that task."""
    import transformers

    pipeline = transformers.pipeline(task, model=name, dtype="float32", device="cpu")
    results = json.dumps([pipeline(text, **options) for text in texts], default=lambda x: x.item())
    return list(json.loads(results))


@cached
def chat(name: str, conversations: list[Any], max_new_tokens: int) -> list[list[int]]:
    tokenizer, model = load(name, "AutoModelForCausalLM")
    answers = []
    for messages in conversations:
        prompt = tokenizer.apply_chat_template(
            messages, add_generation_prompt=True, return_tensors="pt"
        )
        ids = model.generate(**prompt, max_new_tokens=max_new_tokens)[0]
        answers.append(ids[prompt["input_ids"].shape[1] :].tolist())
    return answers
