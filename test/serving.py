"""Starts `xfrun serve` on loopback and talks to it; and tiny models whose answers are known."""

import http.client
import json
import math
import os
import re
import shutil
import socket
import struct
import subprocess
import tempfile
import time
from array import array
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from conftest import DEVICE, FIXTURES, XFRUN
from sample_text import BERT, CLASSIFIER, GPT2, MARIAN, T5
from weight_files import convert, file_of, read_records

CHAT, COMPLETIONS, EMBEDDINGS = "/v1/chat/completions", "/v1/completions", "/v1/embeddings"
TEMPLATE = "{% for m in messages %}{{ m.role[0] }}:{{ m.content }}{{ eos_token }}{% endfor %}a:"
TRANSCRIPTIONS, WHISPER = "/v1/audio/transcriptions", FIXTURES / "whisper"
END_ID = 300


def wait_until(condition: Callable[[], object], seconds: float = 60) -> None:
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not come about in time"
        time.sleep(0.01)


@dataclass
class Reply:
    status: int
    headers: http.client.HTTPMessage
    text: str

    def json(self) -> Any:
        return json.loads(self.text)

    def events(self) -> list[Any]:
        assert self.headers["Content-Type"] == "text/event-stream"
        *events, done, rest = self.text.split("\n\n")
        assert (done, rest) == ("data: [DONE]", "")
        return [json.loads(event.removeprefix("data: ")) for event in events]


class Server:
    """As a context manager, it must end cleanly on SIGTERM, and so pass any sanitizer."""

    def __init__(self, *words: object, threads: int = 1) -> None:
        self.log_file = tempfile.TemporaryFile()
        usual = ["--port", 0, "--device", DEVICE, "--threads", threads, "--dtype", "fp32"]
        self.process = subprocess.Popen(
            [XFRUN, "serve", *map(str, [*usual, *words])],
            stdout=self.log_file,
            stderr=self.log_file,
        )
        wait_until(lambda: "listening" in self.log or self.process.poll() is not None, 300)
        found = re.search(r"^listening on (http://127\.0\.0\.1:(\d+))$", self.log, re.M)
        assert found, self.log
        self.url, self.port = found[1], int(found[2])

    @property
    def log(self) -> str:
        return os.pread(self.log_file.fileno(), 1 << 20, 0).decode()

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.process.terminate()
            assert self.process.wait(60) == 0, self.log
        finally:
            self.process.kill()
            self.log_file.close()

    def ask(self, path: str, body: Any = None, method: str = "", **headers: str) -> Reply:
        """A dictionary is sent as JSON. In a header's name, an underscore is a dash."""
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=120)
        try:
            connection.request(
                method or ("GET" if body is None else "POST"),
                path,
                json.dumps(body) if isinstance(body, dict) else body,
                {name.replace("_", "-"): value for name, value in headers.items()},
            )
            reply = connection.getresponse()
            return Reply(reply.status, reply.headers, reply.read().decode())
        finally:
            connection.close()

    def post(self, path: str, **body: Any) -> Any:
        reply = self.ask(path, body)
        assert reply.status == 200, reply.text
        return reply.events() if body.get("stream") else reply.json()

    def connect(self) -> socket.socket:
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def begin(self, path: str, **body: Any) -> socket.socket:
        """Sends a request, and leaves its reply to the caller."""
        connection = self.connect()
        connection.sendall(request_bytes(path, json.dumps(body).encode()))
        return connection

    def metric(self, name: str) -> float:
        """The sum over all series that begin so."""
        lines = self.ask("/metrics").text.splitlines()
        start = "xfrun_" + name + ("" if "{" in name else "{")
        return sum(float(line.split()[-1]) for line in lines if line.startswith(start))


def request_bytes(path: str, body: bytes, length: int | None = None) -> bytes:
    size = len(body) if length is None else length
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n"
    return f"{head}Content-Length: {size}\r\n\r\n".encode() + body


def read_reply(connection: socket.socket) -> Reply:
    with connection, http.client.HTTPResponse(connection) as reply:
        reply.begin()
        return Reply(reply.status, reply.headers, reply.read().decode())


