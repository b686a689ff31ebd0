"""LightSeq's files: our own fixtures, and those in $XFRUN_LIGHTSEQ_DIR, from LightSeq's exporters.

Both come with results from transformers in float64, in JSON files of the same form.
"""

import gzip
import json
import os
import struct
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, id_lines, run, run_jsonl
from weight_files import LIGHTSEQ, Value, convert, decode, encode, inspect, read_records, refusal

TOLERANCE = 1e-3
SETTINGS = 5  # the field of an encoder-decoder's model_conf
SETTING_NUMBERS = {
    "beam_size": 2,
    "length_penalty": 4,
    "diverse_lambda": 7,
    "sampling_method": 8,
    "topp": 9,
    "topk": 10,
    "trg_end_id": 11,
    "multilg_type": 15,
}


def samples(only: str = "*", first_only: bool = False) -> list[Any]:
    """Parameters (weight file, expected results)."""
    outside = [Path(x) for x in os.environ.get("XFRUN_LIGHTSEQ_DIR", "").split(":") if x]
    found = []
    for source, folders in (("own", [LIGHTSEQ]), ("outside", outside)):
        paths = sorted(path for folder in folders for path in folder.glob(f"{only}.json"))
        if not paths:
            skip = pytest.mark.skip(reason="XFRUN_LIGHTSEQ_DIR does not name the sample files")
            found.append(pytest.param(None, None, id=source, marks=skip))
        for path in paths:
            results = json.loads(path.read_text()) | {"folder": path.parent}
            names = results["files"][: 1 if first_only else None]
            found += [pytest.param(path.parent / x, results, id=f"{source}-{x}") for x in names]
    return found


def by_pair(results: Any) -> list[Any]:
    """A run has one pair of languages, so a multilingual model's cases are split."""
    pairs: dict[tuple[object, ...], list[Any]] = {}
    for case in results["cases"]:
        options = ("--from", case["from"], "--to", case["to"]) if "from" in case else ()
        pairs.setdefault(options, []).append(case)
    return [results | {"cases": cases, "options": options} for options, cases in pairs.items()]


def run_cases(command: str, model: Path, results: Any, *options: object) -> list[Any]:
    options += results.get("options", ())
    inputs = id_lines(case["input"] for case in results["cases"])
    records = run_jsonl(command, "-m", model, "--ids", "--dtype", "fp32", *options, stdin=inputs)
    assert len(records) == len(results["cases"]) > 0
    return records


def near(expected: Any) -> Any:
    return pytest.approx(expected, abs=TOLERANCE)


def check_beams(model: Path, results: Any, key: str, scored: bool = True) -> None:
    width = len(results["cases"][0][key])
    records = run_cases("translate", model, results, "--n-best", width)
    for record, case in zip(records, results["cases"]):
        found = record.get("hypotheses", [record])
        assert [x["ids"] for x in found] == [x["ids"] for x in case[key]]
        assert [x["finish"] == "eos" for x in found] == [x["finished"] for x in case[key]]
        if scored:
            assert [x["score"] for x in found] == near([x["score"] for x in case[key]])


def check_greedy(model: Path, results: Any) -> None:
    options = ["--beam", 1, "--max-tokens", results["max_new_tokens"]]
    for record, case in zip(run_cases("generate", model, results, *options), results["cases"]):
        assert record["ids"] == case["greedy"]
        assert record["logprob"] == near(case["greedy_logprob"])


def check_scores(model: Path, results: Any, scratch: Path) -> None:
    targets = scratch / "targets"
    targets.write_text(id_lines(case["target"] for case in results["cases"]))
    records = run_cases("score", model, results, "--target", targets)
    for record, case in zip(records, results["cases"]):
        assert record["token_scores"] == near(case["target_token_logprobs"])


def check_perplexity_mode(model: Path, results: Any) -> None:
    cases = [case for case in results["cases"] if "input_mean_nll" in case]
    for record, case in zip(run_cases("score", model, {"cases": cases}), cases):
        assert -record["score"] / (len(case["input"]) - 1) == near(case["input_mean_nll"])


def check_hidden_states(model: Path, results: Any) -> None:
    records = run_cases("embed", model, results, "--pooling", "none")
    for record, case in zip(records, results["cases"]):
        rows = [row for row in record["vectors"] if any(row)]  # a padding token's is all zeros
        assert rows == [near(row) for row in case["hidden"]]


