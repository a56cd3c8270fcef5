"""Flags that several commands share."""

import os
import sys
from argparse import SUPPRESS, ArgumentParser, ArgumentTypeError, Namespace
from contextlib import AbstractContextManager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..errors import CaffeError
from ..glog import log
from ..proto.definitions import SolverDefinition, comma_separated, read_solver
from ..proto.forks import choosing
from .allocator import keep_freed_memory

if TYPE_CHECKING:
    from ..engine.engine import Engine


BACKEND: dict[str, Any] = {
    "type": str.upper,
    "choices": ["LMDB", "LEVELDB"],
    "metavar": "lmdb|leveldb",
}


def caffe_flag(parser: Any, name: str, help: str, **options: Any) -> None:
    """One of Caffe's flags, which take one dash or two."""
    parser.add_argument(f"-{name}", f"--{name}", help=help, **options)


def positive(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"{text} is not a positive whole number")
    return int(text)


def level(text: str) -> int:
    if abs(int(text)) >= 2**31:
        raise ValueError
    return int(text)


def add_switch(parser: ArgumentParser, name: str, help: str) -> None:
    """One of Caffe's boolean flags: `-x`, `-nox`, `-x=true` or `-x=false`."""
    caffe_flag(parser, name, help, action="store_true")
    for spelling in f"no{name}", f"{name}=false", f"{name}=False", f"{name}=0":
        caffe_flag(parser, spelling, SUPPRESS, action="store_false", dest=name, default=False)
    for spelling in f"{name}=true", f"{name}=True", f"{name}=1":
        caffe_flag(parser, spelling, SUPPRESS, action="store_true", dest=name)


def add_backend_flag(parser: ArgumentParser) -> None:
    caffe_flag(parser, "backend", "default: lmdb", default="LMDB", **BACKEND)


def add_layers_flag(parser: ArgumentParser) -> None:
    help = "a Python file or module that registers layers of your own; may be repeated"
    parser.add_argument("--layers", action="append", default=[], metavar="FILE", help=help)
    help = "the fork of Caffe whose layers are meant, where forks differ; may be repeated"
    parser.add_argument("--fork", action="append", metavar="NAME", help=help)


def chosen_forks(args: Namespace) -> AbstractContextManager[None]:
    weights = getattr(args, "weights", None) or []
    return choosing(getattr(args, "fork", None), [weights] if isinstance(weights, str) else weights)


def import_layers(sources: list[str]) -> None:
    for source in sources:
        path = Path(source).resolve()
        if source.endswith(".py"):
            sys.path.insert(0, str(path.parent))
        name = path.stem if source.endswith(".py") else source
        if not name.partition(".")[0] or not find_spec(name.partition(".")[0]):
            raise CaffeError(f"--layers {source}: there is no such file or module")
        import_module(name)


def add_state_flags(parser: ArgumentParser) -> None:
    add_layers_flag(parser)
    caffe_flag(parser, "level", "the net's level (default 0)", type=level, default=0)
    caffe_flag(parser, "stage", "the net's stages", type=comma_separated, default=[], metavar="A,B")


def add_engine_flags(parser: ArgumentParser) -> None:
    caffe_flag(parser, "gpu", "the GPU to run on; train takes several: 0,1 or all", metavar="ID")
    parser.add_argument(
        "--precision",
        choices=["fp32", "tf32", "fp16", "bf16"],
        help="default: tf32 for training on a GPU, otherwise fp32",
    )
    parser.add_argument(
        "--plain", action="store_true", help="run the layers one by one, without fusion or graphs"
    )
    help = "on a GPU, use only kernels that give the same numbers in every run"
    parser.add_argument("--deterministic", action="store_true", help=help)


def add_log_flags(parser: ArgumentParser) -> None:
    caffe_flag(parser, "log_dir", "also write the log to a new file here", type=Path, metavar="DIR")
    for name in "logtostderr", "alsologtostderr":  # which the log always does
        caffe_flag(parser, name, SUPPRESS, nargs="?")


def add_settings_flag(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--set",
        action="append",
        default=[],
        metavar="KEY=VALUE",
        help="replace a field of the solver file; may be repeated",
    )


def solver_from(args: Namespace) -> SolverDefinition:
    solver = read_solver(args.solver, args.set)
    state = solver.param.train_state
    if state.level and not args.level:
        where = solver.origin.at("train_state").at("level")
        log.warning(where.describe("as in Caffe, -level (0 unless given) replaces this level"))
    state.level = args.level
    state.stage.extend(args.stage)
    return solver


def engine_from(
    args: Namespace, training: bool, solver: SolverDefinition | None = None
) -> "Engine":
    import torch

    from ..engine.devices import choose_device
    from ..engine.engine import Engine

    device = choose_device(args.gpu, solver)
    engine = Engine(
        device,
        args.precision,
        training=training,
        tuned=not args.plain,
        deterministic=args.deterministic,
    )
    if engine.deterministic:
        os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
        torch.use_deterministic_algorithms(True)
    if engine.tuned and not engine.on_gpu:
        keep_freed_memory()
    engine.announce()
    return engine
