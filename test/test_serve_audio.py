"""/v1/audio/transcriptions, against xfrun transcribe."""

import json
from collections.abc import Iterator
from pathlib import Path

import pytest
from conftest import FIXTURES, run, run_jsonl
from recordings import syllables, write_wav
from serving import TRANSCRIPTIONS, WHISPER, Reply, Server

COMMAND = ["transcribe", "-m", WHISPER, "--dtype", "fp32"]


@pytest.fixture(scope="module")
def clip(tmp_path_factory) -> Path:
    return write_wav(tmp_path_factory.mktemp("clip") / "talk.wav", syllables(5, 1))


@pytest.fixture(scope="module")
def server() -> Iterator[Server]:
    with Server("-m", WHISPER, "--max-body", 1, "--max-audio", 2, "--max-seconds", 10) as running:
        yield running


def upload(server: Server, recording: bytes, **fields: str) -> Reply:
    start = '--cut\r\nContent-Disposition: form-data; name="{}"{}\r\n\r\n'.format
    head = "".join(f"{start(name, '')}{value}\r\n" for name, value in fields.items())
    body = (head + start("file", '; filename="a"')).encode() + recording + b"\r\n--cut--\r\n"
    return server.ask(TRANSCRIPTIONS, body, Content_Type="multipart/form-data; boundary=cut")


@pytest.mark.parametrize("form", ["text", "srt", "vtt"])
def test_each_format_is_the_commands(server: Server, clip: Path, form: str) -> None:
    reply = upload(server, clip.read_bytes(), response_format=form, temperature="0.0")
    assert reply.text == run(*COMMAND, "--format", form, clip).stdout


def test_fields_are_the_commands_options(server: Server, clip: Path) -> None:
    [record] = run_jsonl(*COMMAND, "--from", "de", "--prefix", "a", "--timestamps", "word", clip)
    fields = {"language": "de", "prompt": "a", "timestamp_granularities[]": "word"}
    found = upload(server, clip.read_bytes(), response_format="verbose_json", **fields).json()
    assert (found["text"], found["language"], found["duration"]) == (record["text"], "de", 5)
    assert [(w["word"], w["end"]) for w in found["words"]] == [
        (w["text"], w["end"]) for w in record["words"]
    ]


def test_a_stream_adds_up(server: Server, clip: Path) -> None:
    events = upload(server, clip.read_bytes(), stream="true").text.split("\n\n")[:-1]
    *pieces, last = (json.loads(event.removeprefix("data: ")) for event in events)
    whole = upload(server, clip.read_bytes()).json()["text"]
    assert "".join(piece["delta"] for piece in pieces) == last["text"] == whole != ""


def test_refusals(server: Server, clip: Path, tmp_path: Path) -> None:
    long = write_wav(tmp_path / "long.wav", [0] * 16000 * 40).read_bytes()
    for reply, status, cause in [
        (server.ask(TRANSCRIPTIONS, {"file": str(clip)}), 400, "`file`"),
        (upload(server, str(clip).encode()), 400, "`file`"),
        (upload(server, b""), 400, "the file is empty"),
        (upload(server, clip.read_bytes(), keywords="a"), 400, "`keywords`"),
        (upload(server, clip.read_bytes(), language="zz"), 400, "zz"),
        (upload(server, long), 400, "seconds"),
        (upload(server, long * 2), 413, "2 MiB"),
    ]:
        assert reply.status == status and cause in reply.json()["error"]["message"], reply.text


def test_a_model_of_ctc_is_served(tmp_path: Path) -> None:
    known = json.loads((FIXTURES / "wenet-u2pp" / "answers.json").read_text())
    wav = write_wav(tmp_path / "a.wav", syllables(known["seconds"][2], 2)).read_bytes()
    with Server("-m", FIXTURES / "wenet-u2pp") as server:
        reply = upload(server, wav, response_format="verbose_json", language="en", temperature="0")
    heard = json.loads(reply.text)
    assert heard["text"] == known["answers"]["--ctc rescore"][2]["text"]
    assert heard["segments"]
