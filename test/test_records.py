"""Settings that belong to a request: by flag, by record and from a checkpoint."""

import json
import math
import random
import re
import shutil
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES, run, run_jsonl
from sample_text import BERT, GPT2, T5, as_text

GENERATE = ["generate", "-m", GPT2, "--max-tokens", 8]
PROMPT = "the house is"
SETTINGS: list[dict[str, Any]] = [
    {"beam": 3},
    {"beam": 4, "n_best": 2, "length_penalty": 2.5, "early_stopping": "never"},
    {"beam": 2, "beam_rule": "lightseq", "diversity_penalty": 0.5},
    {"min_tokens": 5, "max_tokens": 6},
    {"no_repeat_ngram": 1, "top_logprobs": 2},
    {"repetition_penalty": 3.0},
    {"presence_penalty": 2.0, "frequency_penalty": -1.0},
    {"ban": ["r", "l"], "stop": ["X", "is"]},
    {"target_prefix": " Anna"},
    {"sample": True, "seed": 3},
    {"top_k": 5, "top_p": 0.9, "temperature": 1.5, "seed": 4},
    {"min_p": 0.2, "typical_p": 0.8, "n_best": 3, "seed": 5},
    {"no_sample": True},
]


def records(
    words: list[object], given: list[dict[str, Any]], **options: Any
) -> list[dict[str, Any]]:
    return run_jsonl(
        *words, "--input-format", "jsonl", stdin=as_text(map(json.dumps, given)), **options
    )


def flags(settings: dict[str, Any]) -> list[str]:
    words = []
    for name, value in settings.items():
        flag = "--" + name.replace("_", "-")
        for item in value if isinstance(value, list) else [value]:
            words.append(flag if item is True else f"{flag}={item}")
    return words


def outputs(record: dict[str, Any]) -> list[list[int]]:
    return [hypothesis["ids"] for hypothesis in record.get("hypotheses", [record])]


def generate(*options: object, model: Path = GPT2) -> dict[str, Any]:
    return run_jsonl("generate", "-m", model, "--max-tokens", 8, *options, PROMPT)[0]


def test_the_cases_cover_every_search_and_sampling_option() -> None:
    listed = run("generate", "--help").stdout.split("Search:")[1].split("Jobs:")[0]
    names = {name.replace("-", "_") for name in re.findall(r"^ +--([a-z-]+)", listed, re.M)}
    constraints = {"json_schema", "regex", "choice"}  # test_constraints.py mixes these
    assert names == {name for settings in SETTINGS for name in settings} | constraints


@pytest.mark.device
def test_a_mix_of_records_gives_what_each_gives_alone_by_flags() -> None:
    mix = [{"min_tokens": 14, "max_tokens": 16} | settings for settings in SETTINGS]
    words = ["generate", "-m", GPT2, "--dtype", "fp32"]
    alone = [outputs(run_jsonl(*words, *flags(settings), PROMPT)[0]) for settings in mix]
    order = random.Random(1).choices(range(len(mix)), k=60)
    together = records([*words, "--batch", 7], [{"text": PROMPT} | mix[i] for i in order])
    assert [outputs(record) for record in together] == [alone[i] for i in order]
    assert len({str(ids) for ids in alone}) > len(mix) // 2


@pytest.mark.parametrize(
    "fields",
    [
        {"Text": PROMPT, "MAX_TOKENS": 3, "Beam": 2},
        {"prompt": PROMPT, "max_new_tokens": 3, "num_beams": 2.0},
        {"text": PROMPT, "Text": "rain", "max_tokens": 3, "max_new_tokens": 7, "beam": 2},
    ],
)
def test_other_spellings(fields: dict[str, Any]) -> None:
    exact, other = records(GENERATE, [{"text": PROMPT, "max_tokens": 3, "beam": 2}, fields])
    assert other["ids"] == exact["ids"]
    assert len(exact["ids"]) == 3


def test_two_spellings_that_disagree_fail_the_record() -> None:
    [record] = records(GENERATE, [{"id": 7, "text": "a", "Beam": 2, "num_beams": 3}], status=3)
    assert record["id"] == 7
    assert '"Beam" and "num_beams"' in record["error"]


def test_a_bad_value_is_named_as_a_field() -> None:
    given = [{"text": "a", "top_p": 2}, {"text": "a", "temperature": "hot"}, {"text": "a"}]
    high, word, good = records(GENERATE, given, status=3)
    assert '"top_p"' in high["error"]
    assert '"temperature"' in word["error"]
    assert "error" not in good


def test_languages_by_record_and_a_mail_s_own_fields() -> None:
    words = ["translate", "-m", T5, "--max-tokens", 6, "--from", "en"]
    german, french = (run_jsonl(*words, "--to", to, PROMPT)[0]["ids"] for to in ("de", "fr"))
    assert german != french
    fields = [
        {"To": "fr"},
        {"target_lang": "FR"},
        {"To": "Ben", "from": "a@example.com"},
        {"to": ["x"]},
    ]
    got = records([*words, "--to", "de"], [{"text": PROMPT} | each for each in fields])
    assert [record["ids"] for record in got] == [french, french, german, german]
    [record] = records([*words, "--to", "de"], [{"text": PROMPT, "to": "french"}], status=3)
    assert "french" in record["error"]


def test_ignored_names_are_listed_once() -> None:
    lines = as_text([json.dumps({"text": "a", "temperature": "hot", "\x1b[2J": 1})] * 3)
    done = run("embed", "-m", BERT, "--input-format", "jsonl", stdin=lines)
    assert done.stderr.count('ignored fields: "\\u001B[2J", "temperature"\n') == 1


