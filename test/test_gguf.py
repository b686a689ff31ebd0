"""GGUF files: every architecture and type against transformers, their tokenizers, and refusals."""

import json
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, ROOT, id_lines, run, run_jsonl
from expected import flat, marked
from gguf_by_hand import least_llama, ramp, write
from weight_files import CONTAINERS, convert, decode, inspect, refusal

GGUF = FIXTURES / "gguf"
RESULTS = json.loads((GGUF / "results.json").read_text())
TOKENIZERS = ROOT / "test" / "tokenizers"
TEXTS = json.loads((TOKENIZERS / "texts.json").read_text())


def scores(model: Path, *options: str) -> list[float]:
    records = run_jsonl("score", "-m", model, "--ids", *options, stdin=id_lines(RESULTS["lines"]))
    return flat([record["token_scores"] for record in records])


@pytest.mark.parametrize("name", [marked(x == "blocks", x) for x in RESULTS["scores"]])
def test_scores_are_transformers_on_the_widened_weights(name: str) -> None:
    found = scores(GGUF / f"{name}.gguf", "--dtype", "fp32")
    assert found == pytest.approx(flat(RESULTS["scores"][name]), abs=1e-4)


@pytest.mark.device
def test_blocks_are_multiplied_as_they_are_stored() -> None:
    """Only the inputs of products are rounded, and --quantize never rounds blocks again."""
    found = scores(GGUF / "blocks.gguf")
    assert found == pytest.approx(flat(RESULTS["scores"]["blocks"]), abs=0.15)
    assert scores(GGUF / "blocks.gguf", "--quantize", "int4") == found


@pytest.mark.parametrize("container", CONTAINERS)
def test_convert_keeps_the_blocks(container: str, tmp_path: Path) -> None:
    converted = convert(GGUF / "blocks.gguf", tmp_path / f"model.{container}")
    assert scores(converted) == scores(GGUF / "blocks.gguf")
    listed = inspect(converted, "--verbose")
    kinds = {text.split()[0] for key, text in listed.items() if key.startswith("tensor ")}
    assert kinds == {"fp32", "q4_0", "q5_0", "q5_1", "q8_0", "q4_k", "q5_k", "q6_k"}


def with_tokens(folder: Path, keys: dict[str, Any], more: dict[str, Any] | None = None) -> Path:
    metadata, tensors = least_llama(len(keys["tokens"]))
    metadata |= {f"tokenizer.ggml.{key}": x for key, x in keys.items()}
    return write(folder / "model.gguf", metadata | (more or {}), tensors)


def byte_level(name: str, splitter: str) -> dict[str, Any]:
    folder = TOKENIZERS / name
    if (folder / "tokenizer.json").exists():
        file = json.loads((folder / "tokenizer.json").read_text())
        ids, merges = file["model"]["vocab"], [" ".join(x) for x in file["model"]["merges"]]
        added = [token["content"] for token in file["added_tokens"]]
    else:
        ids, added = json.loads((folder / "vocab.json").read_text()), []
        merges = (folder / "merges.txt").read_text().splitlines()[1:]
    tokens = sorted(ids, key=ids.get) + [text for text in added if text not in ids]
    keys = {"model": "gpt2", "pre": splitter, "tokens": tokens, "merges": merges}
    keys["token_type"] = [3 if text in added else 1 for text in tokens]
    return keys | ({"bos_token_id": tokens.index("<s>")} if "<s>" in added else {})


def sentencepiece() -> dict[str, Any]:
    file = decode((TOKENIZERS / "llama2" / "tokenizer.model").read_bytes())
    pieces = [dict(decode(body)) for number, body in file if number == 1]
    return {
        "model": "llama",
        "tokens": [piece[1] for piece in pieces],
        "scores": [piece.get(2, 0.0) for piece in pieces],
        "token_type": [piece.get(3, 1) for piece in pieces],
        "unknown_token_id": 0,
        "bos_token_id": 1,
        "eos_token_id": 2,
    }


@pytest.mark.parametrize(
    ("name", "splitter"),
    [("llama3", "llama-bpe"), ("qwen2", "qwen2"), ("gpt2", "gpt-2"), ("llama2", "")],
)
def test_a_tokenizer_gives_its_checkpoints_ids(name: str, splitter: str, tmp_path: Path) -> None:
    """Left out are texts with the checkpoint's added tokens, and those that start with a space,
    before which SentencePiece and llama.cpp put another, and transformers does not."""
    model = with_tokens(tmp_path, byte_level(name, splitter) if splitter else sentencepiece())
    cases = [
        (text, case)
        for case in json.loads((TOKENIZERS / name / "expected.json").read_text())
        if "ids" in case and isinstance(case.get("text"), int)
        if (text := TEXTS[case["text"]]) and "<" not in text and (splitter or text[0] not in " ▁")
    ]
    assert len(cases) > 15
    lines = "".join(json.dumps({"text": text}) + "\n" for text, _ in cases)
    words = ["tokenize", "-m", model, "--raw"]
    found = run_jsonl(*words, "--input-format", "jsonl", stdin=lines)
    assert [record["ids"] for record in found] == [case["ids"] for _, case in cases]
    decoded = run_jsonl(*words, "--decode", stdin=id_lines([cases[1][1]["bare"]]))
    assert decoded[0]["text"] == cases[1][0]


