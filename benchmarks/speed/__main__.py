"""Runs every speed benchmark, or the parts named, and prints their tables as Markdown."""

import argparse
import multiprocessing
import os
import sys
import time

from benchmarks.speed.bench import Bench

PARTS = (
    *("rules", "strategies", "rounds", "runs", "simulator", "specshield", "startup"),
    *("defenses", "attacks", "gossip", "files", "scale"),
)
_THREAD_SETTINGS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parser.add_argument("--threads", type=int, default=len(os.sched_getaffinity(0)))
    parser.add_argument(
        "--data", action="append", default=[], metavar="NAME=PATH", help="instead of a download"
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"{min(unknown)} is none of {', '.join(PARTS)}")
    os.environ.update(dict.fromkeys(_THREAD_SETTINGS, str(arguments.threads)))
    bench = Bench(arguments.threads, dict(pair.split("=", 1) for pair in arguments.data))

    failed = []
    for part in arguments.parts or PARTS:
        print(f"## {part}\n", flush=True)
        began = time.perf_counter()
        # In a process of its own, so that no part inherits another's imports or heap.
        process = multiprocessing.get_context("spawn").Process(target=bench.run, args=(part,))
        process.start()
        process.join()
        failed += [part] * bool(process.exitcode)
        print(f"{part} took {time.perf_counter() - began:.0f} s", file=sys.stderr)
    if failed:
        sys.exit(f"failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
