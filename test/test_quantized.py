"""Weights in 4 bits: rounded by xfrun, or published as AWQ, GPTQ, compressed-tensors or FP8."""

import dataclasses
import json
import struct
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, id_lines, run_jsonl
from expected import flat, marked, variant
from weight_files import CONTAINERS, convert, file_of, inspect, read_records, refusal

QUANTIZED = FIXTURES / "quantized"
RESULTS = json.loads((QUANTIZED / "results.json").read_text())
LLAMA = FIXTURES / "llama-64"
WEIGHT = "decoder.0.ff.up.weight"


def scores(model: Path, *options: object) -> list[float]:
    records = run_jsonl("score", "-m", model, "--ids", *options, stdin=id_lines(RESULTS["lines"]))
    return flat([record["token_scores"] for record in records])


@pytest.mark.parametrize("name", [marked(x == "w4a16-zeros", x) for x in RESULTS["scores"]])
def test_a_published_checkpoint_is_read_exactly(name: str) -> None:
    found = scores(QUANTIZED / name, "--dtype", "fp32")
    assert found == pytest.approx(flat(RESULTS["scores"][name]), abs=1e-4)
    assert "warning" not in inspect(QUANTIZED / name)


@pytest.mark.parametrize(
    "name",
    [marked(x in ("awq", "gptq-order", "gptq-8", "fp8-blocks"), x) for x in RESULTS["scores"]],
)
def test_it_runs_in_its_stored_type_and_converts_without_loss(name: str, tmp_path: Path) -> None:
    """Only the inputs of products are rounded."""
    found = scores(QUANTIZED / name)
    assert found == pytest.approx(flat(RESULTS["scores"][name]), abs=0.15)
    assert scores(convert(QUANTIZED / name, tmp_path / "model.h5")) == found


@pytest.mark.device
def test_decode_steps_sort_their_inputs_as_a_prompt_does() -> None:
    model, prompt = QUANTIZED / "gptq-order", RESULTS["lines"][0]
    words = ["--ids", "--min-tokens", 8, "--max-tokens", 8]
    (made,) = run_jsonl("generate", "-m", model, *words, stdin=id_lines([prompt]))
    (scored,) = run_jsonl("score", "-m", model, "--ids", stdin=id_lines([prompt + made["ids"]]))
    assert made["logprob"] == pytest.approx(sum(scored["token_scores"][-8:]), abs=0.05)


@pytest.mark.parametrize("container", ["pb", "h5"])
def test_grouped_files_of_version_2_still_open(container: str) -> None:
    found = scores(FIXTURES / "version-2" / f"awq.{container}", "--dtype", "fp32")
    assert found == pytest.approx(flat(RESULTS["scores"]["awq"]), abs=1e-4)


@pytest.mark.parametrize("container", [marked(x == "pb", x) for x in CONTAINERS])
def test_convert_stores_what_int4_makes_at_load(container: str, tmp_path: Path) -> None:
    stored = convert(LLAMA, tmp_path / f"model.{container}", "--quantize", "int4")
    assert scores(stored) == scores(LLAMA, "--quantize", "int4") != scores(LLAMA)


