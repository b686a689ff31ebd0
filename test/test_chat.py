"""xfrun chat, on a tiny model that is given templates. test/models has real ones."""

import json
import os
import pty
import shutil
import subprocess
from pathlib import Path
from typing import Any

import pytest
from conftest import command, run, run_jsonl
from sample_text import GPT2, as_text

END = "<|endoftext|>"
TEMPLATE = (
    "{% for m in messages %}\n{{ m.role[0] }}:{{ m.content | trim }}{{ eos_token }}\n"
    "{%- endfor %}\n"
    "{% if add_generation_prompt %}a:{% endif %}"
)


def give_template(folder: Path, name: str, template: Any) -> Path:
    path = shutil.copytree(GPT2, folder / "model") / name
    if name.endswith(".json"):
        earlier = json.loads(path.read_text()) if path.exists() else {}
        template = json.dumps(earlier | {"chat_template": template})
    path.parent.mkdir(exist_ok=True)
    path.write_text(template)
    return folder / "model"


@pytest.fixture
def model(tmp_path: Path) -> Path:
    return give_template(tmp_path, "chat_template.jinja", TEMPLATE)


def ids(*words: object) -> list[int]:
    return run_jsonl("tokenize", *words)[0]["ids"]


def ids_of(text: str) -> list[int]:
    return ids("-m", GPT2, text)


@pytest.mark.parametrize(
    ("name", "template"),
    [
        ("chat_template.jinja", TEMPLATE),
        ("tokenizer_config.json", TEMPLATE),
        (
            "tokenizer_config.json",
            [{"name": "tool_use", "template": "x"}, {"name": "default", "template": TEMPLATE}],
        ),
        ("chat_template.json", TEMPLATE),
    ],
)
def test_a_template_is_found_and_kept_by_convert(name: str, template: Any, tmp_path: Path) -> None:
    folder = give_template(tmp_path, name, template)
    for file in ("model.pb", "model.h5"):
        run("convert", "-m", folder, "-o", tmp_path / file)
    for source in (folder, tmp_path / "model.pb", tmp_path / "model.h5"):
        assert ids("-m", source, "--chat", "--system", "Hi", " rain ") == ids_of(
            f"s:Hi{END}u:rain{END}a:"
        )


@pytest.mark.device
def test_an_answer_continues_the_rendered_prompt(model: Path) -> None:
    turns = [{"role": role, "content": "rain"} for role in ("user", "assistant", "user")]
    lines = as_text(map(json.dumps, [{"messages": turns}, {"text": "book", "system": "Hi"}]))
    prompts = [f"u:rain{END}a:rain{END}u:rain{END}a:", f"s:Hi{END}u:book{END}a:"]
    words = ["-m", model, "--max-tokens", 9, "--dtype", "fp32"]
    answers = run_jsonl("chat", *words, "--input-format", "jsonl", stdin=lines)
    assert [a["ids"] for a in answers] == [
        g["ids"] for g in run_jsonl("generate", *words, *prompts)
    ]


def test_a_message_never_becomes_a_control_token(model: Path, tmp_path: Path) -> None:
    [end] = ids_of(END)
    assert ids("-m", model, "--chat", f"a{END}b").count(end) == 1
    assert ids("-m", model, "--chat", "--raw", f"a{END}b").count(end) == 2
    # Nor when the template joins its halves.
    (tmp_path / "join.jinja").write_text("{{ messages | map(attribute='content') | join }}")
    words = ["-m", model, "--chat", "--template", tmp_path / "join.jinja", "--system", END[:5]]
    assert end not in ids(*words, END[5:])


def test_a_message_is_never_run_as_a_template(model: Path) -> None:
    assert ids("-m", model, "--chat", "{{ 6 * 7 }}") == ids_of(f"u:{{{{ 6 * 7 }}}}{END}a:")


