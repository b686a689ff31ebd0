"""Hugging Face folders as people have them, and as they arrive damaged or with settings that xfrun
does not implement."""

import array
import io
import json
import random
import struct
import zipfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, id_lines, run, run_jsonl
from expected import expected, search_command, variant

Tensors = dict[str, tuple[str, list[int], bytes]]
WEIGHTS, PICKLED = "model.safetensors", "pytorch_model.bin"
CONFIG, GENERATION = "config.json", "generation_config.json"


def original(name: str, file: str) -> bytes:
    return (FIXTURES / name / file).read_bytes()


def unpack(name: str) -> Tensors:
    raw = original(name, WEIGHTS)
    start = 8 + struct.unpack_from("<Q", raw)[0]
    return {
        key: (entry["dtype"], entry["shape"], raw[start:][slice(*entry["data_offsets"])])
        for key, entry in json.loads(raw[8:start]).items()
        if key != "__metadata__"
    }


def with_header(header: Any, body: bytes) -> bytes:
    """The body starts at an odd offset, which the format allows."""
    text = json.dumps(header).encode()
    text += b" " * (1 - len(text) % 2)
    return struct.pack("<Q", len(text)) + text + body


def pack(tensors: Tensors) -> bytes:
    header, body = {}, b""
    for key, (dtype, shape, data) in tensors.items():
        offsets = [len(body), len(body) + len(data)]
        header[key] = {"dtype": dtype, "shape": shape, "data_offsets": offsets}
        body += data
    return with_header(header, body)


def rezip(name: str, change: Callable[[str, bytes], bytes | None], method: int = 0) -> bytes:
    out = io.BytesIO()
    with (
        zipfile.ZipFile(FIXTURES / name / PICKLED) as old,
        zipfile.ZipFile(out, "w", method) as new,
    ):
        for entry in old.namelist():
            if (content := change(entry, old.read(entry))) is not None:
                new.writestr(entry, content)
    return out.getvalue()


def check_same_as(name: str, model: Path, shift: int = 0) -> None:
    """The model gives the fixture's greedy outputs, for input ids that are `shift` higher."""
    values = expected(name)
    search = ["--beam", 1, "--max-tokens", 16, "--dtype", "fp32"]
    lines = id_lines([token + shift for token in ids] for ids in values["inputs"])
    records = run_jsonl(search_command(name), "-m", model, "--ids", *search, stdin=lines)
    for record, wanted in zip(records, values["searches"][0]["results"], strict=True):
        assert wanted is None or record["ids"] == wanted[0]["ids"]


def refusal(model: Path) -> str:
    done = run("inspect", "-m", model, status=1)
    assert done.stdout == ""
    assert done.stderr.count("\n") == 1, done.stderr
    assert str(model) in done.stderr
    return done.stderr


def warnings(model: Path) -> str:
    """Those of the loader."""
    said = run("generate", "-m", model, "--ids", "--max-tokens", 1, "--quiet", "7 8").stderr
    return "".join(line for line in said.splitlines(True) if "stopped by length" not in line)


@pytest.mark.parametrize("kept", ["encoder.embed_tokens", "decoder.embed_tokens", "lm_head"])
def test_any_one_name_of_a_tied_group_serves(kept: str, tmp_path: Path) -> None:
    tensors = unpack("t5")
    tensors[f"{kept}.weight"] = tensors.pop("shared.weight")
    check_same_as("t5", variant("t5", tmp_path, {WEIGHTS: pack(tensors)}))


@pytest.mark.parametrize("stray", [False, True])
def test_a_tied_marian_writes_with_its_embedding(stray: bool, tmp_path: Path) -> None:
    tensors = unpack("marian")
    dtype, shape, data = tensors["model.shared.weight"]
    tensors["lm_head.weight"] = (dtype, shape, bytes(len(data)) if stray else data)
    model = variant("marian", tmp_path, {WEIGHTS: pack(tensors)})
    assert warnings(model) == ""
    check_same_as("marian", model)