def check_images(model: Path, results: Any) -> None:
    paths = [results["folder"] / case["input"] for case in results["cases"]]
    arguments = ["embed", "-m", model, "--dtype", "fp32"]
    for record, case in zip(run_jsonl(*arguments, *paths), results["cases"], strict=True):
        assert record["vector"] == near(case["hidden"])
    (record,) = run_jsonl(*arguments, "--pooling", "none", paths[0])
    assert record["vectors"] == [near(row) for row in results["cases"][0]["hidden_all"]]


def check_results(model: Path, results: Any, scratch: Path) -> None:
    kinds = set().union(*results["cases"])
    assert kinds & {"greedy", "beam", "hidden", "tags"}
    if "greedy" in kinds:
        check_greedy(model, results)
        check_scores(model, results, scratch)
    if "beam" in kinds:
        check_beams(model, results, "beam")
    if "default" in kinds:
        found = [record["ids"] for record in run_cases("generate", model, results)]
        assert found == [case["default"] for case in results["cases"]]
    if "input_mean_nll" in kinds:
        check_perplexity_mode(model, results)
    if "hidden_all" in kinds:
        check_images(model, results)
    elif "hidden" in kinds:
        check_hidden_states(model, results)
    if "tags" in kinds:
        found = [record["tags"] for record in run_cases("classify", model, results)]
        assert found == [[str(tag) for tag in case["tags"]] for case in results["cases"]]


@pytest.mark.parametrize(("model", "results"), samples())
def test_results(model: Path, results: Any, tmp_path: Path) -> None:
    assert inspect(model)["family"] == f"LightSeq {results['schema']}"
    for some in by_pair(results):
        check_results(model, some, tmp_path)


@pytest.mark.device
@pytest.mark.parametrize(("model", "results"), samples(first_only=True))
def test_main_result(model: Path, results: Any, tmp_path: Path) -> None:
    """One process for each model, which is what a GPU can be spared for."""
    results = by_pair(results)[-1]
    kind = next(x for x in ("beam", "greedy", "hidden", "tags") if x in results["cases"][0])
    if kind == "greedy":
        check_greedy(model, results)
    else:
        cases = [
            {key: case[key] for key in ("input", kind, "hidden_all") if key in case}
            for case in results["cases"]
        ]
        check_results(model, results | {"cases": cases}, tmp_path)


@pytest.mark.parametrize(("model", "results"), samples(first_only=True))
def test_results_after_convert(model: Path, results: Any, tmp_path: Path) -> None:
    through_both = convert(convert(model, tmp_path / "a.h5"), tmp_path / "b.pb")
    check_results(through_both, by_pair(results)[-1], tmp_path)


@pytest.mark.parametrize(("model", "results"), samples(only="*int8"))
def test_int8_files_run_in_8_bits_only_when_asked(
    model: Path, results: Any, tmp_path: Path
) -> None:
    verb = "embed" if "hidden" in results["cases"][0] else "generate"
    given = [case["input"] for case in results["cases"]]
    sees = "Vit" in results["schema"]
    inputs = (
        [results["folder"] / x for x in given] if sees else ["--ids", *id_lines(given).splitlines()]
    )

    def answers(file: Path, *options: str) -> list[Any]:
        return run_jsonl(verb, "-m", file, "--device", "cpu", *options, *inputs)

    exact, rounded = answers(model, "--dtype", "fp32"), answers(model, "--quantize", "int8")
    assert answers(model) == answers(convert(model, tmp_path / "same.pb")) == exact
    assert answers(convert(model, tmp_path / "int8.pb", "--quantize", "int8")) == rounded != exact


def changed(name: str, folder: Path, number: int, *items: tuple[int, Value]) -> Path:
    """A fixture with more fields in one message: protobuf lets a later value replace an earlier."""
    path = folder / name
    path.write_bytes((LIGHTSEQ / name).read_bytes() + encode((number, encode(*items))))
    return path


def with_settings(folder: Path, settings: dict[str, Value]) -> Path:
    items = [(SETTING_NUMBERS[key], value) for key, value in settings.items()]
    return changed("post-norm.pb", folder, SETTINGS, *items)


def own_results(name: str) -> Any:
    return json.loads((LIGHTSEQ / f"{name}.json").read_text())


@pytest.mark.parametrize(
    "variant",
    [
        pytest.param(name, marks=[pytest.mark.device] * (name in ("diverse", "topk_greedy")))
        for name in own_results("post-norm")["variants"]
    ],
)
def test_search_modes(variant: str, tmp_path: Path) -> None:
    results = own_results("post-norm")
    settings = results["variants"][variant]
    assert any(case[variant] != case["beam"] for case in results["cases"])
    scored = "sampling_method" not in settings  # LightSeq has no scores in its other modes
    check_beams(with_settings(tmp_path, settings), results, variant, scored)


