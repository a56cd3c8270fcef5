"""Run seeded pycaffe programs here and under real Caffe, and compare what they show.

Run it from the project's root, with CAFFE_ROOT set. `--print` shows the programs' source instead.
"""

import argparse
import contextlib
import os
import sys
import tempfile
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))
os.environ.setdefault("GLOG_minloglevel", "1")

from tests import judge
from tests.pycaffe import programs


def fault(seed):
    source = programs.source(seed)
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        answer = judge.ask_live("program", source=source)
        try:
            return programs.first_difference(source, answer)
        except Exception as error:
            return repr(error)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--print", action="store_true")
    args = parser.parse_args()
    seeds, failed = range(args.first, args.first + args.count), 0
    if args.print:
        print(*map(programs.source, seeds), sep="\n")
        return False
    if not judge.ROOT:
        parser.error("set CAFFE_ROOT")
    judge._worker(judge.ROOT)  # started here, since the programs' folders do not last
    for seed in seeds:
        if found := fault(seed):
            failed += 1
            print(f"seed {seed}: {found}", flush=True)
    print(f"{args.count - failed} passed, {failed} failed")
    return bool(failed)


if __name__ == "__main__":
    sys.exit(main())