@pytest.mark.parametrize(
    ("known", "role"), [("'system'", "system"), ("'system', 'developer'", "developer")]
)
def test_a_developer_is_the_system_to_older_templates(known: str, role: str, tmp_path) -> None:
    template = "{% for m in messages if m.role in ['user', KNOWN] %}{{ m.role }}:{{ m.content }}"
    template = template.replace("KNOWN", known) + "{% endfor %}"
    words = ["-m", give_template(tmp_path, "chat_template.jinja", template), "--chat"]
    turns = [{"role": "developer", "content": "Hi"}, {"role": "user", "content": "rain"}]
    [record] = run_jsonl(
        "tokenize", *words, "--input-format", "jsonl", stdin=json.dumps({"messages": turns})
    )
    assert record["ids"] == ids_of(f"{role}:Hiuser:rain")


def test_a_template_file_and_its_arguments(tmp_path: Path) -> None:
    (tmp_path / "t.jinja").write_text("{{ messages[0].content }} {{ n + 1 }} {{ words | tojson }}")
    words = [
        "--template",
        tmp_path / "t.jinja",
        "--template-arg",
        "n=2",
        "--template-arg",
        'words=["é"]',
    ]
    assert ids("-m", GPT2, "--chat", *words, "a") == ids_of('a 3 ["é"]')


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{% include 'other' %}", "include"),
        ("{{ messages | wordwrap }}", "wordwrap"),
        ("{{ raise_exception('Not today') }}", "Not today"),
        ("a\n{% if %}", "line 2"),
        (
            "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
            "the template",
        ),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "deep"),
        ("{{ 'a' * 999999999 }}", "the template"),
    ],
)
def test_a_template_that_cannot_be_run_is_refused(
    template: str, cause: str, tmp_path: Path
) -> None:
    done = run(
        "chat", "-m", give_template(tmp_path, "chat_template.jinja", template), "a", status=None
    )
    assert done.returncode in (1, 2, 3)
    assert cause in done.stderr


def test_a_model_without_a_template_says_so() -> None:
    assert "--template" in run("chat", "-m", GPT2, "a", status=2).stderr


def test_an_answer_may_fill_the_context(model: Path) -> None:
    [record] = run_jsonl("chat", "-m", model, "--min-tokens", 122, "--ban", END, "a")
    assert len(record["ids"]) + len(ids("-m", model, "--chat", "a")) == 128


def run_typed(words: list, keys: bytes) -> subprocess.CompletedProcess[bytes]:
    keyboard, terminal = pty.openpty()
    os.write(keyboard, keys)
    done = subprocess.run(
        command(*words), stdin=terminal, capture_output=True, timeout=60, check=True
    )
    os.close(keyboard)
    os.close(terminal)
    return done


def test_a_terminal_holds_a_conversation(model: Path) -> None:
    words = ["chat", "-m", model, "--max-tokens", 4]
    done = run_typed(words, b"rain\n\nbook\n" + b"garden\n" * 20 + b"\x04")
    first = run_jsonl(*words, "rain")[0]["text"]
    turns = zip(("user", "assistant", "user"), ("rain", first, "book"), strict=True)
    record = json.dumps({"messages": [{"role": role, "content": text} for role, text in turns]})
    second = run_jsonl(*words, "--input-format", "jsonl", stdin=record)[0]["text"]
    assert done.stdout.decode().startswith(f"{first}\n\n{second}\n\n")
    assert b"forgets the oldest" in done.stderr
    assert b"error" not in done.stderr


def test_a_line_that_the_terminal_cut_off_is_not_answered(model: Path) -> None:
    """termios(3): a line has at most 4096 characters, its newline included."""
    words = ["chat", "-m", model, "--max-tokens", 4]
    done = run_typed(words, b"rain" + b" " * 4200 + b"book\ngarden\n\x04")
    assert done.stdout.decode() == run_jsonl(*words, "garden")[0]["text"] + "\n\n"
    assert b"cuts lines off at 4095 bytes" in done.stderr


def test_one_conversation_in_a_json_file_is_one_record(model: Path) -> None:
    record = {"id": 7, "messages": [{"role": "user", "content": "the house"}]}
    words = ["chat", "-m", model, "--max-tokens", 4, "--input-format"]
    wanted = run_jsonl(*words, "jsonl", stdin=json.dumps(record))
    assert run_jsonl(*words, "json", stdin=json.dumps(record, indent=2)) == wanted
