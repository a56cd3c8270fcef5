"""Put ONNX's own node tests through convert: each must pass, or be refused by an operator's name.

    python tools/check_onnx_nodes.py [NAME...] [--target forks] [--verbose]

Each test runs as it is, and again with its integers, and then all but its first input, stored in
the model. A NAME is any part of a test's name.
"""

import argparse
import logging
import sys
import tempfile
from collections import Counter
from pathlib import Path

from caffe_compat.glog import log

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.convert.onnx_nodes import cases, forms, verdict


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--target", default="caffe")
    parser.add_argument("--verbose", action="store_true", help="show the refusals too")
    args = parser.parse_args()
    log.setLevel(logging.ERROR)
    counts = Counter()
    for case in cases():
        for fed in forms(case) if any(part in case.name for part in args.names) else ():
            with tempfile.TemporaryDirectory() as folder:
                try:
                    outcome, text = verdict(case, fed, folder, runtime=args.target)
                except Exception as error:
                    outcome, text = "crashed", repr(error)
            counts[outcome] += 1
            if outcome != "passed" and (args.verbose or outcome != "refused"):
                print(outcome, case.name, fed, " | ".join(text.split("\n"))[:300], flush=True)
    print(*(f"{count} {outcome}" for outcome, count in counts.most_common()), sep=", ")
    sys.exit(0 if counts["passed"] and counts.keys() <= {"passed", "refused"} else 1)


if __name__ == "__main__":
    main()
