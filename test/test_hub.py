"""Downloads, against a mock hub on loopback."""

import fcntl
import json
import os
import resource
import shutil
import ssl
import subprocess
import threading
import time
from pathlib import Path

import gguf_by_hand
import pytest
from conftest import FIXTURES, command, run
from mock_hub import REPOSITORY, MockHub, Response, Server, etag, read_folder

TOKEN = "hf_mockTokenThatMustStaySecret"
FILES = read_folder(FIXTURES / "t5")
WEIGHTS = FILES["model.safetensors"]
WEIGHTS_TAG = etag("model.safetensors", WEIGHTS)
HALF = len(WEIGHTS) // 2


def load(model: str = REPOSITORY, **env: str) -> str:
    return run("inspect", "-m", model, env=env).stdout


def refusal(model: str = REPOSITORY, **env: str) -> str:
    done = run("inspect", "-m", model, env=env, status=1)
    assert done.stderr.count("\n") == 1
    return done.stderr


def leave_partial(cache: Path, data: bytes) -> None:
    (cache / "blobs").mkdir(parents=True)
    (cache / "blobs" / f"{WEIGHTS_TAG}.incomplete").write_bytes(data)


def assert_whole(cache: Path) -> None:
    assert (cache / "blobs" / WEIGHTS_TAG).read_bytes() == WEIGHTS
    assert not list(cache.rglob("*.incomplete"))


def ranges(hub: MockHub) -> list[str | None]:
    return [request.headers.get("range") for request in hub.storage.requests]


def test_a_download_translates_as_its_folder_does_and_has_the_standard_layout(hub, cache):
    words = ("--ids", "5 9 17 1")
    expected = run("translate", "-m", FIXTURES / "t5", *words).stdout
    assert run("translate", "-m", REPOSITORY, *words).stdout == expected
    commit = hub.refs["main"]
    assert (cache / "refs" / "main").read_text() == commit
    for name in ("config.json", "generation_config.json", "tokenizer.json", "model.safetensors"):
        link = cache / "snapshots" / commit / name
        assert os.readlink(link) == f"../../blobs/{etag(name, FILES[name])}"
        assert link.read_bytes() == FILES[name]
    assert (cache / ".no_exist" / commit / "added_tokens.json").exists()


@pytest.mark.parametrize("fixture", ["qwen2", "bert"])
def test_shards_and_subfolders(hub, fixture):
    hub.publish(read_folder(FIXTURES / fixture))
    words = ["embed" if fixture == "bert" else "generate", "--ids", "5 9 17", "-m"]
    assert run(*words, REPOSITORY).stdout == run(*words, FIXTURES / fixture).stdout


def test_a_gguf_file_is_fetched_alone(hub):
    folder = FIXTURES / "gguf"
    hub.publish({f"small/{name}": data for name, data in read_folder(folder).items()})
    words = ["score", "--ids", "5 9 17", "-m"]
    for name in ("llama", "qwen2"):
        model = f"{REPOSITORY}/small/{name}.gguf"
        assert "not in the cache" in refusal(model, HF_HUB_OFFLINE="1")
        expected = run(*words, folder / f"{name}.gguf").stdout
        assert run(*words, model).stdout == run(*words, f"{model}@main").stdout == expected
        assert run(*words, model, env={"HF_HUB_OFFLINE": "1"}).stdout == expected
    assert {request.file for request in hub.front.requests} == {"llama.gguf", "qwen2.gguf"}
    assert "has no other.gguf" in refusal(f"{REPOSITORY}/other.gguf")
    assert "OWNER/NAME/FILE.gguf" in refusal()


