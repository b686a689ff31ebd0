"""Many requests from careless clients. XFRUN_SOAK sets their number."""

import itertools
import json
import os
import random
import re
import socket
import statistics
import struct
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from conftest import is_sanitized
from sample_text import sentences
from serving import (
    CHAT,
    COMPLETIONS,
    EMBEDDINGS,
    Server,
    model_options,
    read_reply,
    request_bytes,
    said,
    usual_models,
    wait_until,
)
from test_serve import check_mixed_requests

COUNT = int(os.environ.get("XFRUN_SOAK", 400))
ODD_VALUES = [None, True, -1, 0, 2**62, 1e300, "", "\0", [], [[]], [None], {}, {"a": {}}, "a" * 999]
ODD_FIELDS = """model n stream stop seed logprobs top_logprobs tools tool_choice response_format
    echo max_tokens top_n format alternatives source dimensions chat_template_kwargs""".split()


def make_request(draw: random.Random) -> tuple[str, dict[str, Any]]:
    texts = sentences(draw.randint(1, 3), draw.randrange(99))
    search = {"stream": draw.random() < 0.6, "max_tokens": draw.randint(1, 60)}
    search |= draw.choice([{}, {"temperature": 1}, {"n": 2}, {"beam": 2}, {"stop": "a"}])
    pair = {"source": "en", "target": draw.choice(["de", "fr"])}
    requests: list[tuple[str, dict[str, Any]]] = [
        (CHAT, search | {"messages": said(texts[0]), "logprobs": draw.random() < 0.2}),
        (COMPLETIONS, search | {"prompt": texts}),
        (COMPLETIONS, {"prompt": texts, "echo": True, "logprobs": 1, "max_tokens": 1}),
        (EMBEDDINGS, {"input": texts}),
        ("/v1/rerank", {"query": "rain", "documents": texts}),
        ("/translate", pair | {"q": "a book"}),
        ("/translate", pair | {"q": "<p>A <i>book</i></p>", "format": "html"}),
    ]
    return draw.choices(requests, [6, 4, 1, 2, 2, 0.5, 0.2])[0]


def visit(server: Server, seed: int) -> None:
    draw = random.Random(seed)
    path, fields = make_request(draw)
    manner = draw.choice(["whole", "whole", "slow", "leaves", "resets", "cut", "broken", "odd"])
    if manner == "odd":
        fields[draw.choice([*fields, *ODD_FIELDS])] = draw.choice(ODD_VALUES)
    body = bytearray(json.dumps(fields).encode())
    if manner == "broken":
        body[draw.randrange(len(body))] = draw.randrange(256)
    data = request_bytes(path, bytes(body))
    with server.connect() as connection:
        connection.sendall(data[: draw.randrange(len(data))] if manner == "cut" else data)
        if manner == "resets":
            connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if manner in ("leaves", "resets", "cut"):
            time.sleep(draw.random() * 0.005)
        elif manner == "slow":
            for _ in range(8):
                connection.recv(40)
                time.sleep(0.01)
        else:
            reply = read_reply(connection)
            assert reply.status in ((200,) if manner == "whole" else (200, 400, 404)), reply.text
            assert reply.events() if reply.text.startswith("data") else reply.json()


def resident_mib(server: Server) -> float:
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) / 1024


def test_nothing_is_lost(tmp_path: Path) -> None:
    models = usual_models(tmp_path)
    with Server(*model_options(models)) as server, ThreadPoolExecutor(24) as pool:
        sizes = []
        for part in range(10):
            seeds = range(part * COUNT // 10, (part + 1) * COUNT // 10)
            list(pool.map(lambda seed: visit(server, seed), seeds))
            wait_until(lambda: server.metric("queue_places") == 0)
            sizes.append(resident_mib(server))
        print("resident MiB after each tenth:", *(f"{size:.1f}" for size in sizes))
        assert server.metric("running") == server.metric("waiting") == 0
        assert server.metric("cache_free_pages") == server.metric("cache_pages") > 0
        wait_until(lambda: "xfrun_connections 1\n" in server.ask("/metrics").text)
        check_mixed_requests(server, models)
    # The first 10,000 are warm-up, and a sanitizer holds freed memory back.
    if COUNT >= 20000 and not is_sanitized():
        # An engine grows in a step whenever a crowd is larger than any before. A leak grows always.
        steps = [later - earlier for earlier, later in itertools.pairwise(sizes[4:])]
        assert statistics.median(steps) * 2**20 < 300 * COUNT / 10, "bytes lost by each request"
