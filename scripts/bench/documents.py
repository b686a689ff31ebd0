"""Measures, on newstest2014, how tags are placed and a glossary is followed, and a tree's rate.

The tags go around a name or a number that the reference has unchanged. The glossary pairs words
that nearly always come together in the sources and references, so it knows what the model does not.
"""

import html
import random
import re
from collections import Counter
from pathlib import Path

from harness import Run, Study, make_parser, read_lines, write_lines
from translation import DIRECTION, TestSet, add_options

PARTS = ["tags", "glossary", "tree"]
WORD = re.compile(r"\w+")
ENDING = r"[^\W\d_]{1,3}"  # "des Buches", "von Schülern"; a compound does not count


def has_word(text: str, word: str, ending: str = "") -> bool:
    return bool(re.search(rf"(?<!\w){re.escape(word)}({ending})?(?!\w)", text, re.I))


def draw_glossary(sources: list[str], references: list[str]) -> dict[str, str]:
    """English words with the German noun whose Dice coefficient is at least 0.8."""
    english = [set(re.findall(r"\b[a-z]{4,}\b", line)) for line in sources]
    german = [set(re.findall(r"(?<= )[A-ZÄÖÜ]\w{3,}", line)) for line in references]
    left, right = (Counter(w for words in side for w in words) for side in (english, german))
    both = Counter((e, g) for es, gs in zip(english, german, strict=True) for e in es for g in gs)
    best: dict[str, list[tuple[float, str]]] = {}
    for (e, g), count in both.items():
        if count >= 3 and (dice := 2 * count / (left[e] + right[g])) >= 0.8:
            best.setdefault(e, []).append((dice, g))
    return {e: found[0][1] for e, found in best.items() if len(found) == 1}


class Documents:
    def __init__(self, study: Study) -> None:
        self.study, self.test = study, TestSet(study.args)

    def run(self, source: Path, output: Path, *options: object) -> Run:
        words = ["-m", self.study.args.model, *DIRECTION, "-i", source, "-o", output, *options]
        return self.study.xfrun("translate", *words)

    def translate(self, name: str, lines: list[str], *options: object) -> list[str]:
        source = write_lines(self.study.scratch / name, lines)
        self.run(source, source.with_stem("out-" + source.stem), *options)
        return read_lines(source.with_stem("out-" + source.stem))

    def bleu(self, numbers: list[int], lines: list[str]) -> float:
        import sacrebleu

        references = [self.test.references[number] for number in numbers]
        return float(sacrebleu.corpus_bleu(lines, [references]).score)

    def tags(self) -> None:
        rng = random.Random(0)
        chosen: dict[int, str] = {}
        for number, line in enumerate(self.test.sources):
            words = re.findall(r"(?<= )(?:[A-Z][a-z]{2,}|\d+)(?=[ ,.](?!\d))", line)
            kept = [
                w
                for w in words
                if line.count(w) == 1 and w in WORD.findall(self.test.references[number])
            ]
            if kept and len(chosen) < 500:
                chosen[number] = rng.choice(kept)
        sources = [self.test.sources[number] for number in chosen]
        page = [
            f"<p>{html.escape(line, False).replace(word, f'<b>{word}</b>')}</p>"
            for line, word in zip(sources, chosen.values(), strict=True)
        ]
        tagged = self.translate("tags.html", page)
        inside = [re.findall("<b>(.*?)</b>", line) for line in tagged]
        same = sum(found == [word] for found, word in zip(inside, chosen.values(), strict=True))
        note = f"of {len(chosen)} lines"
        self.study.figure(
            "tags that come back, %",
            100 * sum(len(f) == 1 for f in inside) / len(chosen),
            note,
            least=100,
        )
        self.study.figure("tags around the same word, %", 100 * same / len(chosen), least=90)
        plain = self.bleu(list(chosen), self.translate("plain.txt", sources))
        bare = [html.unescape(re.sub("</?[pb]>", "", line)) for line in tagged]
        self.study.figure(
            "BLEU without the tags",
            self.bleu(list(chosen), bare),
            f"{plain:.2f} as plain lines",
            least=plain - 0.5,
        )

    def glossary(self) -> None:
        terms = draw_glossary(self.test.sources, self.test.references)
        path = write_lines(
            self.study.scratch / "terms.tsv", [f"{e}\t{g}" for e, g in terms.items()]
        )
        wanted = {
            number: found
            for number, line in enumerate(self.test.sources)
            if (found := {terms[w] for w in WORD.findall(line.lower()) if w in terms})
        }
        sources = [self.test.sources[number] for number in wanted]

        def measure(name: str, *options: object) -> tuple[float, float, float]:
            lines = self.translate(name, sources, *options)
            pairs = [
                (line, term)
                for line, found in zip(lines, wanted.values(), strict=True)
                for term in found
            ]
            used, exact = (
                100 * sum(has_word(*pair, ending) for pair in pairs) / len(pairs)
                for ending in (ENDING, "")
            )
            return used, self.bleu(list(wanted), lines), exact

        before, after = measure("free.txt"), measure("terms.txt", "--glossary", path)
        note = f"{len(terms)} terms in {len(wanted)} lines; {before[0]:.1f} without the glossary"
        self.study.figure("terms that appear, bare or with an ending, %", after[0], note, least=99)
        self.study.figure(
            "terms that appear as a bare word, %", after[2], f"{before[2]:.1f} without"
        )
        self.study.figure(
            "BLEU with the glossary", after[1], f"{before[1]:.2f} without", least=before[1]
        )

    def tree(self) -> None:
        """Every third paragraph has a link, so that its sentences are aligned too."""
        scratch, lines = self.study.scratch, self.test.sources * self.study.args.copies
        (scratch / "tree").mkdir()
        for first in range(0, len(lines), 100):
            blocks = [
                " ".join(lines[i : min(i + 3, first + 100)])
                for i in range(first, min(first + 100, len(lines)), 3)
            ]
            blocks[::3] = [
                re.sub(r" (\w+ \w+) ", r" [\1](page.md) ", b, count=1) for b in blocks[::3]
            ]
            (scratch / f"tree/{first}.md").write_text("\n\n".join(blocks) + "\n")
        plain = self.run(write_lines(scratch / "corpus.en", lines), scratch / "corpus.de")
        tree = self.run(scratch / "tree", scratch / "tree.de")
        note = (
            f"{tree.rate:,.0f} against {plain.rate:,.0f} tokens a second; {len(lines):,} sentences"
        )
        self.study.figure(
            "a tree of Markdown files, % of the rate of lines",
            100 * tree.rate / plain.rate,
            note,
            least=50,
        )


def main() -> None:
    parser = make_parser(__doc__, PARTS)
    add_options(parser)
    parser.add_argument("--copies", type=int, default=30, help="of the test set, in the tree")
    study = Study("documents", parser.parse_args())
    documents = Documents(study)
    study.run({part: getattr(documents, part) for part in PARTS})
    study.finish()


if __name__ == "__main__":
    main()
