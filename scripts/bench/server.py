"""Times `xfrun serve` beside the commands, and prints each figure beside its goal on an H100.

rate       256 streaming clients, against `generate` on a file with 256 in flight: 128 in, 128 out
any-batch  the same file with as many in flight as fit (not run by default)
pause      the longest silence of 16 streams while a prompt of 8,192 tokens is read
translate  one sentence of 32 tokens through /translate, against `bench`

The weights are random and the tokenizers made up. A random translation would fail its checks and be
tried again, so that server runs with --raw. It needs no PyTorch, and talks only to loopback.
"""

import contextlib
import itertools
import json
import random
import re
import selectors
import shutil
import socket
import statistics
import string
import subprocess
import time
from pathlib import Path

from harness import ROOT, TURN, Json, Study, make_parser, write_lines

PARTS = ["rate", "any-batch", "pause", "translate"]
CLIENTS, LENGTH, STREAMS, LONG_PROMPT, SENTENCE = 256, 128, 16, 8192, 32
LLAMA_VOCABULARY, OPUS_VOCABULARY = 128256, 58101


def made_up_words(count: int) -> list[str]:
    letters = itertools.product(string.ascii_lowercase, repeat=4)
    return ["".join(word) for word in itertools.islice(letters, count)]


def write_word_tokenizer(folder: Path, size: int) -> list[str]:
    """Each of the words that it returns is one token, with a space before it."""
    alphabet = ["<end>", "Ġ", *string.ascii_lowercase]
    words = made_up_words(size - len(alphabet))
    vocabulary = {token: i for i, token in enumerate(alphabet + ["Ġ" + word for word in words])}
    by_bytes = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    model = {"type": "BPE", "vocab": vocabulary, "merges": [], "ignore_merges": True}
    recipe = {"model": model, "pre_tokenizer": by_bytes, "decoder": by_bytes}
    folder.mkdir()
    (folder / "tokenizer.json").write_text(json.dumps(recipe))
    return words


def write_marian_tokenizer(folder: Path, size: int) -> None:
    shutil.copytree(ROOT / "test/fixtures/marian", folder)
    known = json.loads((folder / "vocab.json").read_text())
    more = [piece for word in made_up_words(size) if (piece := "▁" + word) not in known]
    vocabulary = known | dict(zip(more, range(len(known), size)))
    (folder / "vocab.json").write_text(json.dumps(vocabulary))


def request(path: str, body: Json) -> bytes:
    data = json.dumps(body).encode()
    head = f"POST {path} HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(data)}\r\n\r\n"
    return head.encode() + data


def completion(prompt: str, tokens: int) -> bytes:
    body = {"prompt": prompt, "min_tokens": tokens, "max_tokens": tokens, "stream": True}
    return request("/v1/completions", body)


