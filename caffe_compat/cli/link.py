"""lay out build/ and python/ in a folder, as a built checkout of Caffe has them"""

import os
import shlex
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path

from ..files import make_folder, write_atomically

_PROGRAMS = """
    tools/caffe
    tools/compute_image_mean
    tools/convert_annoset
    tools/convert_imageset
    tools/extract_features
    tools/upgrade_net_proto_binary
    tools/upgrade_net_proto_text
    tools/upgrade_solver_proto_text
    examples/cifar10/convert_cifar_data
    examples/mnist/convert_mnist_data
    examples/siamese/convert_mnist_siamese_data
""".split()  # noqa: SIM905

_PACKAGE = "from caffe_compat.alias import answer_to_caffe\n\nanswer_to_caffe()\n"


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("folder", type=Path, metavar="DIR", help="the root of a project")


def run(args: Namespace) -> None:
    for name, text in _files():
        path = args.folder / name
        if os.path.lexists(path):
            print(f"kept  {path}")
            continue
        make_folder(path.parent)
        write_atomically(path, [os.fsencode(text)])
        if text.startswith("#!"):
            mode = path.stat().st_mode
            path.chmod(mode | (mode & 0o444) >> 2)  # whoever may read it may run it
        print(f"wrote {path}")


def _files() -> Iterator[tuple[str, str]]:
    for program in _PROGRAMS:
        name = program.rpartition("/")[2]
        # With -P, no file in the working directory is taken for a library.
        words = [sys.executable, "-P", "-m", "caffe_compat", *([] if name == "caffe" else [name])]
        for suffix in "", ".bin":  # Caffe's Makefile gives each program both names
            yield f"build/{program}{suffix}", f'#!/bin/sh\nexec {shlex.join(words)} "$@"\n'
    yield "python/caffe/__init__.py", _PACKAGE
