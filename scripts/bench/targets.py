"""Runs xfrun's own timings and prints each beside its goal on an H100. It needs no PyTorch."""

import itertools
import statistics
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from harness import NINE_CELLS, TURN, Json, Study, integers, make_parser
from usage import run_watched

PARTS = ["big", "decoding", "models", "bf16", "int8", "fp8", "memory", "startup", "cliffs"]
PARTS += ["gemma", "experts"]
BIG = "transformer-big"
NINE_GOALS = dict(zip(NINE_CELLS, [2.7, 3.8, 10.0, 3.4, 5.9, 13.4, 4.8, 8.0, 17.5], strict=True))
BIG_WEIGHTS_MB = 400  # one copy of its 209.7 million matrix elements in 16 bits
DECODING = "4 1 8 64 2048 30000 6 32 32 512 0 0.6 1"
CLIFF = 1.25

# A name for each sweep: the shape and the options.
SWEEPS = {
    "nine": (BIG, "--batch 1,8,32 --seq-len 16,32,64 --beam 4"),
    "large": (BIG, "--batch 512 --seq-len 32 --beam 4 --repeat 5"),
    "gpt2": ("gpt2", "--batch 1 --seq-len 32 --out-len 128 --beam 1 --repeat 5"),
    "llama": ("llama-1b", "--batch 1 --seq-len 32 --out-len 128 --beam 1 --warmup 2 --repeat 3"),
    "gemma": ("gemma-4b", "--batch 1 --seq-len 32 --out-len 128 --beam 1 --warmup 1 --repeat 2"),
    "qwen": (
        "qwen3-30b-a3b",
        "--batch 1 --seq-len 32 --out-len 128 --beam 1 --warmup 1 --repeat 2",
    ),
    "bert": ("bert-base", "--batch 1,256 --seq-len 128"),
    "vit": ("vit-base", "--batch 256"),
}

# With an argument it stays long enough for its context's memory to be read.
EMPTY_PROGRAM = """
#include <unistd.h>
int main(int count, char **) {
  cudaError_t status = cudaFree(0);
  if (count > 1) usleep(200000);
  return status;
}
"""


