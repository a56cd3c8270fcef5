"""Convert seeded random ONNX graphs, and compare each net with ONNX Runtime.

With CAFFE_ROOT set, real Caffe or its OpenCV 4 runs the nets that are meant for it.
"""

import argparse
import contextlib
import logging
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import numpy as np
import onnx

from caffe_compat import TEST
from caffe_compat.glog import log

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests import judge
from tests.convert.onnx_graphs import Graph, verdict

OPENCV = """
import sys, cv2, numpy as np
net = cv2.dnn.readNetFromCaffe("net.prototxt", *sys.argv[1:])
net.setInput(np.load("x.npy"), "x")
np.savez("outputs.npz", **{k: net.forward(k) for k in np.load("outputs.npy").tolist()})
"""


def in_caffe(x, weights=""):
    options = {"phase": TEST, "level": 0, "stages": [], "seed": 1, "weights": str(weights)}
    answer = judge.ask_live("passes", Path("net.prototxt").read_text(), {"x": x}, **options)
    assert "refusal" not in answer, answer["refusal"]
    return {name.removeprefix("output "): array for name, array in answer.items()} | {"x": x}


def in_opencv(x, *weights):
    np.save("x.npy", x)
    np.save("outputs.npy", [each.name for each in onnx.load("model.onnx").graph.output])
    run = subprocess.run([f"{judge.ROOT}/bin/python", "-c", OPENCV, *weights], capture_output=True)
    assert not run.returncode, run.stderr.decode().strip().splitlines()[-1:]
    return np.load("outputs.npz")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("count", type=int)
    parser.add_argument("--first", type=int, default=0, help="the first seed")
    parser.add_argument("--target", default="caffe")
    parser.add_argument("--verbose", action="store_true", help="show the refusals too")
    args = parser.parse_args()
    log.setLevel(logging.ERROR)
    runner = {"caffe": in_caffe, "opencv": in_opencv}.get(args.target) if judge.ROOT else None
    counts = Counter()
    for seed in range(args.first, args.first + args.count):
        with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
            try:
                outcome, text = verdict(seed, args.target, runner)
            except Exception as error:
                outcome, text = "crashed", repr(error)
        counts[outcome] += 1
        if outcome != "passed" and (args.verbose or outcome != "refused"):
            kinds = " ".join(node.op_type for node in Graph(seed).nodes)
            print(f"seed {seed} ({kinds}) {outcome}:", text.partition("\n")[0][:300], flush=True)
    print(*(f"{count} {outcome}" for outcome, count in counts.most_common()), sep=", ")
    sys.exit(0 if counts["passed"] and counts.keys() <= {"passed", "refused"} else 1)


if __name__ == "__main__":
    main()
