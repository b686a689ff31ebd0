"""Times generation with Llama 3 8B's shape, and prints each figure beside its goal on an H100.

Each figure is one `xfrun bench` command, which is kept with its result. It needs no PyTorch.
"""

import functools

from harness import Json, Study, make_parser

PARTS = ["bf16", "fp8", "int4", "prefill", "128-128", "1000-1000", "2048-128"]
PARTS += ["long", "heads-256", "shared", "draft"]
FP8 = "--quantize fp8 --cache-dtype fp8"
ONE_ROW = "--batch 1 --seq-len 128 --out-len 32 --warmup 2 --repeat 2"
TOKEN_GOALS = {"bf16": 5.6, "fp8": 3.1, "int4": 2.2}
TOKEN_NOTES = {"bf16": "SGLang publishes 6.32"}
# By input and output length: the goal, then TensorRT-LLM's own figure and its count of requests.
LOADS = {
    (128, 128): (28500, 28312, 30000),
    (1000, 1000): (14000, 15220, 3000),
    (2048, 128): (3300, 3450, 3000),
}


class LargeModels:
    def __init__(self, study: Study) -> None:
        self.study = study

    def rows(self, options: str, shape: str = "llama-8b") -> list[Json]:
        dtype = "bf16"
        if not self.study.on_card:  # only to try the script, with --model
            dtype, options = "fp32", options.replace("--quantize fp8", "--quantize int8")
        args = self.study.args
        words = ["-m", args.model] if args.model else ["--shape", shape]
        words += ["--dtype", dtype, *options.split()]
        result = self.study.bench(*words)
        self.study.keep(" ".join(words), result)
        rows: list[Json] = result["rows"]
        return rows

    def stream(self, options: str) -> Json:
        """Without a warm-up, the time includes taking the memory and capturing the graphs."""
        return self.rows(f"{options} --warmup {self.study.args.warmup} --repeat 1")[0]

    def token(self, precision: str) -> None:
        quantize = "" if precision == "bf16" else f"--quantize {precision}"
        milliseconds = self.rows(f"{ONE_ROW} {quantize}")[0]["us_per_step"] / 1e3
        name = f"a token at batch 1 in {precision}, ms"
        self.study.figure(
            name, milliseconds, TOKEN_NOTES.get(precision, ""), most=TOKEN_GOALS[precision]
        )

    def prefill(self) -> None:
        rows = self.rows("--batch 1 --seq-len 8192,32768 --out-len 1 --warmup 1 --repeat 1")
        for row, goal in zip(rows, (205, 1200), strict=True):
            name = f"prefill of {row['seq_len']} tokens, ms"
            note = f"{row['ms']:.0f} ms to the first token"
            self.study.figure(name, row["encode_ms"], note, most=goal)

    def load(self, inputs: int, outputs: int) -> None:
        goal, published, its_requests = LOADS[inputs, outputs]
        # Fewer short requests would spend much of their time filling and emptying the batch.
        requests = self.study.args.requests or (4000 if inputs + outputs <= 256 else 1500)
        row = self.stream(f"{FP8} --requests {requests} --seq-len {inputs} --out-len {outputs}")
        note = f"{row['most_running']} in flight, {row.get('preemptions', 0)} preempted"
        note += f"; TensorRT-LLM 1.0 publishes {published:,} over {its_requests:,} requests"
        name = f"{requests:,} requests of {inputs}/{outputs} in FP8, output tokens a second"
        self.study.figure(name, row["tokens_per_s"], note, least=goal)

    def long(self) -> None:
        row = self.stream("--requests 101 --seq-len 64 --long-len 32000 --out-len 256")
        self.study.figure("100 prompts of 64 and one of 32,000, s", row["ms"] / 1e3, most=5.5)

    def wide_heads(self) -> None:
        options = "--batch 1 --seq-len 1024 --out-len 32 --warmup 2 --repeat 2"
        milliseconds = self.rows(options, "gemma-4b:8")[0]["us_per_step"] / 1e3
        name = "8 layers of width 2560 with heads of 256, a step after 1,024 tokens, ms"
        self.study.figure(name, milliseconds, most=1.5)

    def shared(self) -> None:
        options = f"{FP8} --requests 1000 --seq-len 2032 --shared-len 2000 --out-len 32"
        on, off = (self.stream(f"{options} {flag}")["ms"] for flag in ("", "--no-prefix-cache"))
        name = "1,000 prompts sharing 2,000 tokens in FP8, speed-up by the prefix cache"
        self.study.figure(name, off / on, f"{on / 1e3:.2f} s against {off / 1e3:.2f} s", least=10)

    def draft(self) -> None:
        """By the host's clock, since the card waits while the host makes the drafts."""
        rows = [
            self.rows(f"{ONE_ROW} {flag}")[0] for flag in ("--draft ngram --draft-tokens 4", "")
        ]
        checking, plain = ((row["ms"] - row["encode_ms"]) / row["engine_steps"] for row in rows)
        note = f"{checking:.2f} ms against {plain:.2f} ms"
        self.study.figure("a step that checks 4 drafts, in steps", checking / plain, note, most=1.1)


def main() -> None:
    parser = make_parser(__doc__, PARTS)
    parser.add_argument("--model", help="in place of the random weights")
    parser.add_argument("--requests", type=int, help="of each pair of lengths (4000 or 1500)")
    parser.add_argument("--warmup", type=int, default=0, help="before each stream of requests")
    parser.set_defaults(command_limit=300)
    study = Study("large_models", parser.parse_args())
    models = LargeModels(study)
    study.run(
        {
            **{name: functools.partial(models.token, name) for name in TOKEN_GOALS},
            "prefill": models.prefill,
            "long": models.long,
            "heads-256": models.wide_heads,
            "draft": models.draft,
            **{f"{i}-{o}": functools.partial(models.load, i, o) for i, o in LOADS},
            "shared": models.shared,
        }
    )
    study.finish()


if __name__ == "__main__":
    main()