def said(text: str) -> list[dict[str, str]]:
    return [{"role": "user", "content": text}]


def with_template(folder: Path, template: str = TEMPLATE) -> Path:
    (shutil.copytree(GPT2, folder) / "chat_template.jinja").write_text(template)
    return folder


def make_reranker(folder: Path) -> Path:
    """The classifier with its first output alone."""
    records = read_records(convert(CLASSIFIER, folder / "reranker.pb"))
    del records["labels.1"], records["labels.2"]
    weight, bias = records["head.output.weight"], records["head.output.bias"]
    weight.rows, weight.data = 1, weight.data[: len(weight.data) // 3]
    bias.data, bias.type, bias.columns = struct.pack("<f", bias.floats()[0]), "fp32", 1
    (folder / "reranker.pb").write_bytes(file_of(records))
    return folder / "reranker.pb"


def usual_models(folder: Path) -> dict[str, Path]:
    chat = with_template(folder / "chat")
    return {"chat": chat, "marian": MARIAN, "t5": T5, "bert": BERT, "ranks": make_reranker(folder)}


def model_options(models: dict[str, Path]) -> Iterator[str]:
    for name, path in models.items():
        yield from ("-m", f"{name}={path}")


def write_gpt2(folder: Path, template: str, width: int, positions: int, ids: Sequence[int]) -> Path:
    """A model whose layer adds nothing. At position p it writes ids[p]; without ids, always "!"."""
    with_template(folder, template)
    shapes = {"wte.weight": [END_ID + 1, width], "wpe.weight": [positions, width]}
    products = {"attn.c_attn": 3 * width, "attn.c_proj": width, "mlp.c_fc": 8}
    for name, outputs in (products | {"mlp.c_proj": width}).items():
        inputs = 8 if name == "mlp.c_proj" else width
        shapes |= {f"h.0.{name}.weight": [inputs, outputs], f"h.0.{name}.bias": [outputs]}
    for norm in ("h.0.ln_1", "h.0.ln_2", "ln_f"):
        shapes |= {f"{norm}.weight": [width], f"{norm}.bias": [width]}
    tensors = {name: array("f", [0]) * math.prod(shape) for name, shape in shapes.items()}
    tensors["ln_f.weight"] = array("f", [1] * width)
    for token in range(END_ID + 1 if ids else 0):
        tensors["wte.weight"][token * width + token] = 1
    for position, token in enumerate(ids):
        tensors["wpe.weight"][position * width + token] = 10
    header, data = {}, b""
    for name, values in tensors.items():
        span = [len(data), len(data) + 4 * len(values)]
        header[name] = {"dtype": "F32", "shape": shapes[name], "data_offsets": span}
        data += values.tobytes()
    text = json.dumps(header).encode()
    (folder / "model.safetensors").write_bytes(struct.pack("<Q", len(text)) + text + data)
    sizes = {"n_embd": width, "n_head": 2, "n_layer": 1, "n_inner": 8, "n_positions": positions}
    config = json.loads((folder / "config.json").read_text())
    (folder / "config.json").write_text(json.dumps(config | sizes))
    (folder / "tokenizer_config.json").write_text('{"tokenizer_class": "GPT2Tokenizer"}')
    return folder


def make_endless(folder: Path) -> Path:
    """Its answer would take minutes."""
    return write_gpt2(folder, TEMPLATE, 16, 1 << 17, [])


class Reciter:
    """A model that writes given texts a byte at a time. A message's length says which."""

    def __init__(self, folder: Path, texts: Sequence[str], mark: str = "<tool_call>") -> None:
        """The mark is what a template's style of tool calls is known by."""
        template = "{# tools: " + mark + " #}{{ messages[-1].content }}"
        printable = [*range(33, 127), *range(161, 173), *range(174, 256)]
        order = printable + [byte for byte in range(256) if byte not in printable]
        ids: list[int] = []
        self.cues = {}
        for text in texts:
            self.cues[text] = "~" * (len(ids) + 1)
            ids += [*map(order.index, text.encode()), END_ID]
        self.path = write_gpt2(folder, template, 320, len(ids) + 8, ids)
