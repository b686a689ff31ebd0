"""Chat against transformers: a real model's answers, and the real templates that trl installs."""

import importlib.metadata
import json
import re
from pathlib import Path
from typing import Any

import reference
from conftest import run, run_jsonl
from conversations import CONVERSATIONS, said

SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
QUESTIONS = [
    "What is the capital of France?",
    "Write a haiku about rain.",
    "What is 12 times 7?",
    "Translate 'good morning' into German.",
    "Name three fruits.",
    "Write a Python function that adds two numbers.",
    "Why is the sky blue?",
    "Is it warm in Zürich? 🌞",
]
EARLIER = [said("user", "My name is Ada."), said("assistant", "Hello, Ada!")]
TALKS = [[said("user", text)] for text in QUESTIONS]
TALKS += [[*EARLIER, said("user", text)] for text in ("What is my name?", "Spell it.\nSlowly.")]
TALKS += [[said("system", "Answer in one sentence."), *talk] for talk in TALKS]
ESSENTIAL = re.compile("llama3|qwen2_5|qwen3|gemma3|mistral|phi|smol")


def as_records(records: list[dict[str, Any]]) -> str:
    return "".join(json.dumps(record) + "\n" for record in records)


def test_answers_have_transformers_tokens() -> None:
    lines = as_records([{"messages": talk} for talk in TALKS])
    words = ["-m", SMOL, "--dtype", "fp32", "--max-tokens", 40, "--input-format", "jsonl"]
    records = run_jsonl("chat", *words, stdin=lines)
    assert [record["ids"] for record in records] == reference.chat(SMOL, TALKS, 40)


def test_generate_points_to_chat() -> None:
    assert "xfrun chat" in run("generate", "-m", SMOL, QUESTIONS[0]).stderr


def renders_alike(tokenizer: Any, path: Path) -> bool:
    """Where transformers raises, the record must fail."""
    words = ["-m", SMOL, "--chat", "--raw", "--template", path, "--input-format", "jsonl"]
    records = run_jsonl("tokenize", *words, stdin=as_records(CONVERSATIONS), status=None)
    wanted = []
    for conversation in CONVERSATIONS:
        try:
            options = {
                "chat_template": path.read_text(),
                "add_generation_prompt": True,
                "return_dict": False,
            }
            wanted.append(
                tokenizer.apply_chat_template(
                    conversation["messages"], conversation.get("tools"), **options
                )
            )
        except Exception:
            wanted.append(None)
    return [record.get("ids") for record in records] == wanted


def test_real_templates_render_as_in_transformers() -> None:
    tokenizer, _ = reference.load(SMOL, "AutoModelForCausalLM")
    files = importlib.metadata.files("trl") or []
    paths = [Path(file.locate()) for file in files if file.suffix == ".jinja"]
    differing = [path.name for path in paths if not renders_alike(tokenizer, path)]
    print(f"{len(paths) - len(differing)} of {len(paths)} templates are equal; not {differing}")
    assert len(paths) > 20
    assert not [name for name in differing if ESSENTIAL.search(name)]
    assert len(differing) <= len(paths) // 10