def test_another_tied_output_that_differs_is_used_with_a_warning(tmp_path: Path) -> None:
    tensors = unpack("bart")
    dtype, shape, data = tensors["model.shared.weight"]
    # An output matrix of zeros leaves the bias, so every free step picks the same token.
    tensors["lm_head.weight"] = (dtype, shape, bytes(len(data)))
    zeros = variant("bart", tmp_path, {WEIGHTS: pack(tensors)})
    assert "lm_head.weight" in warnings(zeros)
    bias = struct.unpack(f"<{shape[0]}f", tensors["final_logits_bias"][2])
    (record,) = run_jsonl("translate", "-m", zeros, "--ids", "--beam", 1, "--max-tokens", 5, "7 8")
    assert record["ids"][1:4] == [bias.index(max(bias))] * 3


@pytest.mark.parametrize(
    ("name", "settings"),
    [
        ("llama", {"auto_map": {"AutoModelForCausalLM": "modeling_llama.LlamaForCausalLM"}}),
        ("marian", {"auto_map": {"AutoModel": "own.Model"}}),
        ("gpt2", {"auto_map": {"AutoTokenizer": ["own.Tokenizer", None]}}),
        ("gpt2", {"add_cross_attention": True, "is_decoder": True}),
    ],
)
def test_settings_that_transformers_passes_over(name: str, settings: Any, tmp_path: Path) -> None:
    check_same_as(name, variant(name, tmp_path, {CONFIG: settings}))


def test_names_without_their_prefix_and_with_old_buffers(tmp_path: Path) -> None:
    tensors = {key.removeprefix("transformer."): value for key, value in unpack("gpt2").items()}
    tensors["h.0.attn.bias"] = ("BOOL", [1, 1, 2, 2], bytes(4))
    tensors["h.0.attn.masked_bias"] = ("F32", [], bytes(4))
    model = variant("gpt2", tmp_path, {WEIGHTS: pack(tensors)})
    check_same_as("gpt2", model)
    assert warnings(model) == ""


def test_tensors_that_the_configuration_leaves_over_get_a_warning(tmp_path: Path) -> None:
    assert "transformer.h.1." in warnings(variant("gpt2", tmp_path, {CONFIG: {"n_layer": 1}}))


def test_a_forced_token_outside_the_vocabulary(tmp_path: Path) -> None:
    model = variant("t5", tmp_path, {GENERATION: {"forced_bos_token_id": 5000}})
    assert "5000" in run("translate", "-m", model, "--ids", "7 8", status=1).stderr


def test_sampling_with_beams_is_refused_until_one_of_them_is_chosen(tmp_path: Path) -> None:
    model = variant("t5", tmp_path, {GENERATION: {"do_sample": True, "num_beams": 2}})
    assert "sampling" in run("translate", "-m", model, "--ids", "7 8", status=2).stderr
    check_same_as("t5", model)


def test_several_outputs_are_left_to_the_command_line(tmp_path: Path) -> None:
    several = {"num_beams": 3, "num_return_sequences": 2}
    assert "--n-best" in warnings(variant("t5", tmp_path, {GENERATION: several}))


def test_a_source_vocabulary_of_another_size(tmp_path: Path) -> None:
    tensors = unpack("marian")
    dtype, (rows, width), data = tensors.pop("model.shared.weight")
    tensors["model.decoder.embed_tokens.weight"] = (dtype, [rows, width], data)
    tensors["model.encoder.embed_tokens.weight"] = (dtype, [2 * rows, width], data * 2)
    config = {"share_encoder_decoder_embeddings": False, "vocab_size": 2 * rows}
    model = variant("marian", tmp_path, {WEIGHTS: pack(tensors), CONFIG: config})
    check_same_as("marian", model, shift=rows)


