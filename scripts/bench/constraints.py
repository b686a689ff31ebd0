"""Times `generate` with a JSON schema and without, on random weights, with as many tokens in each.

shared    every request has the same schema, and none of its masks is known at the start
distinct  every request has a schema of its own (not run by default)

The vocabulary is made up: every byte, then words, numbers, other scripts, and runs of signs with
quotes and line ends. The schema asks for more than fits, so no output ends early.
"""

import json
import random
import string
from pathlib import Path

from harness import Json, Study, make_parser, read_records, write_lines

PARTS = ["shared", "distinct"]
PERSON = {
    "name": {"type": "string", "maxLength": 40},
    "age": {"type": "integer", "minimum": 0, "maximum": 120},
    "role": {"enum": ["author", "editor", "reader"]},
    "code": {"type": "string", "pattern": "^[A-Z]{2}-[0-9]{4}$"},
    "tags": {"type": "array", "items": {"type": "string", "maxLength": 20}, "maxItems": 3},
    "score": {"anyOf": [{"type": "number"}, {"type": "null"}]},
    "summary": {"type": "string", "maxLength": 300},
}
SCHEMA = {
    "type": "array",
    "minItems": 1000,
    "items": {"type": "object", "properties": PERSON, "required": list(PERSON)},
}


def draw_token(draw: random.Random) -> bytes:
    kind = draw.random()
    if kind < 0.06:
        return "".join(draw.choices('"":,,{}[]()\\\n\n. ;', k=draw.randint(2, 5))).encode()
    if kind < 0.07:
        return str(draw.randrange(1000)).encode()
    if kind < 0.25:
        first, count = draw.choice([(0x430, 32), (0x4E00, 3000), (0xAC00, 2000)])
        text = "".join(chr(first + draw.randrange(count)) for _ in range(draw.randint(1, 4)))
        return text.encode()[: -1 if kind < 0.08 else None]
    word = "".join(draw.choices(string.ascii_lowercase, k=draw.randint(2, 11)))
    return (draw.choice(["", " "]) + draw.choice([word, word, word.title()])).encode()


def write_tokenizer(folder: Path, size: int) -> None:
    draw = random.Random(0)
    tokens = dict.fromkeys([b"<0>", b"<1>", b"<2>", b"<3>", *(bytes([b]) for b in range(256))])
    while len(tokens) < size:
        tokens[draw_token(draw)] = None
    hidden = [b for b in range(256) if b <= 32 or 127 <= b <= 160 or b == 173]
    shown = {byte: 256 + i for i, byte in enumerate(hidden)}
    vocabulary = {token.decode("latin-1").translate(shown): i for i, token in enumerate(tokens)}
    by_bytes = {"type": "ByteLevel", "add_prefix_space": False, "use_regex": True}
    model = {"type": "BPE", "vocab": vocabulary, "merges": []}
    folder.mkdir()
    recipe = {"model": model, "pre_tokenizer": by_bytes, "decoder": by_bytes}
    (folder / "tokenizer.json").write_text(json.dumps(recipe))


class Constraints:
    def __init__(self, study: Study) -> None:
        self.study, self.args = study, study.args
        write_tokenizer(study.scratch / "tokenizer", self.args.vocabulary)
        self.plain = 0.0

    def rate(self, fields: list[Json]) -> float:
        args, scratch = self.args, self.study.scratch
        records = [json.dumps({"text": f"Person {i}:"} | own) for i, own in enumerate(fields)]
        run = self.study.xfrun(
            *("generate", "-m", f"shape:{args.shape}", "--tokenizer", scratch / "tokenizer"),
            *("--dtype", "bf16" if self.study.on_card else "fp32", "--batch", args.batch),
            *("--temperature", 1, "--min-tokens", args.tokens, "--max-tokens", args.tokens),
            *("-i", write_lines(scratch / "in.jsonl", records), "-o", scratch / "out.jsonl"),
        )
        counts = [len(record["ids"]) for record in read_records(scratch / "out.jsonl")]
        if counts != [args.tokens] * args.batch:
            raise RuntimeError(f"the outputs have {sorted(set(counts))} tokens")
        return run.rate

    def compare(self, name: str, schemas: list[Json], **target: float) -> None:
        self.plain = self.plain or self.rate([{}] * len(schemas))
        rate = self.rate([{"json_schema": schema} for schema in schemas])
        note = f"{rate:,.0f} against {self.plain:,.0f} tokens a second, at batch {len(schemas)}"
        self.study.figure(f"{name}, % more time", 100 * (self.plain / rate - 1), note, **target)

    def shared(self) -> None:
        self.compare("one schema", [SCHEMA] * self.args.batch, most=10)

    def distinct(self) -> None:
        self.compare("a schema each", [SCHEMA | {"title": str(i)} for i in range(self.args.batch)])


def main() -> None:
    parser = make_parser(__doc__, PARTS)
    parser.set_defaults(parts=["shared"])
    parser.add_argument("--shape", default="llama-8b")
    parser.add_argument("--vocabulary", type=int, default=128256, help="the shape's")
    parser.add_argument("--batch", type=int, default=64)
    parser.add_argument("--tokens", type=int, default=256, help="of each output")
    study = Study("constraints", parser.parse_args())
    constraints = Constraints(study)
    study.run({part: getattr(constraints, part) for part in PARTS})
    study.finish()


if __name__ == "__main__":
    main()
