"""The `caffe-compat` command. Each subcommand's module has `add_arguments` and `run`.

They import torch only inside `run`, so that help and the file commands start at once.
"""

import argparse
import io
import os
import re
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from importlib import import_module

from ..errors import CaffeError, is_out_of_memory
from ..glog import log_also_to, log_to_stderr, new_log_file
from .flags import add_log_flags, chosen_forks, import_layers

COMMANDS = (
    "train",
    "test",
    "time",
    "device_query",
    "data",
    "init",
    "new",
    "reproduce",
    "leap-out",
    "convert",
    "check",
    "summary",
    "draw",
    "plot",
    "classify",
    "evaluate",
    "detect",
    "convert_imageset",
    "convert_annoset",
    "compute_image_mean",
    "extract_features",
    "convert_mnist_data",
    "convert_mnist_siamese_data",
    "convert_cifar_data",
    "upgrade_net_proto_text",
    "upgrade_net_proto_binary",
    "upgrade_solver_proto_text",
    "link",
    "python",
)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        try:
            return _run(_command_first(sys.argv[1:] if argv is None else argv))
        finally:
            sys.stdout.flush()
    except BrokenPipeError:  # as after `| head`. Python would complain again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141


def _run(words: list[str]) -> int:
    parser = _parser(words[:1] if words and words[0] in COMMANDS else COMMANDS)
    args = parser.parse_args(words, argparse.Namespace(argv=words))
    if args.version:
        from importlib.metadata import version  # slow to import

        print(f"caffe-compat {version('caffe-compat')}, with torch {version('torch')}")
        return 0
    if not args.command:
        parser.print_help()
        return 0
    if isinstance(sys.stdout, io.TextIOWrapper) and args.command != "python":
        sys.stdout.reconfigure(errors="backslashreplace")  # for names that the locale cannot spell
    log_to_stderr()
    try:
        with (
            log_also_to(new_log_file(args.log_dir)) if args.log_dir else nullcontext(),
            _unwinding_on_sigterm(args.command),
            chosen_forks(args),
        ):
            import_layers(getattr(args, "layers", []))
            args.run(args)
    except KeyboardInterrupt:
        return 130
    except (CaffeError, OSError) as error:
        if isinstance(error, BrokenPipeError) or args.command == "python":
            raise  # a script's own line matters
        return _fail(error if isinstance(error, CaffeError) else CaffeError(error))
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        return _fail(CaffeError(_out_of_memory(str(error))))
    return 0


@contextmanager
def _unwinding_on_sigterm(command: str) -> Iterator[None]:
    """So that half-written output is removed. Training and scripts see to their own signals."""
    if command in ("train", "python") or threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)


def _out_of_memory(error: str) -> str:
    """PyTorch and NumPy say how much they asked for, and on a GPU how much was left."""
    wanted = re.search(r"to allocate ([\d.]+ \w+)", error)
    free = re.search(r"([\d.]+ \w+) (is )?free", error)
    sizes = (f" for another {wanted[1]}" if wanted else "") + (
        f", with {free[1]} free" if free else ""
    )
    return f"out of memory{sizes}. Halve batch_size and, to train alike, double iter_size"


def _fail(error: CaffeError) -> int:
    print(f"error: {error.shown()}", file=sys.stderr)
    return 1


def _parser(names: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "caffe-compat", description="Caffe on PyTorch: run Caffe's files unchanged."
    )
    parser.add_argument("--version", "-version", action="store_true", help="print the version")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    for name in names:
        module = import_module(f".{name.replace('-', '_')}", __package__)
        summary = module.__doc__
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        module.add_arguments(command)
        add_log_flags(command)
        command.set_defaults(run=module.run)
    return parser


def _command_first(argv: Sequence[str]) -> list[str]:
    """Caffe takes its flags before the command too, as in `caffe -gpu 0 train`."""
    words = list(argv)
    for i, word in enumerate(words):
        is_value = i > 0 and words[i - 1].startswith("-") and "=" not in words[i - 1]
        if word in COMMANDS and not is_value:
            return [words.pop(i), *words]
    return words
