"""Samples what a server holds during a long run, and decides whether it leaks."""

from __future__ import annotations

import os
import time
from contextlib import suppress
from pathlib import Path
from statistics import median

from server import Server

Sample = dict[str, float]

PARTS = 5
DISCONNECTED_SESSION_TIMEOUT_S = 10
# Long enough for dropped sessions to expire, and then for the allocator to return freed memory.
SETTLE_S = DISCONNECTED_SESSION_TIMEOUT_S + 35
# How far a median may rise: by a share, and then by an amount. Scratch varies most, since it
# depends on which queries happen to run.
TOLERANCES = {"memory MB": (0.1, 64), "descriptors": (0.2, 16), "scratch MB": (0.5, 64)}


def sample(server: Server) -> Sample:
    status = server.status()
    descriptors = list(Path(f"/proc/{server.process.pid}/fd").iterdir())
    scratch = _scratch_file_sizes(server.data_dir.resolve() / "scratch", descriptors)
    return {
        "memory MB": status["VmRSS"] / 2**20,
        "descriptors": len(descriptors),
        "threads": status["Threads"],
        "scratch MB": sum(scratch) / 2**20,
        "scratch files": len(scratch),
    }


def sample_when_idle(server: Server) -> Sample:
    time.sleep(SETTLE_S)
    return sample(server)


def report(samples: list[Sample], idle: Sample) -> dict[str, bool]:
    """Prints the figures, and returns each check with whether it passed."""
    count = len(samples)
    parts = [samples[count * at // PARTS : count * (at + 1) // PARTS] for at in range(PARTS)]
    medians = [{name: median(each[name] for each in part) for name in idle} for part in parts]

    print(f"\n{'median / most':<14}" + "".join(f"{name:>18}" for name in idle))
    for number, (part, middle) in enumerate(zip(parts, medians, strict=True), 1):
        cells = (f"{middle[name]:.0f} / {max(each[name] for each in part):.0f}" for name in idle)
        print(f"{f'fifth {number}':<14}" + "".join(f"{cell:>18}" for cell in cells))
    print(f"{'idle again':<14}" + "".join(f"{value:>18.0f}" for value in idle.values()))

    checks = {"scratch is empty at the end": idle["scratch files"] == 0}
    for name, (share, amount) in TOLERANCES.items():
        # The first fifth is no baseline, since caches and queues are still filling.
        second, last = medians[1][name], medians[-1][name]
        check = (
            f"{name}: the last fifth's median, {last:.0f}, is at most the second's, "
            f"{second:.0f}, plus {share:.0%} plus {amount}"
        )
        checks[check] = last <= second * (1 + share) + amount
    return checks


def _scratch_file_sizes(folder: Path, descriptors: list[Path]) -> list[int]:
    """A file that is unlinked but open still takes space, and only its descriptor shows it."""
    files = [Path(parent, name) for parent, _, names in os.walk(folder) for name in names]
    for descriptor in descriptors:
        with suppress(FileNotFoundError):
            if folder in descriptor.readlink().parents:
                files.append(descriptor)
    size_by_inode = {}
    for file in files:
        with suppress(FileNotFoundError):
            status = file.stat()
            # A descriptor's number may have gone to a table's file since it was read.
            if not file.is_symlink() or folder in file.readlink().parents:
                size_by_inode[status.st_ino] = status.st_size
    return list(size_by_inode.values())