@pytest.mark.parametrize(
    ("settings", "shown"),
    [
        ({"sampling_method": "topk", "topk": 8}, {"sample": "true", "top_k": "8"}),
        (
            {"sampling_method": "topp", "topp": 0.5},
            {"sample": "true", "top_k": "0", "top_p": "0.5"},
        ),
    ],
)
def test_sampling_settings(
    settings: dict[str, Value], shown: dict[str, str], tmp_path: Path
) -> None:
    found = inspect(with_settings(tmp_path, settings))
    assert "search.beams" not in found
    assert {key: found[f"search.{key}"] for key in shown} == shown


def test_zero_means_the_default_in_gpt_settings(tmp_path: Path) -> None:
    assert inspect(changed("gpt.pb", tmp_path, 3, (3, ""), (5, 0)))["search.top_k"] == "4"
    assert inspect(changed("gpt.pb", tmp_path, 3, (3, "topp")))["search.top_p"] == "0.75"
    assert (
        inspect(changed("gpt.pb", tmp_path, 3, (3, "beam_search"), (8, 2)))["search.beams"] == "2"
    )


def rebuilt(name: str, folder: Path, rewrite: Any) -> Path:
    """A fixture with `rewrite(field number, items)` applied to each top-level message."""
    messages = [(number, decode(body)) for number, body in decode((LIGHTSEQ / name).read_bytes())]
    rewritten = [(number, rewrite(number, items)) for number, items in messages]
    path = folder / name
    path.write_bytes(encode(*((n, encode(*items)) for n, items in rewritten if items is not None)))
    return path


def test_other_spellings_of_the_same_message(tmp_path: Path) -> None:
    def spell_out(number: int, items: list[tuple[int, Any]]) -> list[tuple[int, Any]]:
        if number == SETTINGS:
            return [*reversed(items), (99, "unknown")]
        halves = [(n, half) for n, data in items[:2] for half in (data[:8], data[8:])]
        singles = [(n, x) for n, data in items[2:] for (x,) in struct.iter_unpack("<f", data)]
        return halves + singles

    odd = rebuilt("post-norm.pb", tmp_path, spell_out)
    zipped = tmp_path / "zipped"
    zipped.write_bytes(
        gzip.compress(odd.read_bytes()[:999]) + gzip.compress(odd.read_bytes()[999:])
    )
    plain = convert(LIGHTSEQ / "post-norm.pb", tmp_path / "plain.pb").read_bytes()
    for model in (odd, zipped):
        assert convert(model, tmp_path / "out.pb").read_bytes() == plain


def test_int8_stays_int8_and_a_shared_table_is_kept_once() -> None:
    shown = inspect(LIGHTSEQ / "pre-norm-int8.hdf5", "--verbose")
    assert shown["tensor decoder.1.cross.k.weight"] == "int8 [12, 12]"
    assert shown["tensor decoder.embedding"] == "int8 [23, 12]"
    assert "tensor decoder.embedding" not in inspect(LIGHTSEQ / "post-norm.pb", "--verbose")


def test_a_tokenizer_can_be_attached_and_converted_along(tmp_path: Path) -> None:
    """The fixture's vocabulary is widened to the tokenizer's."""
    rows = struct.pack("<12f", *range(12)) * (301 - 23)
    model = changed("gpt.pb", tmp_path, 1, (1, rows))
    assert "--tokenizer" in run("generate", "-m", model, "the", status=None).stderr
    tokenizer = str(FIXTURES / "gpt2")
    direct = run("generate", "-m", model, "--tokenizer", tokenizer, "the").stdout
    converted = convert(model, tmp_path / "out.pb", "--tokenizer", tokenizer)
    assert direct.strip() and run("generate", "-m", converted, "the").stdout == direct


