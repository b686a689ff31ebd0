"""Checks the include order of docs/architecture.md, and that only cli/ names a flag."""

import graphlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path

ORDER = ["include", "base", "proto", "kernels", "engine", "text", "media"]
ORDER += ["weights", "tasks", "cli"]
# These folders are users of the library, as any other program is.
USERS = ("cli/lines", "cli/documents", "cli/serve", "cli/serve/openai")
OUTSIDERS = dict.fromkeys(USERS, ("include", "base", "cli"))
# Files know no command and no model. Of weights/ they take the temporary file.
OUTSIDERS["cli/files"] = ("base", "cli/files", "weights/container")
ROOT = Path(__file__).resolve().parent.parent


def sources() -> Iterator[tuple[Path, str]]:
    for folder in ORDER:
        for path in sorted((ROOT / folder).rglob("*")):
            if path.suffix in (".c", ".cc", ".h", ".cu", ".cuh"):
                yield path.relative_to(ROOT), path.read_text()


def includes(text: str) -> list[Path]:
    return [Path(name) for name in re.findall(r'^#include "(\w+/.*)"', text, re.M)]


def faults() -> Iterator[str]:
    headers: dict[Path, list[Path]] = {}
    siblings: dict[Path, set[Path]] = {}
    for path, text in sources():
        headers[path] = includes(text)
        allowed = OUTSIDERS.get(str(path.parent), ORDER[: ORDER.index(path.parts[0]) + 1])
        for header in headers[path]:
            if not any(header.is_relative_to(folder) for folder in allowed):
                yield f"{path} may not include {header}"
            # A folder and its own subfolders are one part. Two that lie apart have an order.
            if not (path.is_relative_to(header.parent) or header.is_relative_to(path.parent)):
                siblings.setdefault(path.parent, set()).add(header.parent)
        if path.parts[0] != "cli":
            for flag in re.findall(r'^[^"/\n]*"[^"\n]*(?<![\w-])(--[a-z]{2}[\w-]*)', text, re.M):
                yield f"{path} names {flag}; write the setting in backticks"
    for graph in (headers, siblings):
        try:
            graphlib.TopologicalSorter(graph).prepare()
        except graphlib.CycleError as circle:
            yield "a circle: " + " <- ".join(map(str, circle.args[1]))


if __name__ == "__main__":
    sys.exit("\n".join(faults()) or None)
