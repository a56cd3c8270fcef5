"""Run one probe with empty caches, and print its figures."""

import argparse
import json
import os
import sys
import tempfile
from pathlib import Path

from caffe_compat.engine.engine import DTYPES

from .epilogues import epilogues
from .start import fast_run, first_step
from .step_profile import step_profile
from .subject import Subject
from .variations import cudnn_plans, matrix_products, tile_sizes

PROBES = {
    "profile": step_profile,
    "first-step": first_step,
    "whole-run": fast_run,
    "tiles": tile_sizes,
    "matrix-products": matrix_products,
    "cudnn-plans": cudnn_plans,
    "epilogues": epilogues,
}


def write_port(name: str, trial: bool) -> str:
    """A net of tools/bench at its larger batch, in the working directory. Returns its solver."""
    sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "timed"))
    from ports import PORTS
    from project import write_nets, write_solver

    write_nets(name, 2 if trial else PORTS[name].gpu_batches[1], "resident", 4)
    write_solver(name, max_iter=10**6)
    return "solver.prototxt"


if __name__ == "__main__":
    parser = argparse.ArgumentParser("python -m tools.probes", description=__doc__)
    add = parser.add_argument
    add("probe", choices=PROBES)
    add("subject", help="a net of tools/bench, or a solver's .prototxt")
    add("precision", choices=DTYPES)
    add("--project", default=".", metavar="DIR", help="in which the solver and its data are")
    add("--json", type=lambda name: Path(name).resolve(), metavar="FILE", help="for the figures")
    add("--trial", action="store_true", help="a few steps on the CPU, with a net at batch 2")
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ.update(dict.fromkeys(("TRITON_CACHE_DIR", "CUDA_CACHE_PATH"), scratch))
        is_solver = args.subject.endswith(".prototxt")
        os.chdir(args.project if is_solver else scratch)
        path = args.subject if is_solver else write_port(args.subject, args.trial)
        subject = Subject(path, "cpu" if args.trial else "cuda:0", args.precision)
        figures = {name: round(x, 5) for name, x in PROBES[args.probe](subject).items()}
    print(*(f"{value:10.4f}  {name}" for name, value in figures.items()), sep="\n")
    if args.json:
        args.json.write_text(json.dumps(figures))