def test_temperature_0_is_greedy() -> None:
    assert generate("--temperature", 0)["ids"] == generate("--no-sample")["ids"]


def test_a_high_min_p_leaves_only_the_best() -> None:
    assert generate("--min-p", 1)["ids"] == generate()["ids"] != generate("--sample")["ids"]


def test_a_high_presence_penalty_lets_no_token_come_twice() -> None:
    words = ["generate", "-m", GPT2, "--min-tokens", 60, "--max-tokens", 60, PROMPT]
    usual, penalised = (run_jsonl(*words, "--presence-penalty", x)[0]["ids"] for x in (0, 100))
    assert len(set(usual)) < len(usual)
    assert len(set(penalised)) == len(penalised)


def test_samples_of_one_prompt_differ() -> None:
    assert len({str(ids) for ids in outputs(generate("--sample", "--n-best", 4))}) == 4


@pytest.mark.device
@pytest.mark.parametrize("search", [["--beam", 3], ["--temperature", 3, "--top-k", 0]])
def test_token_scores_are_those_of_score(search: list[object]) -> None:
    words = ["-m", GPT2, "--ids", "--dtype", "fp32"]
    listed = ["--n-best", 3, "--top-logprobs", 1, "--max-tokens", 9]
    [record] = run_jsonl("generate", *words, *search, *listed, "5 6 7")
    rows = [" ".join(map(str, [5, 6, 7, *h["ids"]])) for h in record["hypotheses"]]
    for found, scored in zip(record["hypotheses"], run_jsonl("score", *words, *rows), strict=True):
        assert found["token_scores"] == pytest.approx(scored["token_scores"][2:], abs=1e-4)


def test_top_logprobs_of_a_greedy_search() -> None:
    record = generate("--top-logprobs", 3)
    assert [best[0]["id"] for best in record["top_logprobs"]] == record["ids"]
    total = sum(best[0]["logprob"] for best in record["top_logprobs"])
    assert math.isclose(total, record["logprob"], abs_tol=1e-3)
    assert "jsonl" in run(*GENERATE, "--top-logprobs", 3, "a", status=2).stderr


def test_a_stop_waits_for_the_least_number_of_tokens() -> None:
    first = generate("--top-logprobs", 1)["top_logprobs"][0][0]["text"]
    assert len(generate("--stop", first)["ids"]) == 1
    assert len(generate("--stop", first, "--min-tokens", 5)["ids"]) >= 5


def with_settings(model: Path, folder: Path, **settings: Any) -> Path:
    path = shutil.copytree(model, folder / "model") / "generation_config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | settings))
    return path.parent


def test_a_stop_matches_a_special_token(tmp_path: Path) -> None:
    special = int(run("tokenize", "-m", T5, "--raw", "<extra_id_1>").stdout.split()[0])
    model = with_settings(T5, tmp_path, sequence_bias=[[[special], 1000.0]])
    assert generate(model=model)["ids"] == [special] * 8
    record = generate("--stop", "<extra_id_1>", model=model)
    assert (record["ids"], record["finish"]) == ([special], "stop")


@pytest.mark.parametrize(
    ("stored", "options"),
    [
        ({"do_sample": True, "min_p": 0.3}, ["--min-p", 0.3]),
        ({"do_sample": True, "typical_p": 0.3}, ["--typical-p", 0.3]),
        ({"stop_strings": ["9", "&"]}, flags({"stop": ["9", "&"]})),
        ({"do_sample": True, "top_k": -1}, ["--top-k", 0]),
    ],
)
def test_a_checkpoint_s_setting_is_honoured_and_kept(
    stored: dict[str, Any], options: list[object], tmp_path: Path
) -> None:
    model = with_settings(GPT2, tmp_path, **stored)
    run("convert", "-m", model, "-o", tmp_path / "model.pb")
    wanted = generate(*options)["ids"]
    assert wanted != generate()["ids"]
    assert generate(model=model)["ids"] == generate(model=tmp_path / "model.pb")["ids"] == wanted


def test_a_filter_that_is_not_implemented_matters_only_to_sampling(tmp_path: Path) -> None:
    model = with_settings(GPT2, tmp_path, do_sample=True, eta_cutoff=0.1)
    assert "eta_cutoff" in run("generate", "-m", model, "a", status=1).stderr
    assert generate("--no-sample", model=model)["ids"] == generate()["ids"]


def test_one_slow_line_does_not_stall_those_behind_it(tmp_path: Path) -> None:
    lengths = [500] + [10] * 350
    source = tmp_path / "lines.jsonl"
    source.write_text(
        as_text(json.dumps({"ids": [5, 1], "min_tokens": n, "max_tokens": n}) for n in lengths)
    )
    done = run(
        "translate", "-m", FIXTURES / "t5", "--ids", "--beam", 1, "--batch", 8, "-v", "-i", source
    )
    assert 500 <= int(re.findall(r"(\d+) steps", done.stderr)[0]) <= 510


def test_a_generated_tab_or_escape_is_written_as_text() -> None:
    out = run(*GENERATE, "--target-prefix", "\t\x1b\x9b", stdin="a\n").stdout
    assert out.startswith("\\t\\u001b\\u009b")


def test_integers_of_any_size_are_json() -> None:
    record = f'{{"hash": {-(10**30)}, "id": {10**20}, "text": "{PROMPT}", "max_tokens": 2}}'
    [huge] = run_jsonl(*GENERATE, "--input-format", "jsonl", stdin=record)
    [plain] = run_jsonl("generate", "-m", GPT2, "--max-tokens", 2, PROMPT)
    assert huge == {**plain, "id": 10**20}