def test_a_split_gguf_model_is_fetched_whole(hub, tmp_path):
    metadata, tensors = gguf_by_hand.least_llama()
    items, names = list(tensors.items()), [f"m-0000{i}-of-00002.gguf" for i in (1, 2)]
    for number, part in enumerate((items[:4], items[4:])):
        keys = {"split.count": 2, "split.no": number} | ({} if number else metadata)
        gguf_by_hand.write(tmp_path / names[number], keys, dict(part))
    hub.publish({name: (tmp_path / name).read_bytes() for name in names})
    words = ["score", "--ids", "3 4 5", "-m"]
    assert run(*words, f"{REPOSITORY}/{names[0]}").stdout == run(*words, tmp_path / names[0]).stdout


def test_a_missing_gguf_file_under_a_local_folder_is_not_requested(hub, tmp_path):
    (tmp_path / "owner").mkdir()
    done = run("inspect", "-m", f"{REPOSITORY}/model.gguf", cwd=tmp_path, status=1)
    assert "No such file" in done.stderr and not hub.front.requests


def test_a_cached_model_costs_one_request_and_a_pinned_one_none(hub):
    load()
    hub.front.requests.clear()
    load()
    load(f"{REPOSITORY}@{hub.refs['main']}")
    load(HF_HUB_OFFLINE="1")
    assert [request.method for request in hub.front.requests] == ["HEAD"]
    assert len(hub.storage.requests) == 1


def test_revisions_and_updates(hub, cache):
    hub.publish(read_folder(FIXTURES / "marian"), "refs/pr/1")
    assert "marian" in load(f"{REPOSITORY}@refs/pr/1")
    assert (cache / "refs/refs/pr/1").read_text() == hub.refs["refs/pr/1"]
    assert "marian" not in load()
    hub.publish(read_folder(FIXTURES / "marian"))
    assert "marian" in load()
    assert len(hub.storage.requests) == 2  # the same weights in another commit are shared
    assert "no revision 'v9'" in refusal(f"{REPOSITORY}@v9")


def test_a_failed_update_leaves_the_old_commit_usable(hub):
    before = load()
    hub.publish(read_folder(FIXTURES / "marian"))
    hub.storage.tamper = lambda *_: Response(403)
    refusal()
    assert load(HF_HUB_OFFLINE="1") == before


def test_without_the_hub(hub, dead_url):
    assert "HF_HUB_OFFLINE" in refusal(HF_HUB_OFFLINE="yes")
    assert not hub.front.requests
    assert "cannot reach the hub" in refusal(HF_ENDPOINT=dead_url)
    expected = load()
    assert load(HF_ENDPOINT=dead_url) == expected
    hub.front.tamper = lambda *_: Response(503)
    assert load() == expected


def test_cache_variables(hub, tmp_path):
    load(HF_HUB_CACHE=str(tmp_path / "a b"))
    load(HF_HOME="", XDG_CACHE_HOME=str(tmp_path / "xdg"))
    load(HF_HOME="~/own", HOME=str(tmp_path))
    load(HF_HOME="", XDG_CACHE_HOME="", HOME=str(tmp_path))
    for root in ("a b", "xdg/huggingface/hub", "own/hub", ".cache/huggingface/hub"):
        assert_whole(tmp_path / root / "models--owner--tiny")


def test_missing_and_gated_models(hub):
    assert "owner/other: not found" in refusal("owner/other")
    hub.publish({"README.md": b"no model"})
    assert "no config.json" in refusal()
    hub.front.tamper = lambda *_: Response(403, {"X-Error-Code": "GatedRepo"})
    message = refusal()
    assert "gated" in message and "HF_TOKEN" in message


def test_a_renamed_model_is_followed(hub, cache):
    def redirect(request, _):
        if request.target.startswith("/old/"):
            return Response(307, {"Location": request.target.replace("old", REPOSITORY)})

    hub.front.tamper = redirect
    load("old")
    assert_whole(cache.with_name("models--old"))


