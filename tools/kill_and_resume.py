"""Kill a run at random moments, and check that each resumes to the unbroken run's end exactly.

    python tools/kill_and_resume.py [--kills 50] SOLVER [FLAGS OF TRAIN]

The solver needs a random_seed and a `snapshot` interval. Snapshots go to a temporary folder.
"""

import argparse
import multiprocessing
import os
import random
import sys
import tempfile
import time
from pathlib import Path

# What training imports, so that each forked run starts at once.
import torch.fx.experimental.symbolic_shapes  # noqa: F401

import caffe_compat.solver.solver  # noqa: F401
from caffe_compat.cli import main as caffe_compat_main


def train(words: list[str], log: Path, kill_after: float | None = None) -> int | None:
    """The exit status of a run, which is killed after that many seconds."""

    def run() -> None:
        with log.open("a") as file:
            os.dup2(file.fileno(), 2)
        sys.exit(caffe_compat_main(["train", *words, "-snapshot", "latest"]))

    process = multiprocessing.get_context("fork").Process(target=run)
    process.start()
    process.join(kill_after)
    process.kill()
    process.join()
    return process.exitcode


def take_files(folder: Path) -> dict[str, bytes]:
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    for name in files:
        (folder / name).unlink()
    return files


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=50)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("solver")
    parser.add_argument("flags", nargs=argparse.REMAINDER)
    args = parser.parse_args()
    moments = random.Random(args.seed)
    with tempfile.TemporaryDirectory() as name:
        folder, log = Path(name, "snapshots"), Path(name, "log")
        words = ["-solver", args.solver, *args.flags, "--set", f"snapshot_prefix={folder}/run"]
        began = time.monotonic()
        if train(words, log):
            sys.exit(log.read_text())
        seconds, unbroken = time.monotonic() - began, take_files(folder)
        kills = while_writing = resumed = 0
        while kills < args.kills:
            log.unlink()
            if train(words, log, moments.uniform(0, seconds)):
                kills += 1
                while_writing += any(folder.glob(".*.partial"))
                resumed += any(folder.glob("*.solverstate*"))
            failed = train(words, log) or "Passing over" in log.read_text()
            if failed or any(folder.glob(".*")) or take_files(folder) != unbroken:
                sys.exit(f"{log.read_text()}\nAfter kill {kills}, the run did not end as before.")
    print(
        f"{kills} kills, {resumed} after the first snapshot and {while_writing} while writing one: "
        f"every run ended with the same {len(unbroken)} files, byte for byte."
    )


if __name__ == "__main__":
    main()
