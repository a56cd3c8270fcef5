"""Time an inference runtime in float32: runtime_step.py onnxruntime|openvino MODEL SHAPE THREADS"""

import sys
import time

import numpy as np
from laps import report

runtime, model, shape, threads = sys.argv[1:]
images = np.random.default_rng(0).standard_normal(list(map(int, shape.split(","))), np.float32)

if runtime == "onnxruntime":
    import onnxruntime

    started, options = time.perf_counter(), onnxruntime.SessionOptions()
    options.intra_op_num_threads = int(threads)
    session = onnxruntime.InferenceSession(model, options)
    report(started, lambda: session.run(None, {"data": images}))
else:
    sys.modules["openvino_telemetry"] = None  # so that it reports nothing to its makers
    import openvino

    started, core = time.perf_counter(), openvino.Core()
    graph = core.read_model(model)
    graph.reshape(images.shape)
    settings = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": int(threads)}
    request = core.compile_model(graph, "CPU", settings).create_infer_request()
    report(started, lambda: request.infer([images]))
