"""What the benchmarks share: interleaved timing, peak memory and Markdown tables."""

import ctypes
import re
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from pathlib import Path

Job = Callable[[], object]


def measure_seconds(*jobs: Job, budget: float = 1.0) -> list[float]:
    """Returns the least wall time of each job. They are interleaved, to meet the same load."""
    best, start, rounds = [float("inf")] * len(jobs), time.perf_counter(), 0
    # The first round warms up, unless the jobs are too slow for that to matter.
    while (spent := time.perf_counter() - start) < budget or (rounds < 2 and spent < 5 * budget):
        for index, job in enumerate(jobs):
            before = time.perf_counter()
            job()
            best[index] = min(best[index], time.perf_counter() - before)
        rounds += 1
    return best


def measure_peak_megabytes(job: Job) -> float:
    """Returns how far the job raises this process's resident memory. Needs Linux."""

    def read_status(field: str) -> float:
        return (
            int(re.findall(rf"{field}:\s+(\d+)", Path("/proc/self/status").read_text())[0]) / 1024
        )

    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")
    before = read_status("VmRSS")
    job()
    return read_status("VmHWM") - before


def create_command_job(*arguments: object) -> Job:
    """Returns a job that runs ``torchvis`` in a new process."""
    line = [sys.executable, "-m", "torchvis", *map(str, arguments)]
    return lambda: subprocess.run(line, check=True, capture_output=True)


def print_table(header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    """Prints Markdown, a row as soon as it is ready."""

    def format_cell(value: object) -> str:
        if not isinstance(value, float):
            return str(value)
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"

    header = list(header)
    print("\n| " + " | ".join(header) + " |\n" + "|---" * len(header) + "|")
    for row in rows:
        print("| " + " | ".join(map(format_cell, row)) + " |", flush=True)


HEADER = ("What", "Input", "ms", "Peak MB", "Peer", "Peer's ms", "Times faster")


def time_against_peer(
    what: str, size: str, job: Job, peer: str = "", peer_job: Job | None = None
) -> list[object]:
    """Returns one row under HEADER."""
    # A command's memory is that of another process.
    memory = "" if what.startswith("torchvis ") else round(measure_peak_megabytes(job))
    ours, *theirs = measure_seconds(
        job, *([peer_job] if peer_job else []), budget=0.6 if peer_job else 0.2
    )
    against = [peer, 1e3 * theirs[0], theirs[0] / ours] if theirs else ["", "", ""]
    return [what, size, 1e3 * ours, memory, *against]
