"""Time pycaffe: pycaffe_step.py caffe|caffe_compat train|test cpu|gpu BATCH,C,H,W

It runs in a folder that project.py has filled, and also under the Python 3.6 of real Caffe.
"""

import importlib
import sys
import time

import numpy as np
from laps import report

module, task, device, shape = sys.argv[1:]
caffe = importlib.import_module(module)
images = np.random.randn(*map(int, shape.split(","))).astype(np.float32)
getattr(caffe, "set_mode_" + device)()
make_solver, make_net = caffe.get_solver, caffe.Net  # which finishes the imports

started = time.perf_counter()
if task == "test":
    net = make_net("deploy.prototxt", caffe.TEST, weights="net.caffemodel")
    report(started, lambda: [top.copy() for top in net.forward(data=images).values()])
else:
    solver = make_solver("solver.prototxt")
    solver.net.copy_from("net.caffemodel")
    report(started, lambda: solver.step(1))
