"""What the peers' timing workers share. They write the JSON that `xfrun bench --baseline` reads."""

import argparse
import statistics
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

from harness import Json, write_json

BEAM = 4
END_ID, START_ID, PAD_ID, FIRST_WORD = 0, 1, 2, 3


@dataclass(frozen=True)
class Sizes:
    vocabulary: int
    layers: int
    width: int
    heads: int
    feed_forward: int
    activation: str = "relu"
    pre_norm: bool = False


# As in weights/shapes.c.
SIZES = {
    "transformer-big": Sizes(32768, 6, 1024, 16, 4096),
    "opus-mt": Sizes(58101, 6, 512, 8, 2048, "swish"),
    "nllb-600m": Sizes(256206, 12, 1024, 16, 4096, pre_norm=True),
    "bart-base": Sizes(50265, 6, 768, 12, 3072),
    "t5-base": Sizes(32128, 12, 768, 12, 3072),
}
TINY = Sizes(256, 2, 64, 2, 128)


def parse_worker_arguments(description: str | None) -> argparse.Namespace:
    def cell(text: str) -> tuple[int, int]:
        batch, length = text.split("x")
        return int(batch), int(length)

    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("mode", help="eager or compiled, for transformers")
    parser.add_argument("output", type=Path, help="the JSON file to write")
    parser.add_argument("cells", type=cell, nargs="+", help="BATCHxLENGTH")
    parser.add_argument("--shape", choices=SIZES, default="transformer-big")
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--tiny", action="store_true", help="the same family at a tiny size")
    args = parser.parse_args()
    args.sizes = SIZES[args.shape]
    if args.tiny:
        args.sizes = replace(TINY, activation=args.sizes.activation, pre_norm=args.sizes.pre_norm)
    return args


class Sheet:
    """A peer's rows, saved as each is timed."""

    def __init__(self, args: argparse.Namespace, version: str) -> None:
        self.path: Path = args.output
        dtype = "fp16" if args.device == "cuda" else "fp32"
        self.document: Json = {"dtype": dtype, "model": args.shape, "version": version, "rows": []}

    def time(
        self, batch: int, length: int, run: Callable[[], list[list[int]]], warmup: int, repeat: int
    ) -> None:
        """`run` goes from ids on the host to the generated ids on the host."""
        times = []
        for _ in range(warmup + repeat):
            start = time.perf_counter()
            outputs = run()
            times.append(1e3 * (time.perf_counter() - start))
            counts = [len(ids) for ids in outputs if END_ID not in ids]
            if counts != [length] * batch:
                raise RuntimeError(f"not {batch} outputs of {length} tokens: {counts}")
        times = times[warmup:]
        cell = {"batch": batch, "seq_len": length, "out_len": length, "beam": BEAM, "steps": length}
        row = {"ms": statistics.median(times), "ms_min": min(times), "ms_max": max(times)}
        self.document["rows"].append(cell | row)
        write_json(self.path, self.document)
