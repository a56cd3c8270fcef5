#!/usr/bin/env python3
"""Times loading and saving a caffemodel of VGG-16's size, here and in $CAFFE_ROOT's Caffe."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

# VGG-16's three inner products, which hold nine tenths of it, and one more for the rest.
WIDTHS = (4096, 4096, 3600, 1140)
LAYER = """layer {{ name: "{1}" type: "InnerProduct" bottom: "{0}" top: "{1}"
  inner_product_param {{ num_output: {2} weight_filler {{ type: "{3}" }} }} }}\n"""
PYCAFFE = """
import time
import {} as caffe
Net, marks = caffe.Net, [(time.process_time(), time.time())]
net = Net("constant.prototxt", caffe.TEST, weights="in.caffemodel")
marks.append((time.process_time(), time.time()))
net.save("out.caffemodel")
marks.append((time.process_time(), time.time()))
for step, start, end in zip(("load", "save"), marks, marks[1:]):
    print("  %s: %.2f s CPU, %.2f s" % (step, end[0] - start[0], end[1] - start[1]))
"""
MAKE = "import caffe_compat as c; c.Net('uniform.prototxt', c.TEST).save('in.caffemodel')"


def measure(title, *command):
    print(title, flush=True)
    start, process = time.time(), subprocess.Popen(command, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert not status
    times = f"{usage.ru_utime + usage.ru_stime:.2f} s CPU, {time.time() - start:.2f} s"
    print(f"  whole process: {times}, {usage.ru_maxrss * 1024 / 1e6:.0f} MB")


with tempfile.TemporaryDirectory() as folder:
    os.chdir(folder)
    for filler in "constant", "uniform":
        layers = (LAYER.format(i, i + 1, width, filler) for i, width in enumerate(WIDTHS))
        start = 'input: "0" input_shape { dim: 1 dim: 25088 }\n'
        Path(f"{filler}.prototxt").write_text(start + "".join(layers))
    subprocess.run([sys.executable, "-c", MAKE], check=True)
    print(f"The caffemodel has {Path('in.caffemodel').stat().st_size / 1e6:.0f} MB")
    for _ in range(3):  # the cost of fresh memory varies from run to run
        if root := os.environ.get("CAFFE_ROOT"):
            measure("Caffe", f"{root}/bin/python", "-c", PYCAFFE.format("caffe"))
        measure("pycaffe", sys.executable, "-c", PYCAFFE.format("caffe_compat"))
    convert = sys.executable, "-m", "caffe_compat", "convert", "in.caffemodel"
    for extension in "caffemodel", "h5", "safetensors", "pt", "npz", "prototxt":
        measure(f"convert to .{extension}", *convert, f"out.{extension}")
        Path(f"out.{extension}").unlink()
