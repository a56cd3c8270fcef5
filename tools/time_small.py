#!/usr/bin/env python3
"""Times a tiny net's step, and filling AlexNet, through pycaffe here and in $CAFFE_ROOT's Caffe."""

import contextlib
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

# The inputs and outputs of each of AlexNet's layers: 61 million weights.
CONVOLUTIONS = (363, 96), (1200, 256), (2304, 384), (1728, 384), (1728, 256)
ALEXNET = *CONVOLUTIONS, (9216, 4096), (4096, 4096), (4096, 1000)
# A logistic regression, whose step is nearly all overhead.
SOLVER = """base_lr: 0.01 lr_policy: "fixed" momentum: 0.9 net_param {
layer { name: "data" type: "HDF5Data" top: "data" top: "label"
  hdf5_data_param { source: "list.txt" batch_size: 10 } }
layer { name: "ip" type: "InnerProduct" bottom: "data" top: "ip"
  inner_product_param { num_output: 2 } }
layer { name: "loss" type: "SoftmaxWithLoss" bottom: "ip" bottom: "label" top: "loss" } }"""
TIMER = """
import statistics, time
import {} as caffe

def median(work):
    marks = [time.perf_counter()] + [[work(), time.perf_counter()][1] for _ in range(5)]
    return statistics.median(b - a for a, b in zip(marks, marks[1:]))

solver = caffe.get_solver("solver.prototxt")
print("  a tiny net's step: %.1f microseconds" % (100 * median(lambda: solver.step(10000))))
print("  filling AlexNet: %.3f s" % median(lambda: caffe.Net("alexnet.prototxt", caffe.TEST)))
"""


def alexnet():
    """Blobs of its sizes, with its Gaussian fillers."""
    filler = 'weight_filler { type: "gaussian" std: 0.01 }'
    for i, (inputs, outputs) in enumerate(ALEXNET):
        yield f"""input: "x{i}" input_shape {{ dim: 1 dim: {inputs} }}
layer {{ name: "{i}" type: "InnerProduct" bottom: "x{i}" top: "y{i}"
  inner_product_param {{ num_output: {outputs} {filler} }} }}\n"""


with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
    with h5py.File("rows.h5", "w") as file:
        file["data"] = rows = np.random.RandomState(0).randn(7500, 4)
        file["label"] = (rows[:, 0] > 0).astype("f4")
    Path("list.txt").write_text("rows.h5\n")
    Path("solver.prototxt").write_text(SOLVER)
    Path("alexnet.prototxt").write_text("".join(alexnet()))
    pythons = {"caffe_compat": sys.executable}
    if root := os.environ.get("CAFFE_ROOT"):
        pythons["caffe"] = f"{root}/bin/python"
    for module, python in pythons.items():
        print(module, flush=True)
        quiet = os.environ | {"GLOG_minloglevel": "2"}
        subprocess.run([python, "-c", TIMER.format(module)], check=True, env=quiet)