def test_attention_without_its_scale(tmp_path: Path) -> None:
    """With the scale moved into the queries, it is the same model."""
    tensors = unpack("gpt2")
    for key, (dtype, shape, data) in tensors.items():
        if ".c_attn." in key:
            values = array.array("f", data)
            for i in range(len(values)):
                values[i] *= 7**-0.5 if i % shape[-1] < shape[-1] // 3 else 1
            tensors[key] = (dtype, shape, values.tobytes())
    files = {WEIGHTS: pack(tensors), CONFIG: {"scale_attn_weights": False}}
    check_same_as("gpt2", variant("gpt2", tmp_path, files))


@pytest.mark.parametrize(
    "change",
    [{"rope_scaling": {"type": "dynamic", "factor": 4}}, {"max_position_embeddings": 1024000}],
)
def test_settings_that_matter_only_to_long_sequences(change: Any, tmp_path: Path) -> None:
    check_same_as("llama-64", variant("llama-64", tmp_path, {CONFIG: change}))


def test_transformers_4_said_unscaled_by_untying(tmp_path: Path) -> None:
    old = {"tie_word_embeddings": False}
    old |= dict.fromkeys(["scale_decoder_outputs", "dense_act_fn", "is_gated_act"])
    check_same_as("flan-t5", variant("flan-t5", tmp_path, {CONFIG: old}))


def test_search_settings_of_the_two_files_are_not_merged(tmp_path: Path) -> None:
    stale = {"no_repeat_ngram_size": 1, "forced_bos_token_id": 9, "typical_p": 0.5}
    check_same_as("t5", variant("t5", tmp_path, {CONFIG: stale}))


@pytest.mark.parametrize(("name", "file"), [("t5", WEIGHTS), ("mbart", PICKLED)])
def test_a_weight_file_is_known_by_its_content(name: str, file: str, tmp_path: Path) -> None:
    folder = variant(name, tmp_path, {file: None, "weights.pb": original(name, file)})
    check_same_as(name, folder / "weights.pb")
    (folder / CONFIG).unlink()
    assert CONFIG in refusal(folder / "weights.pb")


def test_zip64(tmp_path: Path, monkeypatch: pytest.MonkeyPatch) -> None:
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 0)
    archive = rezip("mbart", lambda _, content: content)
    assert b"PK\6\6" in archive
    check_same_as("mbart", variant("mbart", tmp_path, {PICKLED: archive}))


def module(kind: str) -> dict[str, str]:
    return {"path": "", "type": f"sentence_transformers.models.{kind}"}