@pytest.mark.parametrize("source", ["variable", "file"])
def test_the_token_goes_to_the_hub_alone(hub, tmp_path, monkeypatch, source):
    if source == "variable":
        monkeypatch.setenv("HF_TOKEN", TOKEN)
    else:
        (tmp_path / "home").mkdir()
        (tmp_path / "home" / "token").write_text(TOKEN + "\r\n")
    load()
    assert {r.headers["authorization"] for r in hub.front.requests} == {f"Bearer {TOKEN}"}
    assert hub.storage.requests and TOKEN not in repr(hub.storage.requests)
    hub.front.tamper = lambda *_: Response(401, {"X-Error-Message": TOKEN}, TOKEN.encode())
    assert TOKEN not in refusal("owner/other")
    done = run("doctor", status=None)
    assert TOKEN not in done.stdout + done.stderr


def test_busy_replies_are_retried_after_the_wait_they_ask_for(hub, cache):
    replies = [Response(500), Response(429, {"Retry-After": "1"})]
    times = []

    def busy(*_):
        times.append(time.monotonic())
        return replies.pop() if replies else None

    hub.front.tamper = busy
    failures = [Response(503, {"Retry-After": "0"}, b"not the weights")] * 2
    hub.storage.tamper = lambda *_: failures.pop() if failures else None
    load()
    assert times[1] - times[0] >= 1 and times[2] - times[1] >= 0.5
    assert_whole(cache)


def test_retries_end(hub):
    hub.front.tamper = lambda *_: Response(502, {"Retry-After": "0"})
    assert "502" in refusal()
    assert len(hub.front.requests) == 6


def test_a_failing_optional_file_is_not_taken_for_an_absent_one(hub):
    failure = Response(500, {"Retry-After": "0"})
    hub.front.tamper = lambda r, _: failure if r.file == "generation_config.json" else None
    assert "generation_config.json" in refusal()


def test_a_broken_transfer_resumes(hub, cache):
    def cut(request, response):
        if "range" not in request.headers:
            response.cut_after = HALF

    hub.storage.tamper = cut
    load()
    assert ranges(hub) == [None, f"bytes={HALF}-"]
    assert_whole(cache)


@pytest.mark.parametrize(
    "partial, asked",
    [
        (WEIGHTS[:HALF], [f"bytes={HALF}-"]),
        (WEIGHTS, []),
        (WEIGHTS + b"x", [None]),
        (bytes(HALF), [f"bytes={HALF}-", None]),
    ],
    ids=["half", "whole", "too long", "damaged"],
)
def test_what_an_earlier_run_left(hub, cache, partial, asked):
    leave_partial(cache, partial)
    load()
    assert ranges(hub) == asked
    assert_whole(cache)


def test_a_server_that_cannot_resume(hub, cache):
    leave_partial(cache, WEIGHTS[:HALF])
    hub.storage.tamper = lambda *_: Response(200, body=WEIGHTS)
    load()
    assert_whole(cache)


@pytest.mark.parametrize(
    "body, word",
    [(WEIGHTS[:-1] + b"?", "hash"), (WEIGHTS + b"?", "size"), (WEIGHTS[:-1], "size")],
    ids=["changed", "long", "short"],
)
def test_wrong_bytes_never_enter_the_cache(hub, cache, body, word):
    hub.storage.tamper = lambda *_: Response(200, body=body)
    message = refusal()
    assert "model.safetensors" in message and word in message
    assert not (cache / "blobs" / WEIGHTS_TAG).exists()
    hub.storage.tamper = lambda *_: None
    load()
    assert_whole(cache)


def test_small_files_are_checked_too(hub):
    def change(_, response):
        response.body = response.body.replace(b"t5", b"T5")

    hub.front.tamper = change
    assert "config.json: the download is damaged" in refusal()


@pytest.mark.parametrize(
    "header, value",
    [
        ("ETag", '"../../../escaped"'),
        ("ETag", '".."'),
        ("ETag", "e" * 500),
        ("X-Repo-Commit", "../../../escaped"),
        ("X-Repo-Commit", "a" * 41),
    ],
    ids=lambda text: text[:20],
)
def test_paths_in_a_reply_are_refused(hub, tmp_path, header, value):
    hub.front.tamper = lambda _, response: response.headers.update({header: value})
    assert "valid" in refusal()
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


