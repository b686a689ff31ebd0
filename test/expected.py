"""The fixtures' expected values, and how to ask xfrun for the same thing.

scripts/make_fixtures.py computes the values with transformers, whose names the settings keep.
"""

import functools
import json
from collections.abc import Callable, Container
from pathlib import Path
from typing import Any

import pytest
from conftest import FIXTURES

FLAGS = {
    "num_beams": "--beam",
    "num_return_sequences": "--n-best",
    "length_penalty": "--length-penalty",
    "early_stopping": "--early-stopping",
    "min_new_tokens": "--min-tokens",
    "max_new_tokens": "--max-tokens",
    "no_repeat_ngram_size": "--no-repeat-ngram",
    "repetition_penalty": "--repetition-penalty",
    "top_k": "--top-k",
    "top_p": "--top-p",
    "temperature": "--temperature",
    "prefix": "--target-prefix",
}


@functools.cache
def expected(name: str) -> Any:
    return json.loads((FIXTURES / name / "expected.json").read_text())


def having(key: str) -> list[str]:
    """The fixtures that have expected values of this kind."""
    names = sorted(path.parent.name for path in FIXTURES.glob("*/expected.json"))
    return [name for name in names if key in expected(name)]


def marked(on_device: bool, *values: Any, id: str | None = None) -> Any:
    """A test's parameters. Starting a process on a GPU is slow, so only some cases run there."""
    return pytest.param(*values, id=id, marks=[pytest.mark.device] if on_device else [])


def cases(key: str, on_device: Callable[[str, dict[str, Any]], bool]) -> list[Any]:
    """Parameters (name, case) for each case of this kind in every fixture. `on_device` is given
    the fixture's name and the case's settings."""
    return [
        marked(on_device(name, case["settings"]), name, case, id=f"{name}-{number}")
        for name in having(key)
        for number, case in enumerate(expected(name)[key])
    ]


def search_command(name: str) -> str:
    return "translate" if expected(name)["kind"] == "translator" else "generate"


def variant(name: str, folder: Path, files: dict[str, Any]) -> Path:
    """A fixture's copy in which some files differ. A dict updates a JSON object, a list is written
    as JSON, bytes are written as they are, and None removes the file."""
    source = FIXTURES / name
    contents: dict[str, Any] = {
        str(path.relative_to(source)): path.read_bytes()
        for path in source.rglob("*")
        if path.is_file() and path.name != "expected.json"
    }
    for file, change in files.items():
        new = json.loads(contents.get(file, "{}")) | change if isinstance(change, dict) else change
        contents[file] = json.dumps(new).encode() if isinstance(new, dict | list) else new
    for file, content in contents.items():
        if content is not None:
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(content)
    return folder


def search_arguments(
    name: str, settings: dict[str, Any], scratch: Path, store: Container[str] = ()
) -> list[object]:
    """A setting goes into the checkpoint if it has no flag, or if it is among `store`."""
    stored = {key: value for key, value in settings.items() if key not in FLAGS or key in store}
    model = FIXTURES / name
    if stored:
        model = variant(name, scratch, {"generation_config.json": stored})
    arguments: list[object] = [search_command(name), "-m", model, "--ids", "--dtype", "fp32"]
    for key in sorted(settings.keys() - stored.keys()):
        value = settings[key]
        text = " ".join(map(str, value)) if isinstance(value, list) else str(value).lower()
        arguments += [FLAGS[key], text]
    return arguments


def flat(rows: list[list[float]]) -> list[float]:
    return [value for row in rows for value in row]
