#!/usr/bin/env python3
"""Makes the tiny tokenizers in test/tokenizers, and what transformers does with them.

    python3 scripts/make_tokenizer_fixtures.py [NAME...]

Needs transformers 5.17 and sentencepiece. It never runs xfrun.
"""

import argparse
import json
import random
import shutil
from pathlib import Path
from typing import Any

import transformers
from fixtures.hard_texts import HARD_TEXTS
from fixtures.tokenizer_kinds import KINDS, Kind

ROOT = Path(__file__).resolve().parent.parent / "test" / "tokenizers"
PLAIN_TEXTS = 2  # the first texts are also encoded as targets, and their spans are kept


def encode_input(tokenizer: Any, kind: Kind, text: str) -> list[int]:
    if kind.languages and isinstance(tokenizer, transformers.MarianTokenizer):
        tagged = text.startswith(tuple(tokenizer.supported_language_codes))
        text = text if tagged else f">>{kind.languages[1]}<< {text}"
    ids: list[int] = tokenizer(text)["input_ids"]
    if not ids and kind.stacks == "decoder" and tokenizer.bos_token:
        return [tokenizer.bos_token_id]  # as generate() starts without a prompt
    return ids


def encode_target(tokenizer: Any, kind: Kind, text: str) -> list[int]:
    """The reference's labels, in the order in which generate() writes them."""
    ids: list[int] = tokenizer(text_target=text, add_special_tokens=kind.stacks != "decoder")[
        "input_ids"
    ]
    if isinstance(tokenizer, transformers.MBartTokenizer):
        return ids[:-1]  # the language is the decoder's start token
    return [ids[-1], *ids[:-1]] if getattr(tokenizer, "legacy_behaviour", False) else ids


def spans(tokenizer: Any, text: str) -> list[list[int]]:
    """Without spaces; [0, 0] for a token that is no more than one."""
    encoded = tokenizer(text, return_offsets_mapping=True)
    result = []
    for token, (start, end) in zip(encoded.tokens(), encoded["offset_mapping"], strict=True):
        word = text[start:end]
        start, end = end - len(word.lstrip()), start + len(word.rstrip())
        result.append([start, end] if start < end and token not in ("▁", "Ġ") else [0, 0])
    return result


def decodings(tokenizer: Any, ids: list[int]) -> dict[str, Any]:
    skipped = tokenizer.decode(ids, skip_special_tokens=True)
    return {"ids": ids, "decoded": skipped, "with_specials": tokenizer.decode(ids)}


def expected_cases(folder: Path, kind: Kind, texts: list[str], outputs: int) -> list[Any]:
    tokenizer = transformers.AutoTokenizer.from_pretrained(folder)
    if kind.languages and hasattr(tokenizer, "src_lang"):
        tokenizer.src_lang, tokenizer.tgt_lang = kind.languages
    separate = getattr(tokenizer, "separate_vocabs", False)
    cases: list[Any] = [{"stacks": kind.stacks, "languages": kind.languages}]
    for number, text in enumerate(texts):
        ids = encode_input(tokenizer, kind, text)
        case: dict[str, Any] = {"text": number}
        case |= {"ids": ids} if separate else decodings(tokenizer, ids)
        if number < PLAIN_TEXTS:
            case["target"] = encode_target(tokenizer, kind, text)
            case["bare"] = tokenizer(text_target=text, add_special_tokens=False)["input_ids"]
            if tokenizer.is_fast:
                case["spans"] = spans(tokenizer, text)
        cases.append(case)
    # A model may write any ids, such as half a character.
    draw = random.Random(0)
    size = len(tokenizer.target_encoder) if separate else len(tokenizer)
    return cases + [decodings(tokenizer, draw.choices(range(size), k=12)) for _ in range(outputs)]


def write_lines(path: Path, values: list[Any], ensure_ascii: bool = False) -> None:
    lines = (json.dumps(v, ensure_ascii=ensure_ascii, separators=(",", ":")) for v in values)
    path.write_text("[" + ",\n".join(lines) + "]\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="default: all")
    transformers.logging.set_verbosity_error()
    for name in parser.parse_args().names or KINDS:
        folder = ROOT / name
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        KINDS[name].write(folder)
        write_lines(folder / "expected.json", expected_cases(folder, KINDS[name], HARD_TEXTS, 6))
    write_lines(ROOT / "texts.json", HARD_TEXTS, ensure_ascii=True)


if __name__ == "__main__":
    main()