@pytest.mark.parametrize(
    ("name", "file", "change", "named"),
    [
        ("qwen3-embedding", CONFIG, {"is_causal": False}, "is_causal"),
        ("t5", CONFIG, {"model_type": "mamba"}, "mamba"),
        ("t5", CONFIG, {"model_type": None}, "model_type"),
        ("t5", CONFIG, {"d_model": None}, "d_model"),
        ("t5", CONFIG, {"num_heads": "3"}, "num_heads"),
        ("t5", CONFIG, {"num_layers": 1e9}, "num_layers"),
        ("t5", CONFIG, {"num_layers": 3}, "encoder.block.2."),
        ("t5", CONFIG, {"d_ff": 38}, "ff."),
        ("t5", CONFIG, {"dense_act_fn": "mish"}, "mish"),
        ("t5", CONFIG, {"tie_word_embeddings": False}, "lm_head.weight"),
        ("t5", CONFIG, {"model_type": "two\nlines"}, "two"),
        ("t5", CONFIG, b'{"model_type": "t5",\n', "line 2"),
        ("t5", CONFIG, None, CONFIG),
        ("t5", WEIGHTS, None, WEIGHTS),
        ("t5", WEIGHTS, b"", "empty"),
        ("t5", WEIGHTS, b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        ("t5", GENERATION, {"num_beam_groups": 2}, "num_beam_groups"),
        ("t5", GENERATION, {"num_beams": 65}, "num_beams"),
        ("t5", GENERATION, {"bad_words_ids": [5]}, "bad_words_ids"),
        ("t5", GENERATION, {"decoder_start_token_id": None}, "decoder_start_token_id"),
        ("t5", GENERATION, [], GENERATION),
        ("bart", CONFIG, {"encoder_no_repeat_ngram_size": 3}, "encoder_no_repeat_ngram_size"),
        ("mbart", CONFIG, {"architectures": ["MBartForSequenceClassification"]}, "ForSequence"),
        ("bart", CONFIG, {"decoder_attention_heads": 3}, "decoder_attention_heads"),
        ("marian", CONFIG, {"max_position_embeddings": 1 << 24}, "positions"),
        ("bert", CONFIG, {"add_cross_attention": True}, "add_cross_attention"),
        ("gpt2", CONFIG, {"tie_word_embeddings": False}, "lm_head.weight"),
        ("llama", CONFIG, {"rope_scaling": {"rope_type": "longrope"}}, "short_factor"),
        ("llama", CONFIG, {"rope_scaling": {"rope_type": "spiral"}}, "spiral"),
        ("llama", CONFIG, {"partial_rotary_factor": 0.5}, "partial_rotary_factor"),
        ("llama", CONFIG, {"quantization_config": {"bits": 4}}, "quantization_config"),
        (
            "llama",
            CONFIG,
            {"architectures": ["OwnModel"], "auto_map": {"AutoModel": "own.OwnModel"}},
            "auto_map",
        ),
        ("bert", CONFIG, {"position_embedding_type": "relative_key"}, "relative_key"),
        ("bert", CONFIG, {"is_decoder": True}, "is_decoder"),
        ("bert", CONFIG, {"architectures": ["BertForQuestionAnswering"]}, "QuestionAnswering"),
        ("bert", "modules.json", [module("Transformer"), module("LSTM")], "LSTM"),
        ("bert", "1_Pooling/config.json", {"pooling_mode_weightedmean_tokens": True}, "weighted"),
        ("bert", "1_Pooling/config.json", {"pooling_mode_cls_token": True}, "one pooling mode"),
        ("roberta", CONFIG, {"problem_type": "ranking"}, "problem_type"),
        ("qwen2", "model-00002-of-00003.safetensors", None, "model-00002-of-00003"),
    ],
)
def test_what_cannot_be_run_is_refused_by_name(
    name: str, file: str, change: Any, named: str, tmp_path: Path
) -> None:
    assert named in refusal(variant(name, tmp_path, {file: change})).replace(str(tmp_path), "")


@pytest.mark.parametrize("outside", ["../outside", "inner/../../outside", "{}/outside"])
def test_a_shard_outside_the_folder_is_refused(outside: str, tmp_path: Path) -> None:
    (tmp_path / "outside").write_bytes(original("t5", WEIGHTS))
    index = {"weight_map": {"shared.weight": outside.format(tmp_path)}}
    files = {WEIGHTS: None, f"{WEIGHTS}.index.json": index, "inner/file": b""}
    assert "leaves" in refusal(variant("t5", tmp_path / "model", files))


@pytest.mark.parametrize(
    "entry",
    [
        {"dtype": "F32", "shape": [4, 4], "data_offsets": [0, 60]},
        {"dtype": "F32", "shape": [4, 5], "data_offsets": [0, 80]},
        {"dtype": "F32", "shape": [4, 4], "data_offsets": [-4, 60]},
        {"dtype": "F32", "shape": [-4, -4], "data_offsets": [0, 64]},
        {"dtype": "F32", "shape": [(1 << 62) + 4, 4], "data_offsets": [0, 64]},
        {"dtype": "F32", "shape": [], "data_offsets": [0, 4]},
        {"dtype": "F64", "shape": [2, 4], "data_offsets": [0, 64]},
        {"dtype": "F32", "shape": [4, 4]},
    ],
)
def test_a_bad_safetensors_entry_is_named(entry: Any, tmp_path: Path) -> None:
    weights = with_header({"shared.weight": entry}, bytes(64))
    assert "shared.weight" in refusal(variant("t5", tmp_path, {WEIGHTS: weights}))


def test_one_layer_s_bytes_cannot_stand_for_many(tmp_path: Path) -> None:
    raw = original("gpt2", WEIGHTS)
    start = 8 + struct.unpack_from("<Q", raw)[0]
    header = json.loads(raw[8:start])
    first = {key: entry for key, entry in header.items() if ".h.0." in key}
    header |= {k.replace(".h.0.", f".h.{n}."): v for n in range(200) for k, v in first.items()}
    files = {WEIGHTS: with_header(header, raw[start:]), CONFIG: {"n_layer": 200}}
    assert "overlap" in refusal(variant("gpt2", tmp_path, files))


def test_a_pickle_is_never_run(tmp_path: Path) -> None:
    sign = tmp_path / "made-by-the-pickle"
    path = str(sign).encode()
    call = b"\x80\x02cos\nmkdir\nX" + struct.pack("<I", len(path)) + path + b"\x85R."
    archive = rezip("mbart", lambda entry, old: call if entry.endswith("data.pkl") else old)
    assert "os.mkdir" in refusal(variant("mbart", tmp_path / "model", {PICKLED: archive}))
    assert not sign.exists()


@pytest.mark.parametrize(
    ("ending", "content", "named"),
    [
        ("data/1", None, "outside its storage"),
        ("data/1", b"short", "outside its storage"),
        ("data.pkl", None, "data.pkl"),
        ("data.pkl", b"\x80\x02](K\x01", "cut off"),
        ("data.pkl", b"\x80\x02K\x01.", "not a dictionary"),
        ("byteorder", b"big", "little-endian"),
    ],
)
def test_a_bad_zip_entry(ending: str, content: bytes | None, named: str, tmp_path: Path) -> None:
    archive = rezip("mbart", lambda entry, old: content if entry.endswith(ending) else old)
    assert named in refusal(variant("mbart", tmp_path, {PICKLED: archive}))


def test_a_compressed_zip_is_explained(tmp_path: Path) -> None:
    archive = rezip("mbart", lambda _, content: content, zipfile.ZIP_DEFLATED)
    assert "compressed" in refusal(variant("mbart", tmp_path, {PICKLED: archive}))


FORMS = [("mt5", WEIGHTS), ("mbart", PICKLED), ("marian-separate", PICKLED)]


@pytest.mark.parametrize(("name", "file"), FORMS)
def test_a_cut_off_file_is_an_error(name: str, file: str, tmp_path: Path) -> None:
    whole = original(name, file)
    model = variant(name, tmp_path, {})
    for length in (1, 9, 40, 3000, len(whole) // 2, len(whole) - 1):
        (model / file).write_bytes(whole[:length])
        assert file in refusal(model)


@pytest.mark.parametrize(("name", "file"), FORMS)
def test_flipped_bytes_cause_no_crash(name: str, file: str, tmp_path: Path) -> None:
    """These formats have no checksum that xfrun reads, so a flip may also go unnoticed."""
    whole = original(name, file)
    model = variant(name, tmp_path, {})
    draw = random.Random(1)
    for _ in range(40):
        damaged = bytearray(whole)
        damaged[draw.randrange(-4000, 8000)] ^= 1 << draw.randrange(8)  # the file's tables
        (model / file).write_bytes(damaged)
        done = run("translate", "-m", model, "--ids", "--max-tokens", 3, "7 8", status=None)
        assert done.returncode in (0, 1, 3), done.stderr


def test_a_nan_in_a_weight_gives_an_error_and_no_text(tmp_path: Path) -> None:
    tensors = unpack("t5")
    key = "encoder.block.0.layer.1.DenseReluDense.wi.weight"
    dtype, shape, data = tensors[key]
    tensors[key] = (dtype, shape, struct.pack("<f", float("nan")) + data[4:])
    model = variant("t5", tmp_path, {WEIGHTS: pack(tensors)})
    done = run("translate", "-m", model, "--to", "de", "Good morning!", status=None)
    assert done.returncode in (1, 3)
    assert done.stdout.strip() == ""
