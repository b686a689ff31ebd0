"""Translates a file with t5-small in CTranslate2 or transformers, as one process of cpu.py's.

It says on standard error what xfrun's closing line does, timed from text to text after a warm-up.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from harness import read_lines, write_lines

Translate = Callable[[list[str], int], tuple[list[str], int]]


def load_ctranslate2(args: argparse.Namespace) -> Translate:
    # Its converters import these if they can, and they would count in its memory.
    sys.modules.update(dict.fromkeys(["torch", "transformers"]))  # type: ignore[arg-type]
    import ctranslate2
    import sentencepiece

    config = json.loads((args.model / "config.json").read_text())
    task = config["task_specific_params"]["translation_en_to_de"]
    pieces: Any = sentencepiece.SentencePieceProcessor(str(args.model / "spiece.model"))
    translator = ctranslate2.Translator(str(args.converted), "cpu", intra_threads=args.threads)

    def translate(lines: list[str], batch: int) -> tuple[list[str], int]:
        rows = [[*pieces.encode(task["prefix"] + line, out_type=str), "</s>"] for line in lines]
        results = translator.translate_batch(
            rows,
            max_batch_size=batch,
            beam_size=4,
            max_decoding_length=task["max_length"] - 1,
            return_end_token=True,
        )
        outputs = [result.hypotheses[0] for result in results]
        kept = [[piece for piece in output if piece not in ("</s>", "<unk>")] for output in outputs]
        return [pieces.decode(output) for output in kept], sum(map(len, outputs))

    return translate


def load_transformers(args: argparse.Namespace) -> Translate:
    import torch
    from peer_translation import Translator

    torch.set_num_threads(args.threads)
    return Translator(args.model, "cpu", "float32").translate_lines


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path)
    parser.add_argument("source", type=Path)
    parser.add_argument("output", type=Path)
    parser.add_argument(
        "--converted", type=Path, help="CTranslate2's model; else transformers runs"
    )
    parser.add_argument("--threads", type=int, required=True)
    parser.add_argument("--batch", type=int, required=True)
    args = parser.parse_args()
    translate = (load_ctranslate2 if args.converted else load_transformers)(args)
    lines = read_lines(args.source)
    if len(lines) > 1:
        translate([min(lines, key=len)], 1)
    start, start_cpu = time.perf_counter(), time.process_time()
    texts, tokens = translate(lines, args.batch)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - start_cpu
    write_lines(args.output, texts)
    loading = time.process_time() - cpu_seconds
    print(
        f"{tokens} tokens, {tokens / seconds:.0f} tokens/s; {loading:.2f} CPU s to load",
        file=sys.stderr,
    )


if __name__ == "__main__":
    main()
