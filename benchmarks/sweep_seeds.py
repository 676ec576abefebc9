"""Run the sweep alone on the CPU with several seeds, and print each wrong answer with its script.

Run it with the Python of the torch to try, which needs only torch and packaging: `PYTHON sweep_seeds.py 1 10`.
"""

from __future__ import annotations

import argparse
import sys
import time
from importlib import import_module
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parents[1] / "harness"))  # the workload runs on Pythons that the host does not
cases, drawing, running = (import_module(f"workload.sweep.{name}") for name in ("cases", "drawing", "running"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("first", type=int, help="the first seed")
    parser.add_argument("last", type=int, help="the last seed")
    parser.add_argument("--gpu-sizes", action="store_true", help="draw the cases that a GPU gets")
    given = parser.parse_args()
    backend = import_module("workload.backends").load_backend("cpu")
    plan = drawing.PLANS["standard", given.gpu_sizes]
    for seed in range(given.first, given.last + 1):
        start = time.process_time()
        drawn = (
            case
            for precision in ("fp32", *backend.precisions())
            for family in drawing.FAMILIES
            for case in drawing.draw_cases(family, precision, plan, str(seed), has_streams=False)
        )
        outcome = running.sweep(drawn, backend)
        figures = f"closest {outcome.closest:.2f} of its bound; {time.process_time() - start:.1f} CPU seconds"
        print(f"torch {torch.__version__}, seed {seed}: {len(outcome.wrong)} wrong; {outcome.summary()}; {figures}")
        for broken in running.broken_operations(outcome, backend):
            print(f"{broken.case.describe()} in {broken.case.precision}: {broken.how}")
        for wrong in {one.case.operation.name: one for one in outcome.wrong}.values():
            small = running.shrink(wrong, backend)
            print(f"{small.case.describe()} in {small.case.precision}: {small.how}")
            print(cases.program_of(small.case, backend).script(small.assertion), flush=True)


if __name__ == "__main__":
    main()