@pytest.mark.parametrize("splitter", ["smollm", "dbrx", "tekken", "gpt-4o", "hunyuan-dense"])
def test_every_way_to_split_words_keeps_the_text(splitter: str, tmp_path: Path) -> None:
    model = with_tokens(tmp_path, byte_level("gpt2", splitter))
    text = "Anna's CAFÉ,  in Köln/Bonn: 12345 日本語!"
    ids = run("tokenize", "-m", model, "--raw", text).stdout
    assert run("tokenize", "-m", model, "--decode", stdin=ids).stdout == text + "\n"


def test_the_chat_template_and_end_tokens_come_along(tmp_path: Path) -> None:
    keys = sentencepiece()
    end = len(keys["tokens"])
    for key, x in (("tokens", b"<|im_end|>"), ("scores", 0.0), ("token_type", 3)):
        keys[key].append(x)
    templates = {
        "tokenizer.chat_template": "{{ bos_token }}{{ messages[0].content }}<|im_end|>",
        "tokenizer.chat_template.other": "{{ eos_token }}",
    }
    model = with_tokens(tmp_path, keys, templates)

    def ids(*words: str) -> list[int]:
        return run_jsonl("tokenize", "-m", model, *words, "the house")[0]["ids"]

    assert ids("--chat") == [*ids(), end]
    assert ids("--chat", "--template", "other") == [2]
    assert inspect(model)["search.end_ids"] == f"2 {end}"


def test_an_unknown_tokenizer_is_named_and_the_model_runs_on_ids(tmp_path: Path) -> None:
    model = with_tokens(tmp_path, byte_level("gpt2", "falcon"))
    done = run("score", "-m", model, "--ids", "3 4 5")
    assert "pre-tokenizer 'falcon'" in done.stderr and float(done.stdout) < 0
    assert run("generate", "-m", model, "text", status=None).returncode in (1, 2)


def test_a_split_model_is_opened_by_its_first_file(tmp_path: Path) -> None:
    metadata, tensors = least_llama()
    whole = write(tmp_path / "whole.gguf", metadata, tensors)
    items = list(tensors.items())
    first, second = (tmp_path / f"m-0000{number}-of-00002.gguf" for number in (1, 2))
    write(first, metadata | {"split.count": 2, "split.no": 0}, dict(items[:4]))
    assert second.name in refusal(first)
    write(second, {"split.count": 2, "split.no": 1}, dict(items[4:]))
    assert "-00001-of-00002.gguf" in refusal(second)
    assert len({run("score", "-m", x, "--ids", "3 4 5").stdout for x in (whole, first)}) == 1


def test_a_folder_of_gguf_files_gets_advice() -> None:
    assert "name the file itself" in refusal(GGUF)


UP = "blk.0.ffn_up.weight"


@pytest.mark.parametrize(
    ("keys", "changed", "words"),
    [
        ({}, {UP: ([256, 1], 10, bytes(84))}, f"{UP} has the type Q2_K"),
        ({}, {UP: ([32, 1], 20, bytes(18))}, "IQ4_NL"),
        ({}, {UP: ([32, 1], 3, bytes(20))}, "Q4_1"),
        ({}, {UP: ([32, 1], 999, b"")}, "unknown"),
        ({}, {UP: ([48, 1], 2, bytes(36))}, "not whole blocks"),
        ({}, {UP: ([1 << 40, 1 << 40], 0, b"")}, "impossible shape"),
        ({}, {UP: ([1 << 20, 2], 0, b"")}, "cut off"),
        ({}, {UP: ramp(2, 3)}, "ff.up.weight is 3 x 2"),
        ({}, {UP: None}, "ff.up.weight is missing"),
        ({}, {"blk.0.ffn_gate.weight": None}, "ffn_gate.weight is missing"),
        ({}, {"output_norm.weight": None}, "output_norm.weight is missing"),
        ({}, {"output_norm.weight": ([32], 8, bytes(34))}, "no matrix"),
        ({}, {"blk.0.attn_sinks.weight": ramp(1)}, "no place for tensor blk.0.attn_sinks"),
        ({"general.architecture": "mamba"}, {}, "'mamba'"),
        ({"general.type": "adapter"}, {}, "'adapter'"),
        ({"llama.block_count": "one"}, {}, "block_count"),
        ({"llama.attention.causal": False}, {}, "attention.causal"),
        ({"llama.rope.scaling.type": "new"}, {}, "rope.scaling.type"),
        ({"tokenizer.ggml.tokens": [b"\xff"]}, {}, "tokens[0] is not UTF-8"),
        ({"tokenizer.ggml.tokens": ["a"], "tokenizer.ggml.eos_token_id": 1}, {}, "eos_token_id"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_refusals(
    keys: dict[str, Any], changed: dict[str, Any], words: str, tmp_path: Path
) -> None:
    metadata, tensors = least_llama()
    kept = {name: tensor for name, tensor in (tensors | changed).items() if tensor}
    assert words in refusal(write(tmp_path / "model.gguf", metadata | keys, kept))
