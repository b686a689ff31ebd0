"""Times xfrun and its peers on one device, with the same shapes, precision, beam and token counts.

Writes speedup.json, speedup.md and speedup.svg. A peer that will not run is recorded with the
reason. The peers are transformers (eager), transformers with a static cache and torch.compile
(compiled) and CTranslate2, for Transformer-Big and the shapes of OPUS-MT and NLLB. `families` adds
t5-base and bart-base against transformers eager.
"""

import importlib.util
import json
import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

from harness import NINE_CELLS, Json, Study, make_parser
from report import speedup_chart, speedup_tables

PARTS = ["xfrun", "eager", "families", "ctranslate2", "compiled"]
BIG = "transformer-big"
FAMILIES = ["t5-base", "bart-base"]
CELLS = {
    BIG: [*NINE_CELLS, (512, 32)],
    "opus-mt": [(1, 32), (32, 32), (1024, 32)],
    "nllb-600m": [(1, 32), (32, 32), (512, 32)],
}
FAMILY_CELLS = [(1, 32), (8, 32), (32, 32)]
COMPILED_CELLS = [(1, 32), (32, 32)]


def cublas_12_path(scratch: Path) -> list[str]:
    """CTranslate2's wheel opens libcublas.so.12, and version 13 has the few functions it calls."""
    folders = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")) / "lib64"]
    if wheels := importlib.util.find_spec("nvidia"):
        for root in wheels.submodule_search_locations or []:
            folders[:0] = Path(root).glob("*/lib")
    for name in ("libcublas.so.12", "libcublas.so.13"):
        for folder in folders:
            if (folder / name).exists():
                links = Path(tempfile.mkdtemp(dir=scratch))
                (links / "libcublas.so.12").symlink_to(folder / name)
                return [str(links), str(folder)]
    return []


class Worker:
    """A peer's process. All start at once, and take turns at the device."""

    def __init__(self, study: Study, mode: str, shape: str, cells: list[tuple[int, int]]) -> None:
        self.shape = shape
        self.output = study.scratch / f"{mode}-{shape}-{cells[0][0]}.json"
        self.log = self.output.with_suffix(".log")
        environment = {"TORCHINDUCTOR_COMPILE_THREADS": "4", "OMP_NUM_THREADS": "4"}
        environment = (environment if study.on_card else {}) | dict(os.environ)
        script = "peer_transformers.py"
        if mode == "ctranslate2":
            script = "peer_ctranslate2.py"
            path = [*cublas_12_path(study.scratch), environment.get("LD_LIBRARY_PATH", "")]
            environment["LD_LIBRARY_PATH"] = ":".join(filter(None, path))
        command = [sys.executable, str(Path(__file__).with_name(script)), mode, str(self.output)]
        command += [f"{batch}x{length}" for batch, length in cells]
        command += ["--shape", shape, "--device", study.args.device, *["--tiny"] * study.args.tiny]
        with self.log.open("w") as log:
            self.process = subprocess.Popen(command, env=environment, stdout=log, stderr=log)

    def result(self) -> Json | None:
        return json.loads(self.output.read_text()) if self.output.exists() else None

    def check(self) -> None:
        if status := self.process.wait():
            log = self.log.read_text(errors="replace")
            raise RuntimeError(f"status {status}: {log.strip()[-500:]}")


def start_workers(study: Study) -> dict[str, list[Worker]]:
    plans = {
        "compiled": [("compiled", BIG, [cell]) for cell in COMPILED_CELLS],
        "ctranslate2": [("ctranslate2", shape, cells) for shape, cells in CELLS.items()],
        "eager": [("eager", shape, cells) for shape, cells in CELLS.items()],
        "families": [("eager", shape, FAMILY_CELLS) for shape in FAMILIES],
    }
    return {
        part: [Worker(study, *plan) for plan in plans[part]]
        for part in plans
        if part in study.args.parts
    }


def gather(workers: list[Worker]) -> Json:
    """Each shape's rows so far."""
    shapes: Json = {}
    for worker in workers:
        if result := worker.result():
            result["rows"][:0] = shapes.get(worker.shape, {}).get("rows", [])
            shapes[worker.shape] = result
    return shapes


def time_xfrun(study: Study) -> None:
    def sweep(shape: str, batches: str, lengths: str) -> Json:
        shape = "tiny" if study.args.tiny else shape
        sizes = ["--batch", batches, "--seq-len", lengths, "--beam", 4]
        return study.bench("--shape", shape, "--dtype", study.half, *sizes)

    big = sweep(BIG, "1,8,32", "16,32,64")
    study.keep(BIG, big)
    for shape in FAMILIES if "families" in study.args.parts else []:
        study.keep(shape, sweep(shape, "1,8,32", "32"))
    big["rows"] += sweep(BIG, "512", "32")["rows"]
    for shape, cells in CELLS.items():
        if shape != BIG:
            study.keep(shape, sweep(shape, ",".join(str(batch) for batch, _ in cells), "32"))


def main() -> None:
    parser = make_parser(__doc__, PARTS)
    parser.add_argument("--tiny", action="store_true", help="tiny models, to try the script")
    study = Study("speedup", parser.parse_args())
    workers = start_workers(study)

    def collect(part: str) -> None:
        try:
            for worker in workers[part]:
                worker.process.wait()
            for worker in workers[part]:
                worker.check()
        finally:
            study.current["data"] = gather(workers[part])

    try:
        study.run(
            {"xfrun": partial(time_xfrun, study)} | {p: partial(collect, p) for p in PARTS[1:]}
        )
    finally:
        for part, group in workers.items():
            for worker in group:
                worker.process.kill()
            study.parts[part]["data"] = gather(group)
        study.save()
    tables = speedup_tables(study.parts)
    study.path.with_suffix(".md").write_text(tables)
    study.path.with_suffix(".svg").write_text(speedup_chart(study.parts))
    study.finish(tables)


if __name__ == "__main__":
    main()
