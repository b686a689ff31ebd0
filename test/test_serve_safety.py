"""What xfrun serve refuses, what it limits, and how it ends."""

import json
import re
import socket
import time
from pathlib import Path

import pytest
from conftest import run
from sample_text import MARIAN
from serving import (
    CHAT,
    COMPLETIONS,
    Server,
    make_endless,
    read_reply,
    request_bytes,
    said,
    wait_until,
)

SITE = "https://site.example"
TEXT = {"q": "rain", "source": "en", "target": "de"}


@pytest.fixture(scope="module")
def endless(tmp_path_factory) -> Path:
    return make_endless(tmp_path_factory.mktemp("endless") / "model")


def test_other_sites_are_kept_out() -> None:
    with Server("-m", MARIAN) as server:
        for host in ("site.example", "localhost.site.example", "127.0.0.1.site.example", "[::2]:1"):
            assert server.ask("/health", Host=host, Origin=f"http://{host}").status == 403
        for host in ("localhost", f"LocalHost:{server.port}", "127.0.0.1", "[::1]:1"):
            assert server.ask("/translate", TEXT, Host=host, Origin=f"http://{host}").status == 200
        for origin in (SITE, "null", "http://127.0.0.1:1", server.url + ".site.example"):
            for method in ("POST", "OPTIONS"):
                reply = server.ask("/translate", TEXT, method, Origin=origin)
                assert reply.status == 403 and "Access-Control-Allow-Origin" not in reply.headers


def test_keys_and_a_site_that_is_let_in(tmp_path: Path) -> None:
    (tmp_path / "keys").write_bytes(b"\xef\xbb\xbffirst\r\n\r\n second \n")
    words = ["-m", MARIAN, "--api-key-file", tmp_path / "keys", "--allow-origin", SITE, "-v"]
    with Server(*words) as server:
        for wrong in ("", "Bearer", "Bearer firs", "Bearer firstx", "Basic first", "first"):
            for path in ("/v1/models", "/v1/models/a", "/metrics"):
                assert server.ask(path, Authorization=wrong).status == 401
            assert server.ask(CHAT, {}, Authorization=wrong).status == 401
            assert server.ask("/v1/rerank", {}, Authorization=wrong).status == 401
            assert (
                server.ask("/translate", TEXT | {"api_key": ""}, Authorization=wrong).status == 403
            )
        assert server.ask("/languages").status == 403
        assert server.ask("/languages?api_key=first").status == 200
        assert server.ask("/translate", TEXT | {"api_key": "second"}).status == 200
        assert server.ask("/health").status == server.ask("/").status == 200
        reply = server.ask(
            "/translate", TEXT, Authorization="bearer first", Origin=SITE, Host="a.example"
        )
        assert (reply.status, reply.headers["Access-Control-Allow-Origin"]) == (200, SITE)
        wish = {"Origin": SITE, "Access_Control_Request_Headers": "authorization"}
        reply = server.ask(CHAT, None, "OPTIONS", **wish)
        assert (reply.status, reply.headers["Access-Control-Allow-Headers"]) == (
            204,
            "authorization",
        )
        wait_until(lambda: "204 /v1/chat/completions" in server.log)
        assert not any(secret in server.log for secret in ("rain", "first", "second"))
    (tmp_path / "keys").write_text(" \n")
    assert "holds no key" in run("serve", "--port", 0, *words, status=1, timeout=30).stderr


def test_keys_share_no_cached_prompts(endless: Path, tmp_path: Path) -> None:
    (tmp_path / "keys").write_text("one\ntwo\n")
    with Server("-m", endless, "--api-key-file", tmp_path / "keys") as server:

        def reused_after(key: str) -> int:
            bearer = {"Authorization": f"Bearer {key}"}
            body = {"prompt": list(range(40)), "max_tokens": 1}
            assert server.ask(COMPLETIONS, body, **bearer).status == 200
            metrics = server.ask("/metrics", **bearer).text
            return int(re.findall(r"^xfrun_reused_tokens_total.* (\d+)$", metrics, re.M)[0])

        # Two whole pages of 16 tokens.
        assert [reused_after(key) for key in ("one", "two", "one", "two")] == [0, 0, 32, 64]


