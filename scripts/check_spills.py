"""Fails if a CUDA kernel spills registers, uses stack memory or has its warpgroup products
serialised by the compiler, for any target that was built.

Usage: check_spills.py BUILD_FOLDER. It reads ptxas's reports, which make keeps beside the objects.
Kernels that are allowed to are matched by the patterns in kernels/cuda/may_spill.txt."""

import re
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
REPORT = re.compile(
    r"Compiling entry function '(\S+)' for '(\w+)'\n.*Function properties for \1\n"
    r"\s*(\d+) bytes stack frame, (\d+) bytes spill stores"
)
SERIALISED = re.compile(r"wgmma.mma_async instructions are serialized.*")


def main(build: Path) -> int:
    sources = sorted(path.relative_to(ROOT) for path in (ROOT / "kernels").rglob("*.cu"))
    text = "".join((build / f"{source}.log").read_text() for source in sources)
    kernels = REPORT.findall(text)
    if not kernels or len(kernels) != text.count("Compiling entry function"):
        sys.exit(f"cannot read ptxas's reports under {build}")
    lines = (ROOT / "kernels/cuda/may_spill.txt").read_text().splitlines()
    allowed = [line for line in lines if line and not line.startswith("#")]
    mangled = "\n".join(kernel[0] for kernel in kernels)
    names = subprocess.check_output(["c++filt"], input=mangled, text=True).splitlines()
    faults = 0
    for name, (_, target, stack, spilled) in zip(names, kernels):
        title = f"{target}: {name}"
        if (int(stack) or int(spilled)) and not any(re.search(p, title) for p in allowed):
            print(f"{title}: {stack} bytes of stack, {spilled} bytes spilled")
            faults += 1
    for warning in SERIALISED.findall(text):
        print(warning)
        faults += 1
    targets = ", ".join(sorted({kernel[1] for kernel in kernels}))
    print(f"{len(kernels)} kernels for {targets}: {faults} faults")
    return 1 if faults else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])))
