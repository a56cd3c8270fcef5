"""Runs under real Caffe's own Python (3.6), answering one request for each line of input.

A request names a folder holding `net.prototxt` and `given.npz`; the answer goes into `answer.npz`.
"""

import io
import json
import os
import sys

import caffe
import numpy as np
from caffe.proto import caffe_pb2


def _seed(folder, seed):
    if hasattr(caffe, "set_random_seed"):
        return caffe.set_random_seed(seed)
    # In older forks, only a solver sets the seed.
    with open(folder + "/seed.prototxt", "w") as file:  # noqa: PTH123
        file.write("random_seed: %d net_param {}" % seed)  # noqa: UP031
    return caffe.SGDSolver(folder + "/seed.prototxt")


def passes(folder, phase, level, stages, seed, weights):
    """Blobs as filled; then outputs, gradients and blobs after a pass each way."""
    _seed(folder, seed)
    state = {"level": level, "stages": stages} if level or stages else {}  # old forks take none
    net = caffe.Net(folder + "/net.prototxt", phase, **state)
    if weights:
        net.copy_from(weights)
    blobs = [blob for layer in net.layers for blob in layer.blobs]
    answer = {f"filled {i}": blob.data.copy() for i, blob in enumerate(blobs)}
    answer["layers"] = np.array(list(net._layer_names))
    given = np.load(folder + "/given.npz")
    for name in net.inputs:
        net.blobs[name].data[...] = given[name]
    net._forward(0, len(net.layers) - 1)
    for name in net.outputs:
        output = net.blobs[name]
        answer["output " + name] = output.data.copy()
        if "diff " + name in given:
            output.diff[...] = given["diff " + name]
    net._backward(len(net.layers) - 1, 0)
    answer.update({"gradient " + name: net.blobs[name].diff for name in net.inputs})
    answer.update({f"gradient {i}": blob.diff for i, blob in enumerate(blobs)})
    answer.update({f"blob {i}": blob.data for i, blob in enumerate(blobs)})
    return answer


def steps(folder, solver, count):
    """The losses of a few steps; then each blob, its last step, and a test batch's loss."""
    with open(folder + "/solver.prototxt", "w") as file:  # noqa: PTH123
        file.write(solver)
    solver, answer = caffe.get_solver(folder + "/solver.prototxt"), {}
    for i in range(count):
        solver.step(1)
        answer[f"loss {i}"] = solver.net.blobs["loss"].data.copy()
    for i, blob in enumerate(blob for layer in solver.net.layers for blob in layer.blobs):
        answer.update({f"blob {i}": blob.data, f"step {i}": blob.diff})
    solver.test_nets[0].share_with(solver.net)
    return dict(answer, test=solver.test_nets[0].forward()["loss"])


def program(folder, source):
    """All that a program of pycaffe/programs.py shows, end to end."""
    os.chdir(folder)
    shown = []
    sys.modules["__main__"].show = lambda array: shown.append(np.array(array, np.float32))
    exec(source, vars(sys.modules["__main__"]))
    shapes = np.array(json.dumps([array.shape for array in shown]))
    return {"shapes": shapes, "values": np.concatenate([array.ravel() for array in shown])}


def script(folder, path):
    """What it prints. It runs as __main__, where its Python layers are looked for."""
    sys.path[0], sys.stdout = os.getcwd(), io.StringIO()  # noqa: PTH109
    with open(path, "rb") as file:  # noqa: PTH123
        exec(file.read(), vars(sys.modules["__main__"]))
    return {"out": np.array(sys.stdout.getvalue().encode())}


def schema(folder):
    return {"descriptor": np.frombuffer(caffe_pb2.DESCRIPTOR.serialized_pb, np.uint8)}


for line in sys.stdin:
    request = json.loads(line)
    if not os.fork():  # Caffe aborts on any error
        os.dup2(os.open(request["folder"] + "/log", os.O_WRONLY | os.O_CREAT), 2)
        os.chdir(request.pop("cwd"))
        np.savez(request["folder"] + "/answer.npz", **globals()[request.pop("job")](**request))
        os._exit(0)
    print(os.wait()[1], flush=True)