def test_a_port_that_is_taken() -> None:
    with Server("-m", MARIAN) as server:
        done = run("serve", "-m", MARIAN, "--port", server.port, status=1, timeout=30)
        assert "Address already in use" in done.stderr


def test_large_bodies_are_refused() -> None:
    with Server("-m", MARIAN, "--max-body", 1) as server:
        announced = server.connect()
        announced.sendall(request_bytes(CHAT, b"", 1 << 40))
        assert read_reply(announced).status == 413
        assert server.ask(CHAT, b" " * (20 << 20)).status == 413
        in_chunks = (b" " * (1 << 16) for _ in range(17))
        assert "1 MiB" in server.ask("/translate", in_chunks).json()["error"]
        assert server.ask("/translate", json.dumps(TEXT).ljust(1 << 20)).status == 200


def test_connections_are_limited_and_idle_ones_closed(endless: Path) -> None:
    with Server("-m", endless, "--max-connections", 3, "--idle-timeout", 1) as server:
        with server.begin(CHAT, messages=said("a")) as waiting:
            silent = [server.connect(), server.connect()]
            silent[1].sendall(request_bytes(CHAT, b"{", 99))
            reply = server.ask("/health")
            assert (reply.status, reply.headers["Retry-After"]) == (429, "1")
            for connection in silent:
                with connection:
                    assert connection.recv(1) == b""
            # The first has been silent for as long, but it is waiting for its answer.
            wait_until(lambda: server.metric("running") == 1)
            waiting.setblocking(False)
            with pytest.raises(BlockingIOError):
                waiting.recv(1)


@pytest.mark.parametrize("stream", [False, True])
def test_a_closed_connection_cancels_its_work_and_leaves_the_queue(endless, stream: bool) -> None:
    with Server("-m", endless, "--max-queue", 3) as server:
        assert server.ask(COMPLETIONS, {"prompt": ["a"] * 4}).status == 413
        with server.begin(COMPLETIONS, prompt=["a", "b"], max_tokens=130000, stream=stream):
            wait_until(lambda: server.metric("running") == 2)
            assert server.ask(COMPLETIONS, {"prompt": "a", "n": 2}).status == 429
            assert server.post(COMPLETIONS, prompt="a", max_tokens=3)["choices"][0]["text"] == "!!!"
        wait_until(lambda: server.metric('requests_total{route="/v1/completions",status="499"'))
        assert server.metric("running") == server.metric("queue_places") == 0
        assert server.metric("steps_total") < 130000
        assert server.metric("cache_free_pages") == server.metric("cache_pages") > 0


def test_a_stream_begins_before_its_end_and_its_reader_holds_nobody_up(endless: Path) -> None:
    with Server("-m", endless) as server, socket.socket() as slow:
        slow.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
        slow.connect(("127.0.0.1", server.port))
        slow.sendall(
            request_bytes(CHAT, json.dumps({"messages": said("a"), "stream": True}).encode())
        )
        assert slow.recv(12) == b"HTTP/1.1 200"
        reply = server.post(CHAT, messages=said("a"), max_tokens=3000)
        assert reply["choices"][0]["message"]["content"] == "!" * 3000
        assert server.metric("running") == 1


def test_sigterm_finishes_what_is_running(endless: Path) -> None:
    with Server("-m", endless) as server, server.connect() as kept_alive:
        body = json.dumps({"messages": said("a"), "max_tokens": 500, "stream": True}).encode()
        running = server.connect()
        running.sendall(request_bytes(CHAT, body)[:-1])
        server.ask("/health")
        time.sleep(0.2)
        server.process.terminate()
        wait_until(lambda: "finishing 1 request" in server.log)

        def is_refused() -> bool:
            with socket.socket() as late:
                return late.connect_ex(("127.0.0.1", server.port)) != 0

        wait_until(is_refused)
        kept_alive.sendall(request_bytes(CHAT, body))
        assert read_reply(kept_alive).status == 503
        running.sendall(body[-1:])
        events = read_reply(running).events()
        assert "".join(e["choices"][0]["delta"].get("content", "") for e in events) == "!" * 500
        assert server.process.wait(60) == 0