class Client:
    """A connection that is kept alive. It notes when bytes come, and parses nearly nothing."""

    def __init__(self, port: int) -> None:
        self.socket = socket.create_connection(("127.0.0.1", port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.tail = b""
        self.times: list[float] = []

    def send(self, data: bytes) -> None:
        self.tail, self.times = b"", []
        self.socket.sendall(data)

    def receive(self) -> bytes:
        data = self.socket.recv(1 << 16)
        if not data or not (self.times or data.startswith(b"HTTP/1.1 200")):
            raise RuntimeError(f"the server answered {data[-300:]!r}")
        self.times.append(time.perf_counter())
        return data

    def stream_has_ended(self) -> bool:
        """One that is whole before its headers are sent does not come in chunks."""
        self.tail = (self.tail + self.receive())[-8:]
        return self.tail.endswith((b"\r\n0\r\n\r\n", b"[DONE]\n\n"))

    def ask(self, data: bytes) -> bytes:
        self.send(data)
        reply = self.receive()
        size = int(re.findall(rb"Content-Length: (\d+)", reply)[0]) + reply.index(b"\r\n\r\n") + 4
        while len(reply) < size:
            reply += self.receive()
        return reply

    def tokens(self, side: str) -> int:
        metrics = self.ask(b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n").decode()
        return int(re.findall(rf"^xfrun_{side}_tokens_total.* (\d+)$", metrics, re.M)[0])


class Crowd:
    """Clients on one thread."""

    def __init__(self, port: int, count: int) -> None:
        self.clients = [Client(port) for _ in range(count)]
        self.selector = selectors.DefaultSelector()
        for client in self.clients:
            self.selector.register(client.socket, selectors.EVENT_READ, client)

    def ended(self) -> list[Client]:
        """Reads what has come, and gives those whose stream it completed."""
        if not (ready := self.selector.select(60)):
            raise RuntimeError("the server is silent")
        return [key.data for key, _ in ready if key.data.stream_has_ended()]

    def close(self) -> None:
        for client in self.clients:
            client.socket.close()


class Server:
    def __init__(self, study: Study) -> None:
        self.study, self.args = study, study.args
        self.running = contextlib.ExitStack()
        self.llama_port = 0
        self.draw = random.Random(0)
        self.words = write_word_tokenizer(study.scratch / "words", self.args.vocabulary)
        self.llama = ["-m", f"shape:{self.args.shape}", "--tokenizer", study.scratch / "words"]
        self.llama += ["--dtype", "bf16" if study.on_card else "fp32"]
        self.prompts = [self.prompt(self.args.length) for _ in range(self.args.requests)]

    def prompt(self, tokens: int) -> str:
        return "".join(" " + word for word in self.draw.choices(self.words, k=tokens))

    def start(self, *words: object) -> int:
        """The server runs until `running` is closed."""
        command = [str(word) for word in self.study.command("serve", "--port", 0, *words)]
        self.running.enter_context(TURN)
        process = subprocess.Popen(command, stderr=subprocess.PIPE, text=True)
        self.running.enter_context(process)
        self.running.callback(process.kill)
        said = ""
        for said in process.stderr or ():
            if said.startswith("listening on"):
                return int(said.rsplit(":", 1)[1])
        raise RuntimeError(said)

    def stop(self) -> None:
        self.running.close()
        self.llama_port = 0

    def crowd(self, count: int) -> Crowd:
        self.llama_port = self.llama_port or self.start(*self.llama)
        return Crowd(self.llama_port, count)

    def file_rate(self, *words: object) -> float:
        self.stop()
        prompts = write_lines(self.study.scratch / "prompts.txt", self.prompts)
        lengths = ["--min-tokens", self.args.length, "--max-tokens", self.args.length]
        return self.study.xfrun("generate", *self.llama, "-i", prompts, *lengths, *words).rate

    def rate(self) -> None:
        """Neither side is warmed up, so both times hold taking memory and capturing graphs."""
        from_file = self.file_rate("--batch", self.args.clients)
        waiting = [completion(prompt, self.args.length) for prompt in self.prompts]
        crowd, left = self.crowd(self.args.clients), len(waiting)
        start, own_start = time.perf_counter(), time.process_time()
        for client in crowd.clients:
            client.send(waiting.pop())
        while left:
            for client in crowd.ended():
                left -= 1
                if waiting:
                    client.send(waiting.pop())
        seconds, own = time.perf_counter() - start, time.process_time() - own_start
        tokens = len(self.prompts) * self.args.length
        if {crowd.clients[0].tokens(side) for side in ("input", "output")} != {tokens}:
            raise RuntimeError(f"the server did not read and write {tokens} tokens")
        crowd.close()
        note = f"{tokens / seconds:,.0f} against {from_file:,.0f} tokens a second"
        note += f"; the clients took {own / seconds:.0%} of a core"
        name = f"{self.args.clients} clients, % of the file rate with as many in flight"
        self.study.figure(name, 100 * tokens / seconds / from_file, note, least=90)

    def any_batch(self) -> None:
        self.study.figure("the file with no limit in flight, tokens a second", self.file_rate())

    def pause(self) -> None:
        crowd = self.crowd(STREAMS + 1)
        newcomer, *streams = crowd.clients
        for client in streams:
            client.send(completion(self.prompt(self.args.length), self.args.stream_length))
        # The first such prompt also makes the engine's tables grow.
        for which in ("first", "second"):
            data, marks = completion(self.prompt(self.args.long_prompt), 1), len(streams[0].times)
            while min(len(client.times) for client in streams) < marks + 10:
                if crowd.ended():
                    raise RuntimeError("a stream ended too early")
            start = time.perf_counter()
            newcomer.send(data)
            end = None
            while end is None or min(client.times[-1] for client in streams) < end:
                for client in crowd.ended():
                    if client is not newcomer:
                        raise RuntimeError("a stream ended too early")
                    end = time.perf_counter()
            gaps = [b - a for c in streams for a, b in itertools.pairwise(c.times) if b > start]
            name = f"longest pause of a stream at the {which} long prompt, ms"
            note = f"the prompt took {1e3 * (end - start):.0f} ms"
            self.study.figure(name, 1e3 * max(gaps), note, most=60)
        crowd.close()

    def translate(self) -> None:
        self.stop()
        folder, shape = self.study.scratch / "marian", self.args.translator
        write_marian_tokenizer(folder, OPUS_VOCABULARY if shape == "opus-mt" else 256)
        search = ["--beam", 4, "--dtype", self.study.half]
        cell = ["--batch", 1, "--seq-len", SENTENCE, "--repeat", 50]
        alone = self.study.bench("--shape", shape, *search, *cell)["rows"][0]["ms"]
        lengths = ["--min-tokens", SENTENCE, "--max-tokens", SENTENCE]
        port = self.start("-m", f"shape:{shape}", "--tokenizer", folder, "--raw", *search, *lengths)
        client, times = Client(port), []
        text = " ".join(["the"] * (SENTENCE - 1))
        data = request("/translate", {"q": text, "source": "en", "target": "de"})
        for _ in range(55):
            start = time.perf_counter()
            client.ask(data)
            times.append(1e3 * (time.perf_counter() - start))
        if {client.tokens(side) for side in ("input", "output")} != {SENTENCE * len(times)}:
            raise RuntimeError(f"the server did not read and write {SENTENCE} tokens each time")
        served = statistics.median(times[5:])
        note = f"{served:.2f} ms against {alone:.2f} ms"
        self.study.figure(
            "a sentence through /translate, ms over bench", served - alone, note, most=1
        )


def main() -> None:
    parser = make_parser(__doc__, PARTS)
    parser.add_argument("--requests", type=int, default=3 * CLIENTS)
    parser.add_argument("--tiny", action="store_true", help="small models, to try the script")
    parser.set_defaults(parts=["rate", "pause", "translate"])
    args = parser.parse_args()
    sizes = {"shape": "llama-8b", "vocabulary": LLAMA_VOCABULARY, "translator": "opus-mt"}
    sizes |= {
        "clients": CLIENTS,
        "length": LENGTH,
        "long_prompt": LONG_PROMPT,
        "stream_length": 1024,
    }
    if args.tiny:
        sizes = {"shape": "gpt2", "vocabulary": 50257, "translator": "tiny"}
        sizes |= {"clients": 4, "requests": 8, "length": 4, "long_prompt": 64, "stream_length": 50}
    vars(args).update(sizes)
    study = Study("server", args)
    server = Server(study)
    with server.running:
        study.run(
            {
                "any-batch": server.any_batch,
                "rate": server.rate,
                "pause": server.pause,
                "translate": server.translate,
            }
        )
    study.finish()


if __name__ == "__main__":
    main()