def test_int4_is_stored_as_documented_and_beats_plain_rounding(tmp_path: Path) -> None:
    """Plain rounding, as in Q4_0, puts each group's greatest magnitude at the level -8."""
    stored = convert(LLAMA, tmp_path / "int4.pb", "--quantize", "int4")
    records = read_records(stored)
    record = records[WEIGHT]
    assert (record.type, records["decoder.embedding"].type) == ("int4/32/fp16", "int8")
    scales = struct.unpack(f"<{len(record.scales) // 2}e", record.scales)
    levels = [half - 8 for byte in record.data for half in (byte & 15, byte >> 4)]
    values = [level * scales[i // 32] for i, level in enumerate(levels)]
    assert (
        read_records(convert(stored, tmp_path / "a.pb", "--dtype", "fp32"))[WEIGHT].floats()
        == values
    )

    exact = read_records(convert(LLAMA, tmp_path / "b.pb"))[WEIGHT].floats()
    steps = [max(exact[i : i + 32], key=abs) / -8 for i in range(0, len(exact), 32)]
    plain = [min(7, round(x / steps[i // 32])) * steps[i // 32] for i, x in enumerate(exact)]
    errors = [sum((a - b) ** 2 for a, b in zip(exact, made)) for made in (values, plain)]
    assert errors[0] < 0.95 * errors[1]


def test_int4_results_do_not_depend_on_batch_or_threads() -> None:
    options = ["--quantize", "int4", "--device", "cpu"]
    assert scores(LLAMA, *options, "--batch", 1) == scores(LLAMA, *options, "--threads", 3)


def weights(**settings: object) -> dict[str, Any]:
    return {"config_groups": {"group_0": {"weights": settings}}}


@pytest.mark.parametrize(
    ("name", "settings", "words"),
    [
        ("awq", {"quant_method": "bitsandbytes"}, "'bitsandbytes'"),
        ("awq", {"version": "gemv"}, "gemv"),
        ("awq", {"quant_method": "gptq"}, "qkv_proj.|gate_up_proj.|down_proj."),
        ("gptq", {"quant_method": "awq"}, "down_proj."),
        ("gptq", {"bits": 3}, "bits = 3"),
        ("gptq", {"checkpoint_format": "marlin"}, "marlin"),
        ("w4a16", {"format": "nvfp4-pack-quantized"}, "nvfp4"),
        ("w4a16", {"sparsity_config": {"format": "sparse-24-bitmask"}}, "sparse-24"),
        ("w4a16", {"transform_config": {"config_groups": {}}}, "transform_config"),
        ("w4a16", weights(num_bits=4, actorder="other"), "actorder"),
        ("w4a16", weights(num_bits=4, type="float"), "4-bit floats"),
    ],
)
def test_refusals(name: str, settings: dict[str, Any], words: str, tmp_path: Path) -> None:
    stored = json.loads((QUANTIZED / name / "config.json").read_text())["quantization_config"]
    change = {"config.json": {"quantization_config": stored | settings}}
    message = refusal(variant(f"quantized/{name}", tmp_path, change))
    assert any(word in message for word in words.split("|"))


@pytest.mark.parametrize(
    ("module", "change", "words"),
    [
        (
            "mlp.down_proj",
            lambda groups: [1 - min(groups[0], 1), *groups[1:]],
            "32 columns in each",
        ),
        ("mlp.down_proj", lambda groups: [1000, *groups[1:]], "32 columns in each"),
        ("self_attn.k_proj", lambda groups: groups[::-1], "self.k and decoder.0.self.q share"),
        ("mlp.up_proj", sorted, "ff.gate and decoder.0.ff.up share"),
    ],
)
def test_a_wrong_act_order_is_refused(module: str, change: Any, words: str, tmp_path: Path) -> None:
    content = bytearray((QUANTIZED / "gptq-order" / "model.safetensors").read_bytes())
    (length,) = struct.unpack_from("<Q", content)
    entry = json.loads(content[8 : 8 + length])[f"model.layers.0.{module}.g_idx"]
    start, layout = 8 + length + entry["data_offsets"][0], f"<{entry['shape'][0]}i"
    struct.pack_into(layout, content, start, *change(struct.unpack_from(layout, content, start)))
    changed = {"model.safetensors": bytes(content)}
    assert words in refusal(variant("quantized/gptq-order", tmp_path, changed))


@pytest.mark.parametrize("index", [-1, 64, 0.5, float("nan")])
def test_a_stored_order_stays_within_the_inputs(index: float, tmp_path: Path) -> None:
    records = read_records(convert(QUANTIZED / "w4a16", tmp_path / "model.pb"))
    name = "decoder.0.self.out.order"
    data = struct.pack("<f", index) + records[name].data[4:]
    records[name] = dataclasses.replace(records[name], data=data)
    (tmp_path / "changed.pb").write_bytes(file_of(records))
    assert f"{name} must hold" in refusal(tmp_path / "changed.pb")
