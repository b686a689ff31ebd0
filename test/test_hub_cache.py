"""A cache that is partly filled, and the choice of a model by its languages, against a mock hub."""

import json
import shutil
from pathlib import Path

import pytest
from conftest import FIXTURES, run
from mock_hub import REPOSITORY, Response, read_folder

BUSY = {"Retry-After": "0"}
OFFLINE = {"HF_HUB_OFFLINE": "1"}
TEXT = "The house is wonderful."
# Without its file, each of these fixtures gives another result.
NEEDED = [
    ("bert", "embed", "modules.json"),
    ("bert", "embed", "1_Pooling/config.json"),
    ("marian", "translate", "generation_config.json"),
    ("bert", "embed", "sentence_bert_config.json"),
    ("bert", "embed", "tokenizer_config.json"),
]


def result(command: str, model: object, *words: str, **env: str) -> str:
    return run(command, "-m", model, "--format", "jsonl", *(words or [TEXT]), env=env).stdout


def fill(hub, cache: Path, fixture: str, without: str) -> Path:
    """Leaves the cache as a client does that never asked for one file. Returns the snapshot."""
    commit = hub.publish(read_folder(FIXTURES / fixture))
    run("inspect", "-m", REPOSITORY)
    for area in ("snapshots", ".no_exist"):
        (cache / area / commit / without).unlink(missing_ok=True)
    hub.front.requests.clear()
    return cache / "snapshots" / commit


@pytest.mark.parametrize("status", [429, 503])
@pytest.mark.parametrize(("fixture", "command", "file"), NEEDED)
def test_each_file_is_asked_for_again(hub, cache, fixture, command, file, status):
    fill(hub, cache, fixture, file)
    seen = set()

    def busy_at_first(request, _):
        first = request.target not in seen
        seen.add(request.target)
        return Response(status, BUSY) if first else None

    hub.front.tamper = busy_at_first
    assert result(command, REPOSITORY) == result(command, FIXTURES / fixture)


@pytest.mark.parametrize("trouble", ["busy", "offline", "unreachable"])
@pytest.mark.parametrize(("fixture", "command", "file"), NEEDED)
def test_an_unknown_file_stops_the_run(hub, cache, dead_url, fixture, command, file, trouble):
    snapshot = fill(hub, cache, fixture, file)
    hub.front.tamper = lambda *_: Response(503, BUSY)
    env = {"busy": {}, "offline": OFFLINE, "unreachable": {"HF_ENDPOINT": dead_url}}[trouble]
    done = run(command, "-m", REPOSITORY, TEXT, env=env, status=1)
    assert not done.stdout
    assert file in done.stderr and str(snapshot) in done.stderr


@pytest.mark.parametrize(
    ("fixture", "file", "command", "words"),
    [
        ("t5", "generation_config.json", "embed", ()),
        ("t5", "generation_config.json", "tokenize", ()),
        ("gpt2", "generation_config.json", "score", ()),
        ("t5", "added_tokens.json", "translate", ()),
        ("t5", "tokenizer_config.json", "translate", ("--ids", "5 9 1")),
        ("marian", "tokenizer.json", "translate", ()),
        ("marian", "vocab.txt", "translate", ()),
        ("bert-token", "model.safetensors", "classify", ()),
    ],
)
def test_an_unknown_file_that_cannot_matter(hub, cache, fixture, file, command, words):
    fill(hub, cache, fixture, file)
    wanted = result(command, FIXTURES / fixture, *words)
    assert result(command, REPOSITORY, *words, **OFFLINE) == wanted
    hub.front.tamper = lambda *_: Response(503, BUSY)
    assert result(command, REPOSITORY, *words) == wanted


def as_a_mirror(_, response):
    response.headers.pop("X-Error-Code", None)


def test_what_a_mirror_lacks_is_recorded(hub, cache):
    files = read_folder(FIXTURES / "bert-64")
    commit = hub.publish(files)
    hub.front.tamper = as_a_mirror
    words = ("--ids", "5 9 17")
    wanted = result("embed", FIXTURES / "bert-64", *words)
    assert result("embed", REPOSITORY, *words) == wanted
    assert not (cache / ".no_exist").exists()  # which other clients would believe for ever
    assert result("embed", REPOSITORY, *words, **OFFLINE) == wanted
    hub.front.tamper = lambda *_: Response(503, BUSY)
    assert result("embed", REPOSITORY, *words) == wanted

    # The mirror was behind, and now has the rest.
    hub.front.tamper = as_a_mirror
    normalize = [{"path": "", "type": "sentence_transformers.models.Normalize"}]
    hub.commits[commit] = files | {"modules.json": json.dumps(normalize).encode()}
    vector = json.loads(result("embed", REPOSITORY, *words))["vector"]
    assert sum(value**2 for value in vector) == pytest.approx(1, abs=1e-3)


def test_a_failed_load_records_nothing_of_a_mirror(hub, cache):
    fill(hub, cache, "bert", "1_Pooling/config.json")
    hub.front.tamper = lambda r, _: Response(404) if "Pooling" in r.target else None
    run("embed", "-m", REPOSITORY, TEXT, status=1)
    assert "does not show" in run("embed", "-m", REPOSITORY, TEXT, env=OFFLINE, status=1).stderr


def test_the_list_of_files_that_python_caches_is_believed(hub, cache):
    commit = fill(hub, cache, "bert", "modules.json").name
    shutil.rmtree(cache / ".no_exist")
    (cache / "trees").mkdir()
    tree = {"format_version": 1, "files": {name: {} for name in hub.commits[commit]}}
    (cache / "trees" / f"{commit}.json").write_text(json.dumps(tree))
    assert "modules.json" in run("embed", "-m", REPOSITORY, TEXT, env=OFFLINE, status=1).stderr
    wanted = result("embed", FIXTURES / "bert")
    assert result("embed", REPOSITORY) == wanted
    assert {request.file for request in hub.front.requests} == {"config.json", "modules.json"}
    assert result("embed", REPOSITORY, **OFFLINE) == wanted


@pytest.mark.parametrize("fixture", ["marian", "t5"])
def test_a_language_is_refused_before_the_weights_are_fetched(hub, fixture):
    hub.publish(read_folder(FIXTURES / fixture))
    done = run("translate", "-m", REPOSITORY, "--from", "en", "--to", "ja", TEXT, status=2)
    assert "ja" in done.stderr and not hub.storage.requests
    wanted = result("translate", FIXTURES / fixture, "--from", "en", "--to", "de", TEXT)
    assert result("translate", REPOSITORY, "--from", "en-US", "--to", "de_DE", TEXT) == wanted


def translate_pair(status: int = 0, **env: str):
    return run("translate", "--from", "en-GB", "--to", "de", TEXT, status=status, env=env)


def test_a_pair_falls_back_on_the_later_series(hub):
    hub.repository = "Helsinki-NLP/opus-mt-tc-big-en-de"
    hub.publish(read_folder(FIXTURES / "marian"))
    wanted = run("translate", "-m", FIXTURES / "marian", TEXT).stdout
    for env in ({}, OFFLINE):
        done = translate_pair(**env)
        assert done.stdout == wanted and hub.repository in done.stderr
    # A busy hub has not said that the usual model is missing.
    hub.front.tamper = lambda *_: Response(503, BUSY)
    assert "503" in translate_pair(1).stderr


def test_a_pair_without_a_model(hub):
    message = translate_pair(1).stderr.splitlines()[-1]
    assert "--model facebook/m2m100_418M" in message and "token" not in message.lower()
    assert "opus-mt-en-de: " in translate_pair(1, **OFFLINE).stderr
