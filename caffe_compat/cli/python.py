"""run a Python script whose `import caffe` gets this package"""

import runpy
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from pathlib import Path

from ..alias import answer_to_caffe
from ..glog import log
from .allocator import keep_freed_memory


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=REMAINDER, help="passed to the script")


def run(args: Namespace) -> None:
    if not args.script.is_file():
        sys.exit(f"error: {args.script}: there is no such script")
    answer_to_caffe()
    keep_freed_memory(beside_a_script=True)
    log.handlers = log.handlers[1:]  # pycaffe sets up its own, at the level that the script asks
    sys.argv = [str(args.script), *args.arguments]
    sys.path.insert(0, str(args.script.resolve().parent))
    runpy.run_path(str(args.script), run_name="__main__")