@pytest.mark.parametrize("shard", ["../escaped.safetensors", "a/./b.safetensors", "a\\b.bin"])
def test_paths_in_a_shard_index_are_refused(hub, shard):
    index = json.dumps({"weight_map": {"shared.weight": shard}}).encode()
    hub.publish({"config.json": FILES["config.json"], "model.safetensors.index.json": index})
    assert "leaves the model's folder" in refusal()


@pytest.mark.parametrize("model", ["owner/tiny@../x", "owner/tiny@", "a--b/c", "a/b/c", "a/..b"])
def test_malformed_ids_are_not_requested(hub, model):
    refusal(model)
    assert not hub.front.requests


def test_bad_redirects(hub, tmp_path):
    (tmp_path / "local").write_bytes(WEIGHTS)
    hub.storage.tamper = lambda *_: Response(302, {"Location": (tmp_path / "local").as_uri()})
    assert "refused a redirect" in refusal()
    hub.storage.tamper = lambda request, _: Response(302, {"Location": request.target})
    assert "too many redirects" in refusal()


def test_a_file_that_does_not_fit(hub, cache):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (len(WEIGHTS) - 1,) * 2)

    arguments = command("inspect", "-m", REPOSITORY)
    done = subprocess.run(arguments, preexec_fn=limit, capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "cannot write" in done.stderr
    assert not list(cache.glob(f"blobs/{WEIGHTS_TAG}*"))
    hub.front.tamper = lambda r, reply: (
        reply.headers.update({"X-Linked-Size": "9" * 15}) if reply.status == 302 else None
    )
    assert "space" in refusal()


def test_processes_that_fetch_at_once_share_one_download(hub, cache):
    """The test holds the lock as huggingface_hub would, until all have come to it."""
    path = cache.parent / ".locks" / cache.name / f"{WEIGHTS_TAG}.lock"
    path.parent.mkdir(parents=True)
    arrived = threading.Semaphore(0)
    hub.front.tamper = lambda r, _: arrived.release() if r.file == "model.safetensors" else None
    with path.open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        arguments = command("inspect", "-m", REPOSITORY)
        runs = [subprocess.Popen(arguments, stdout=subprocess.DEVNULL) for _ in range(3)]
        assert all(arrived.acquire(timeout=60) for _ in runs)
        time.sleep(0.2)
        assert not hub.storage.requests
        path.unlink()
    assert [process.wait(60) for process in runs] == [0, 0, 0]
    assert len(hub.storage.requests) == 1
    assert_whole(cache)


@pytest.mark.parametrize("variable", ["http_proxy", "HTTP_PROXY"])
def test_proxy(hub, cache, variable):
    proxy = Server(lambda r: hub.resolve(r) if "/resolve/" in r.target else hub.serve_blob(r))
    load(**{variable: proxy.url})
    assert proxy.requests and not hub.front.requests
    proxy.requests.clear()
    load(**{variable: proxy.url, "NO_PROXY": "127.0.0.1"})
    assert hub.front.requests and not proxy.requests
    proxy.close()


@pytest.mark.skipif(not shutil.which("openssl"), reason="needs openssl to make a certificate")
def test_certificates(hub, tmp_path, monkeypatch):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=mock"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([*request.split(), *names], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    secure = MockHub(context)
    secure.publish(FILES)
    monkeypatch.setenv("HF_ENDPOINT", secure.front.url)
    variables = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE")
    for variable in variables:
        monkeypatch.delenv(variable, raising=False)
    assert "certificate" in refusal()
    for variable in variables:
        load(**{variable: str(certificate), "HF_HOME": str(tmp_path / variable)})
    secure.front.tamper = lambda r, _: Response(307, {"Location": hub.front.url + r.target})
    assert "refused a redirect" in refusal(SSL_CERT_FILE=str(certificate))
    secure.close()