class Targets:
    def __init__(self, study: Study) -> None:
        self.study = study
        self.done: dict[str, Json] = {}
        self.background = ThreadPoolExecutor()
        parts = set(study.args.parts)
        if parts & {"memory", "startup"}:
            self.empty_program = self.background.submit(self.build_empty_program)
        if "startup" in parts:
            self.weight_file = self.background.submit(study.convert, study.args.model, "model.pb")

    def build_empty_program(self) -> Path:
        source = self.study.scratch / "empty.cu"
        source.write_text(EMPTY_PROGRAM)
        self.study.execute(["nvcc", source, "-o", source.with_suffix("")])
        return source.with_suffix("") if self.study.on_card else Path("/bin/true")

    def options(self, shape: str, options: str, precision: str = "fp16") -> list[str]:
        words = ["--shape", "tiny" if self.study.args.tiny else shape, *options.split()]
        if precision in ("int8", "fp8"):
            words += ["--quantize", precision]
        dtype = precision if precision == "bf16" and self.study.on_card else self.study.half
        return [*words, "--dtype", dtype]

    def sweep(self, name: str, precision: str = "fp16") -> Json:
        key = f"{name} {precision}"
        if key not in self.done:
            self.done[key] = self.study.bench(*self.options(*SWEEPS[name], precision))
            self.study.keep(key, self.done[key])
        return self.done[key]

    def time(self, name: str, row: Json, goal: float, key: str = "ms") -> None:
        self.study.figure(name, row[key], f"{row['ms'] / row['floor_ms']:.2f}x floor", most=goal)

    def big(self) -> None:
        for name in ("nine", "large"):
            for row in self.sweep(name)["rows"]:
                goal = NINE_GOALS.get((row["batch"], row["seq_len"]), 45)
                self.time(f"{BIG} {cell(row)}, ms", row, goal)

    def decoding(self) -> None:
        small = "4 1 2 32 128 256 2 32 32 48 0 0.6 1"
        arguments = (small if self.study.args.tiny else DECODING).split()
        result = self.study.bench("decoding", *arguments, "--dtype", self.study.half)
        self.study.keep("decoding", result)
        self.time(f"decoding {' '.join(arguments)}, ms", result["rows"][0], 3.0, "ms_mean")

    def models(self) -> None:
        self.time("gpt2, 32 + 128 tokens, ms", self.sweep("gpt2")["rows"][0], 17)
        for row, goal in zip(self.sweep("bert")["rows"], (0.6, 12.5), strict=True):
            self.time(f"bert-base {cell(row)}, ms", row, goal)
        (row,) = self.sweep("vit")["rows"]
        rate, note = 1000 * row["batch"] / row["ms"], f"{row['ms'] / row['floor_ms']:.2f}x floor"
        self.study.figure("vit-base, batch 256, images/s without decoding", rate, note, least=10000)
        self.time("llama-1b, us a step", self.sweep("llama")["rows"][0], 1050, "us_per_step")

    def gemma(self) -> None:
        row = self.sweep("gemma", "bf16")["rows"][0]
        note = f"{row['us_per_step']:.0f} us a step"
        self.study.figure("gemma-4b, over its floor", row["ms"] / row["floor_ms"], note, most=1.3)

    def experts(self) -> None:
        row = self.sweep("qwen", "bf16")["rows"][0]
        self.time("qwen3-30b-a3b, us a step", row, 3500, "us_per_step")

    def slowest_cell(self, precision: str) -> None:
        pairs = zip(self.sweep("nine", precision)["rows"], self.sweep("nine")["rows"], strict=True)
        ratios = {cell(row): row["ms"] / half["ms"] for row, half in pairs}
        worst = max(ratios, key=ratios.__getitem__)
        note = f"at {worst}; best {min(ratios.values()):.2f}"
        name = f"{precision} time over fp16, worst of the nine cells"
        self.study.figure(name, ratios[worst], note, most=1.05)

    def gain(self, name: str, precision: str, goal: float) -> None:
        row, half = self.sweep(name, precision)["rows"][-1], self.sweep(name)["rows"][-1]
        label = f"{precision} speed-up, {SWEEPS[name][0]} {cell(row)}"
        self.study.figure(label, half["ms"] / row["ms"], f"{row['ms']:.2f} ms", least=goal)

    def eight_bits(self, precision: str) -> None:
        self.slowest_cell(precision)
        if precision == "fp8":
            self.gain("large", precision, 1.25)
            self.gain("bert", precision, 1.25)
        self.gain("llama", precision, 1.5)
        shares = {
            SWEEPS[name][0]: self.sweep(name, precision)["weights_mb"]
            / self.sweep(name)["weights_mb"]
            for name in ("nine", "llama")
        }
        note = ", ".join(f"{shape} {share:.3f}" for shape, share in shares.items())
        self.study.figure(f"{precision} weights over fp16", max(shares.values()), note, most=0.55)

    def memory(self) -> None:
        name = "nine cells, MB beyond the weights"
        counted = max(row["memory_mb"] for row in self.sweep("nine")["rows"])
        weights = self.sweep("nine")["weights_mb"] if self.study.args.tiny else BIG_WEIGHTS_MB
        self.study.figure(f"{name}, by xfrun's count", counted - weights, most=1024)
        _, context = run_watched(self.study, [self.empty_program.result(), "stay"])
        command = self.study.command("bench", *self.options(*SWEEPS["nine"]), "--repeat", 3)
        _, usage = run_watched(self.study, command)
        if usage.device_mb:
            beyond = usage.device_mb - context.device_mb - weights
            note = f"the CUDA context's {context.device_mb:.0f} MB left out"
            self.study.figure(f"{name}, by the driver's", beyond, note, most=1024)

    def startup(self) -> None:
        sentence = ["--from", "en", "--to", "de", "The house is wonderful."]
        commands: list[list[object]] = [
            [self.empty_program.result()],
            self.study.command("translate", "-m", self.weight_file.result(), *sentence),
        ]
        with TURN:
            runs = [[self.study.execute(command) for command in commands] for _ in range(3)]
        empty, own = (statistics.median(pair[i].wall_seconds for pair in runs) for i in (0, 1))
        self.study.keep("output", runs[-1][1].stdout)
        name = "one sentence from process start to exit, s beyond an empty CUDA program"
        self.study.figure(name, own - empty, f"{own:.2f} s against {empty:.2f} s", most=0.5)

    def jumps(
        self, batches: list[int], beams: list[int], repeat: int
    ) -> dict[tuple[int, int], float]:
        """By batch and beam, the time over that of the batch one smaller."""
        lists = f"--batch {','.join(map(str, batches))} --beam {','.join(map(str, beams))}"
        options = self.options(BIG, f"{lists} --seq-len 32 --warmup 2 --repeat {repeat}")
        times = {(r["batch"], r["beam"]): r["ms"] for r in self.study.bench(*options)["rows"]}
        self.study.keep(lists, [round(ms, 3) for ms in times.values()])
        return {
            (batch, beam): ms / times[batch - 1, beam]
            for (batch, beam), ms in times.items()
            if (batch - 1, beam) in times
        }

    def cliffs(self) -> None:
        beams = self.study.args.cliff_beams
        jumps = self.jumps(list(range(1, 65)), beams, repeat=1)
        # One run a cell is quick but noisy, so each jump that looks high is timed again.
        suspects = sorted((beam, batch) for (batch, beam), jump in jumps.items() if jump > CLIFF)
        for beam, group in itertools.groupby(suspects, key=lambda suspect: suspect[0]):
            batches = sorted({batch - before for _, batch in group for before in (0, 1)})
            jumps |= self.jumps(batches, [beam], repeat=5)
        worst = sorted(jumps, key=jumps.__getitem__, reverse=True)[:4]
        note = ", ".join(f"{jumps[b, beam]:.2f} at batch {b} beam {beam}" for b, beam in worst)
        name = f"largest jump from one batch size to the next, beams {','.join(map(str, beams))}"
        self.study.figure(name, jumps[worst[0]], note, most=CLIFF)


def cell(row: Json) -> str:
    return f"{row['batch']} x {row['seq_len']}"


def main() -> None:
    parser = make_parser(__doc__, PARTS)
    parser.add_argument("--model", default="google-t5/t5-small", help="for the start-up time")
    parser.add_argument("--cliff-beams", type=integers, default=list(range(1, 9)))
    parser.add_argument("--tiny", action="store_true", help="tiny models, to try the script")
    study = Study("targets", parser.parse_args())
    targets = Targets(study)
    study.run(
        {
            "big": targets.big,
            "decoding": targets.decoding,
            "models": targets.models,
            "gemma": targets.gemma,
            "experts": targets.experts,
            "bf16": lambda: targets.slowest_cell("bf16"),
            "int8": lambda: targets.eight_bits("int8"),
            "fp8": lambda: targets.eight_bits("fp8"),
            "memory": targets.memory,
            "startup": targets.startup,
            "cliffs": targets.cliffs,
        }
    )
    targets.background.shutdown()
    study.finish()


if __name__ == "__main__":
    main()