def test_a_vit_gives_the_vectors_of_its_checkpoint(tmp_path: Path) -> None:
    tensors = read_records(convert(FIXTURES / "vit-64", tmp_path / "own.pb"))

    def values(name: str) -> list[float]:
        return tensors[f"encoder.{name}"].floats()

    def kernel(*names: str) -> list[float]:
        """[inputs, outputs], side by side; every product of this model has 64 inputs."""
        rows = [x for name in names for x in values(f"0.{name}.weight")]
        return [x for column in range(64) for x in rows[column::64]]

    def norm(name: str) -> list[list[float]]:
        return [values(f"{name}.scale"), values(f"{name}.bias")]

    def product(name: str) -> list[list[float]]:
        return [kernel(name), values(f"0.{name}.bias")]

    def message(*arrays: list[float]) -> bytes:
        return encode(*((i, struct.pack(f"<{len(x)}f", *x)) for i, x in enumerate(arrays, 1)))

    table, qkv = values("embedding"), [kernel("self.q", "self.k", "self.v"), [0.0] * 192]
    patches = [values("patches.weight"), table[64:], values("positions"), table[:64]]
    attention = [*norm("0.self.norm"), *qkv, *product("self.out")]
    layer = message(*attention, *norm("0.ff.norm"), *product("ff.up"), *product("ff.down"))
    settings = encode((1, 1), (2, 1), (3, 24), (4, 8))
    model = tmp_path / "vit.pb"
    model.write_bytes(
        encode((1, message(*patches, *norm("final_norm"))), (2, layer), (3, settings))
    )
    cases = json.loads((FIXTURES / "vit-64" / "expected.json").read_text())["images"]
    paths = [FIXTURES / "images" / case["file"] for case in cases]
    records = run_jsonl("embed", "-m", model, "--dtype", "fp32", *paths)
    assert [x["vector"] for x in records] == [near(case["vector"]) for case in cases]
    model.write_bytes(model.read_bytes() + encode((3, encode((3, 32)))))
    assert "10 rows for 16 patches" in refusal(model)


@pytest.mark.parametrize(
    ("name", "number", "item", "words"),
    [
        ("post-norm.pb", SETTINGS, (21, b"\0"), "model_conf/expert_num_decoder"),
        ("post-norm.pb", SETTINGS, (22, 1), "a hard gate needs languages"),
        ("post-norm.pb", SETTINGS, (15, 1), "src_embedding/lang_emb is missing"),
        ("post-norm.pb", SETTINGS, (15, 4), "model_conf/multilg_type"),
        ("bert.pb", 3, (5, 1), "multilingual"),
        ("post-norm.pb", SETTINGS, (1, 5), "5 heads do not divide"),
        ("post-norm.pb", SETTINGS, (1, 0), "model_conf/head_num"),
        ("post-norm.pb", SETTINGS, (2, 65), "model_conf/beam_size"),
        ("post-norm.pb", SETTINGS, (6, 23), "model_conf/trg_start_id"),
        ("post-norm.pb", SETTINGS, (8, "guess"), 'sampling_method "guess"'),
        ("post-norm.pb", 3, (7, bytes(4)), "trg_embedding/shared_bias has 24 values, not 1 x 23"),
        ("post-norm.pb", 1, (1, bytes(4)), "src_embedding/token_embedding"),
        ("post-norm.pb", 2, (1, bytes(48)), "encoder_stack/1/multihead_norm_bias is missing"),
        ("bert-int8.pb", 1, (1, b"\xff" * 12), "outside 0 to 254"),
    ],
)
def test_refusals(name: str, number: int, item: Any, words: str, tmp_path: Path) -> None:
    assert words in refusal(changed(name, tmp_path, number, item))


def test_a_flood_of_layers_is_refused_before_they_are_read(tmp_path: Path) -> None:
    model = tmp_path / "deep.pb"
    model.write_bytes((LIGHTSEQ / "bert.pb").read_bytes() + encode((2, b"")) * 100000)
    assert "encoder_stack has 100002 layers" in refusal(model)


def test_a_file_that_lost_its_target_side_is_not_taken_for_an_encoder(tmp_path: Path) -> None:
    content = (LIGHTSEQ / "post-norm.hdf5").read_bytes()
    (tmp_path / "lost.hdf5").write_bytes(content.replace(b"trg_embedding", b"trg_embeddinh"))
    assert "trg_embedding/norm_scale is missing" in refusal(tmp_path / "lost.hdf5")


def test_llama_and_decoder_only_protobuf_files_are_named(tmp_path: Path) -> None:
    no_positions = rebuilt("gpt.pb", tmp_path, lambda n, x: x[:1] + x[2:3] if n == 1 else x)
    assert "Llama" in refusal(no_positions)
    no_encoder = rebuilt("post-norm.pb", tmp_path, lambda n, x: None if n <= 2 else x)
    assert "decoder-only" in refusal(no_encoder)


def test_the_advice_for_an_ambiguous_file_works(tmp_path: Path) -> None:
    model = rebuilt("bert.pb", tmp_path, lambda number, items: items[:2] if number == 3 else items)
    advice, content = refusal(model), model.read_bytes()
    for text, tail, schema in (
        (r"'\32\2\60\0' (GPT)", b"\32\2\60\0", "Gpt"),
        (r"'\32\2\30\0' (BERT)", b"\32\2\30\0", "Bert"),
    ):
        assert text in advice
        model.write_bytes(content + tail)
        assert inspect(model)["family"] == f"LightSeq {schema}"
