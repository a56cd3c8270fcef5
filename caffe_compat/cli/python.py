"""run a Python script whose `import caffe` gets this package, even beside a real Caffe"""

import os
import runpy
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from pathlib import Path

from ..alias import answer_to_caffe
from ..errors import printable
from ..glog import log
from ..python2 import python2_hint
from .allocator import keep_freed_memory


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("script", type=Path)
    parser.add_argument("arguments", nargs=REMAINDER, help="passed to the script")


def run(args: Namespace) -> None:
    if not args.script.is_file():
        sys.exit(f"error: {args.script}: there is no such script")
    answer_to_caffe()
    keep_freed_memory(beside_a_script=True)
    os.environ["CAFFE_COMPAT_FIRST"] = "1"  # for the script's children
    log.handlers = log.handlers[1:]  # pycaffe sets up its own, at the level that the script asks
    sys.argv = [str(args.script), *args.arguments]
    sys.path.insert(0, str(args.script.resolve().parent))
    try:
        runpy.run_path(str(args.script), run_name="__main__")
    except Exception as error:
        if hint := python2_hint(error):
            if isinstance(error, SyntaxError):
                sys.exit(printable(f"error: {error.filename}:{error.lineno}: {hint}"))
            error.add_note(hint)
        elif "is already open in this process" in str(error):  # lmdb's words
            error.add_note("If a net is reading it, open it before making the net, and close() it.")
        raise
