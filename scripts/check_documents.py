"""Checks the document formats on any files, with other people's readers as the judges.

    make build/pseudo_translate
    scripts/with_python.sh documents python3 scripts/check_documents.py FILE...

With each text as its own translation a file must come back byte for byte, unless it is a catalogue
with gaps to fill. In capitals and with
hostile text it must keep its structure. A byte-order mark, CRLF and a missing last newline must
change no text. A .mo file is unpacked by msgunfmt, and spec.txt is read as CommonMark's examples.
"""

import argparse
import contextlib
import csv
import gzip
import io
import json
import re
import subprocess
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path

import docx
import html5lib
import pysubs2
from markdown_it import MarkdownIt
from translate.storage import po, xliff

PROSE_ATTRIBUTES = {"alt", "aria-label", "content", "label", "placeholder", "title", "value"}
TAGS_OF_EMPHASIS = re.compile("</?(em|strong|del)>")
MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"])


def markdown_structure(data: bytes) -> object:
    text = re.sub(r"\A---\n.*?\n---\n", "", data.decode("utf-8-sig"), flags=re.S)
    text = re.sub(r'<a id="[^"]*"></a>', "", text)  # headings that are linked to get these
    blocks: list[object] = []
    for token in MARKDOWN.parse(text):
        marks: Counter[object] = Counter()
        for child in token.children or []:
            if child.type == "html_inline" and not TAGS_OF_EMPHASIS.fullmatch(child.content):
                marks[child.content.split()[0]] += 1
            elif child.type == "html_inline" or child.tag in ("em", "strong", "s"):
                marks["emphasis"] += 1
            elif child.type not in ("text", "softbreak"):
                code = child.content if child.type == "code_inline" else ""
                marks[child.type, code, child.attrs.get("href"), child.attrs.get("src")] += 1
        code = token.content if token.type in ("fence", "code_block") else ""
        blocks.append((token.type, token.level, code, marks))
    return blocks


def html_structure(data: bytes) -> object:
    text: str | bytes = data  # html5lib follows the declaration of what is not UTF-8
    with contextlib.suppress(UnicodeDecodeError):
        text = data.decode("utf-8-sig")
    tree = html5lib.parse(text, namespaceHTMLElements=False)
    return Counter(
        (
            str(element.tag),
            str([(k, k in PROSE_ATTRIBUTES or v) for k, v in element.attrib.items()]),
            element.text if element.tag in ("script", "style", "pre", "code") else "",
        )
        for element in tree.iter()
        if element.tag != "meta"
    )


def subtitle_structure(data: bytes) -> object:
    cues = pysubs2.SSAFile.from_string(data.decode("utf-8-sig"))
    return [(cue.start, cue.end, bool(cue.plaintext.strip())) for cue in cues]


def po_structure(data: bytes) -> object:
    # msgfmt does not check fuzzy entries.
    sure = re.sub(rb"(?m)^#, fuzzy\n|(?<=^#,) fuzzy,", b"", data)
    done = subprocess.run(["msgfmt", "-c", "-o", "-", "-"], input=sure, capture_output=True)
    return done.returncode and done.stderr, [u.getid() for u in po.pofile(data).units if u.source]


def xliff_structure(data: bytes) -> object:
    return [(unit.getid(), unit.source) for unit in xliff.xlifffile.parsestring(data).units]


def docx_structure(data: bytes) -> object:
    body = docx.Document(io.BytesIO(data)).element.body
    of_runs = re.compile(r"}(r|t|proofErr|lastRenderedPageBreak|noBreakHyphen|softHyphen)$")
    for properties in body.xpath(".//w:r/w:rPr"):
        properties.getparent().remove(properties)
    return Counter(element.tag for element in body.iter() if not of_runs.search(element.tag))


def csv_structure(data: bytes) -> object:
    """The second column is the one to translate."""
    rows = csv.reader(io.StringIO(data.decode("utf-8-sig"), newline=""))
    return [[row[0], row[1].startswith(("=", "+", "-", "@")), *row[2:]] for row in rows]


def json_structure(data: bytes) -> object:
    return json.loads(
        data, object_hook=lambda o: {k: isinstance(v, str) or v for k, v in o.items()}
    )


STRUCTURES: dict[str, Callable[[bytes], object]] = {
    "md": markdown_structure,
    "html": html_structure,
    "srt": subtitle_structure,
    "vtt": subtitle_structure,
    "po": po_structure,
    "xliff": xliff_structure,
    "docx": docx_structure,
    "csv": csv_structure,
    "json": json_structure,
}


def documents(path: Path) -> Iterator[tuple[str, str, bytes]]:
    """The name, format and bytes of each document in the file."""
    data = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
    kind = Path(path.name.removesuffix(".gz")).suffix[1:].replace("xlf", "xliff")
    if path.name == "spec.txt":
        examples = re.findall(rb"`{32} example\n(.*?)^\.\n", data, flags=re.S | re.M)
        for number, example in enumerate(examples, 1):
            yield f"example {number}", "md", example.replace("→".encode(), b"\t")
    elif kind == "mo":
        unpacked = subprocess.run(["msgunfmt", path], capture_output=True).stdout
        to_utf8 = ["msgconv", "-t", "UTF-8"]
        yield str(path), "po", subprocess.run(to_utf8, input=unpacked, capture_output=True).stdout
    else:
        yield str(path), kind, data


def without_translations(data: bytes) -> bytes:
    header, gap, rest = data.partition(b"\n\n")
    return header + gap + re.sub(rb'(?m)^(msgstr\S*) ".*"(\n".*")*', rb'\1 ""', rest)


def faults(program: str, kind: str, data: bytes) -> Iterator[str]:
    def run(mode: str, source: bytes) -> bytes:
        command = [program, kind, mode, "2"]
        return subprocess.run(command, input=source, capture_output=True, check=True).stdout

    has_gaps = kind == "xliff" or (kind == "po" and re.search(rb'(?m)^msgstr\S* ""\n(?!")', data))
    if run("same", data) != data and not has_gaps:
        yield "identity"
    structure = STRUCTURES[kind]
    if kind == "po":
        data = without_translations(data)
    wanted = structure(run("same", data))
    for mode in ("capitals", "hostile"):
        if structure(run(mode, data)) != wanted:
            yield mode
    if kind != "docx":
        plain = data.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")
        is_utf8 = plain.decode(errors="ignore").encode() == plain
        windows = b"\xef\xbb\xbf" * is_utf8 + plain.rstrip(b"\n").replace(b"\n", b"\r\n")
        if run("texts", windows) != run("texts", plain):
            yield "line ends"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", default="build/pseudo_translate")
    parser.add_argument("files", nargs="+", type=Path)
    arguments = parser.parse_args()
    counts: Counter[str] = Counter()
    for path in arguments.files:
        for name, kind, data in documents(path):
            try:
                found = list(faults(arguments.program, kind, data))
            except subprocess.CalledProcessError as refusal:
                found = [f"exit {refusal.returncode}: {refusal.stderr.decode().strip()}"]
            counts["failed" if found else "passed"] += 1
            if found:
                print(f"{name}: {', '.join(found)}")
    print(f"{counts['passed']} passed, {counts['failed']} failed")
    sys.exit(bool(counts["failed"]))


if __name__ == "__main__":
    main()
