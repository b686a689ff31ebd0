"""Watches a process from outside: its peak host and device memory, and the card's busy time."""

import contextlib
import re
import subprocess
import threading
import time
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from harness import TURN, Run, Study

MEGABYTE = 1 << 20
INTERVAL = 0.02
LONGEST_LAG = 1.2  # the driver averages the card's use over as much as a second


@dataclass
class Usage:
    host_mb: float = 0
    device_mb: float = 0  # with the CUDA context; 0 if the driver could not be asked
    busy_seconds: float = 0  # while a kernel was running


class Card:
    """The first card, through NVML (the package nvidia-ml-py)."""

    def __init__(self) -> None:
        import pynvml

        pynvml.nvmlInit()
        self.nvml: Any = pynvml
        self.handle = pynvml.nvmlDeviceGetHandleByIndex(0)

    def busy_share(self) -> float:
        return float(self.nvml.nvmlDeviceGetUtilizationRates(self.handle).gpu) / 100

    def used(self) -> int:
        return int(self.nvml.nvmlDeviceGetMemoryInfo(self.handle).used)

    def used_by(self, pid: int) -> int:
        """0 where the driver does not know processes by our numbers, as in some containers."""
        with contextlib.suppress(self.nvml.NVMLError):
            processes = self.nvml.nvmlDeviceGetComputeRunningProcesses(self.handle)
            return sum(p.usedGpuMemory or 0 for p in processes if p.pid == pid)
        return 0

    def wait_until_idle(self) -> None:
        deadline = time.perf_counter() + LONGEST_LAG
        while self.busy_share() and time.perf_counter() < deadline:
            time.sleep(INTERVAL)


def open_card(study: Study) -> Card | None:
    try:
        return Card() if study.on_card else None
    except Exception as error:
        study.keep("no_nvml", repr(error))
        return None


def host_peak_mb(pid: int) -> float:
    # Not getrusage, whose peak begins at the size of the parent.
    with contextlib.suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) / 1024
    return 0


def run_watched(study: Study, command: Sequence[object], busy: bool = False) -> tuple[Run, Usage]:
    """With `busy`, watches from an idle card to an idle card, so the driver's lag cancels out."""
    usage, done = Usage(), threading.Event()
    card = open_card(study)

    def sample(pid: int, used_before: int) -> None:
        own = growth = 0
        last = time.perf_counter()
        while not done.wait(INTERVAL):
            usage.host_mb = max(usage.host_mb, host_peak_mb(pid))
            if card:
                now = time.perf_counter()
                usage.busy_seconds += card.busy_share() * (now - last)
                own, growth = max(own, card.used_by(pid)), max(growth, card.used() - used_before)
                usage.device_mb = (own or growth) / MEGABYTE
                last = now

    with TURN:
        if card and busy:
            card.wait_until_idle()
        used_before = card.used() if card else 0

        def watch(process: subprocess.Popen[str]) -> None:
            threading.Thread(target=sample, args=(process.pid, used_before), daemon=True).start()

        try:
            run = study.execute(command, watch)
            if card and busy:
                card.wait_until_idle()
        finally:
            done.set()
    return run, usage
