"""What the newstest2014 scripts share: their options, the text and BLEU."""

import argparse
import os
import unicodedata
from pathlib import Path

import sacrebleu
from harness import read_lines

# T5's task prefix and search settings come with the languages.
DIRECTION = ["--from", "en", "--to", "de", "--beam", "4"]


def add_options(parser: argparse.ArgumentParser, model: str = "t5-small") -> None:
    folder = os.environ.get("XFRUN_WMT_DIR")
    parser.add_argument("--model", type=Path, required=True, help=f"a folder with {model}")
    parser.add_argument(
        "--data",
        type=Path,
        default=folder,
        required=not folder,
        help="a folder with newstest2014.en and newstest2014.de (default: $XFRUN_WMT_DIR)",
    )
    parser.add_argument("--lines", type=int, help="take only the first lines")


class TestSet:
    def __init__(self, args: argparse.Namespace) -> None:
        # xfrun trims and composes the lines of a file, so the peer gets them that way too.
        lines = read_lines(args.data / "newstest2014.en")[: args.lines]
        self.sources = [unicodedata.normalize("NFC", line.rstrip()) for line in lines]
        self.references = read_lines(args.data / "newstest2014.de")[: args.lines]

    def bleu(self, outputs: list[str], sentences_a_line: int = 1) -> float:
        references = joined(self.references, sentences_a_line)
        if len(outputs) != len(references):
            raise RuntimeError(f"{len(outputs)} lines for {len(references)}")
        return float(sacrebleu.corpus_bleu(outputs, [references]).score)


def joined(lines: list[str], count: int) -> list[str]:
    return [" ".join(lines[at : at + count]) for at in range(0, len(lines), count)]


def count_equal(one: list[str], other: list[str]) -> int:
    return sum(a == b for a, b in zip(one, other, strict=True))
