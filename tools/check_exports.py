"""Export the corpus's nets, and compare their outputs with real Caffe's at batch 1 and 3.

    CAFFE_ROOT=... python tools/check_exports.py py|onnx|opencv [NAME...] --scratch FOLDER

It covers the nets of the corpus's check.py, with that script's seeded weights, and the trained
models. A NAME is any part of a path. Caffe's answers are kept in the scratch folder.
"""

import argparse
import json
import logging
import os
import runpy
import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np
import torch

from caffe_compat import TEST, CaffeError
from caffe_compat.glog import log
from caffe_compat.graph.exposed import return_silenced
from caffe_compat.load import load_net
from caffe_compat.proto.definitions import read_caffemodel, read_net
from caffe_compat.proto.schema import NetParameter

CORPUS = Path(__file__).resolve().parents[2] / "shared/corpus"
BATCHES, TOLERANCE = (1, 3), 1e-4
CLIP_FRAMES = 16  # an item of a recurrent net's batch is a clip

ASK_CAFFE = """
import runpy, sys, caffe, numpy as np
recipe, folder, weights = runpy.run_path(sys.argv[1]), sys.argv[2], sys.argv[3] or None
net = caffe.Net(folder + "/net.prototxt", caffe.TEST, weights=weights)
for name, layer in zip(net._layer_names, [] if weights else net.layers):
    for i, blob in enumerate(layer.blobs):
        u = recipe["uniform"]("%s/%d" % (name, i), blob.data.shape)
        blob.data[...] = recipe["seeded_blob"](layer.type, i, u)
answers = {}
for batch in sys.argv[4:]:
    for name, array in np.load("%s/inputs_%s.npz" % (folder, batch)).items():
        net.blobs[name].reshape(*array.shape)
        net.blobs[name].data[...] = array
    net.reshape()
    answers.update({batch + " " + name: top.copy() for name, top in net.forward().items()})
np.savez(folder + "/caffe.npz", **answers)
"""

RUN_ALONE = """
import json, runpy, sys, numpy as np, torch
sys.modules["caffe_compat"] = None
for line in sys.stdin:
    path, names = json.loads(line)
    with torch.no_grad():
        inputs = map(torch.from_numpy, np.load(path + ".npz").values())
        tops = runpy.run_path(path)["load"]()(*inputs)
    np.savez(path + ".npz", **(tops if isinstance(tops, dict) else {names[0]: tops}))
    print(flush=True)
"""


def deployed(name, entry, want):
    """The net, fed by Input layers, with the scores before a final Softmax as outputs too."""
    if want is entry.get("embedded_net"):
        layers = read_caffemodel(CORPUS / name).param.layer
        for layer in layers:
            for field in "blobs", "include", "exclude", "phase":
                layer.ClearField(field)
            if layer.type == "BatchNorm":
                layer.batch_norm_param.ClearField("use_global_stats")
    else:
        layers = read_net(CORPUS / entry.get("net", name)).param.layer
    net = NetParameter(name=name)
    if shape := want.get("input_shape_used"):
        net.layer.add(name="data", type="Input", top=["data"]).input_param.shape.add(dim=shape)
        layers = [x for x in layers if x.bottom and not any("label" in b for b in x.bottom)]
    net.layer.extend(layers)
    for layer in net.layer:
        if layer.type == "DummyData":
            layer.type = "Input"
            layer.input_param.shape.extend(layer.dummy_data_param.shape)
        if layer.type == "Reshape" and is_recurrent(net):
            layer.reshape_param.shape.dim[1] = -1  # the file fixes the number of clips
    for blob in want["values"].keys() - set(want["output_names"]):
        net.layer.add(name=f"{blob}_seen", type="Split", bottom=[blob], top=[f"{blob}_seen"])
    return net


def is_recurrent(net):
    return any(layer.type == "LSTM" for layer in net.layer)


@cache
def lone_python():
    """An interpreter that cannot import this package."""
    command = [sys.executable, "-I", "-c", RUN_ALONE]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def export_py(net, folder):
    from caffe_compat.convert.torch_source import write_torch_source

    path = folder / "net.py"
    write_torch_source(net, path)

    def run(inputs):
        np.savez(f"{path}.npz", **inputs)
        print(json.dumps([str(path), list(net.outputs)]), file=lone_python().stdin, flush=True)
        if not lone_python().stdout.readline():
            lone_python.cache_clear()
            raise CaffeError("the source failed")
        return dict(np.load(f"{path}.npz"))

    return run


def export_onnx(net, folder):
    from caffe_compat.convert.onnx import write_onnx

    return write_onnx(net, folder / "net.onnx")


def export_opencv(net, folder):
    import cv2

    export_onnx(net, folder)
    model = cv2.dnn.readNetFromONNX(str(folder / "net.onnx"))

    def run(inputs):
        for name, array in inputs.items():
            model.setInput(cv2.Mat(array, wrap_channels=False), name)
        return dict(zip(net.outputs, model.forward(list(net.outputs)), strict=True))

    return run


EXPORTS = {"py": export_py, "onnx": export_onnx, "opencv": export_opencv}


def largest_error(name, entry, want, export, folder):
    """As a share of each output's largest value."""
    recipe, param = runpy.run_path(str(CORPUS / "check.py")), deployed(name, entry, want)
    weights = str(CORPUS / name) if entry["kind"] == "caffemodel" else ""
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "net.prototxt").write_text(str(param))
    net = load_net(folder / "net.prototxt", [weights] if weights else [], TEST)
    return_silenced(net)
    for layer in [] if weights else net.sequence:
        for i, blob in enumerate(layer.blobs):
            u = recipe["uniform"](f"{layer.name}/{i}", blob.shape)
            blob.data.copy_(torch.from_numpy(recipe["seeded_blob"](layer.param.type, i, u)))
    inputs, rows = {batch: {} for batch in BATCHES}, CLIP_FRAMES if is_recurrent(param) else 1
    for batch, arrays in inputs.items():
        for blob, value in net.inputs.items():
            u = recipe["uniform"](f"input/{blob}", (batch * rows, *net.shapes[value][1:]))
            if blob == "clip_markers":  # 0 for each clip's first frame
                u[:batch], u[batch:] = 0, 1
            arrays[blob] = np.float32(u)
    if not (folder / "caffe.npz").exists():
        ask_caffe(folder, weights, inputs)
    errors, answers = [], np.load(folder / "caffe.npz")
    with tempfile.TemporaryDirectory(dir=folder) as staging:
        run = export(net, Path(staging))
        for batch, arrays in inputs.items():
            ours = {f"{batch} {blob}": top for blob, top in run(arrays).items()}
            for key in (key for key in answers if key.startswith(f"{batch} ")):
                if ours[key].shape != answers[key].shape:
                    raise CaffeError(f"{key} is {ours[key].shape}, not {answers[key].shape}")
                errors.append(np.abs(ours[key] - answers[key]).max() / np.abs(answers[key]).max())
    return np.max(errors)


def ask_caffe(folder, weights, inputs):
    for batch, arrays in inputs.items():
        np.savez(folder / f"inputs_{batch}.npz", **arrays)
    command = [f"{os.environ['CAFFE_ROOT']}/bin/python", "-c", ASK_CAFFE, CORPUS / "check.py"]
    run = subprocess.run([*command, folder, weights, *map(str, inputs)], capture_output=True)
    for batch in inputs:
        (folder / f"inputs_{batch}.npz").unlink()
    if run.returncode:
        raise CaffeError(f"Caffe failed: {run.stderr[-600:].decode(errors='replace')}")


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("format", choices=EXPORTS)
    parser.add_argument("names", nargs="*", default=[""])
    parser.add_argument("--scratch", type=Path, required=True)
    args = parser.parse_args()
    log.setLevel(logging.ERROR)
    export, passed = EXPORTS[args.format], []
    for name, entry in json.loads((CORPUS / "expected.json").read_text("utf-8"))["files"].items():
        runs = (entry.get(key) or {} for key in ("test_net", "embedded_net"))
        want = next((run for run in runs if run.get("forward") == "ok"), None)
        covered = want and ("input_shape_used" not in want or entry["kind"] == "caffemodel")
        if covered and any(part in name for part in args.names):
            try:
                error = largest_error(name, entry, want, export, args.scratch / name)
                verdict = f"{error:.1e}"
            except CaffeError as refusal:
                error, verdict = np.inf, str(refusal)
            passed.append(bool(error < TOLERANCE))
            print("ok    " if passed[-1] else "FAILED", name, verdict, flush=True)
    print(f"{sum(passed)} passed, {passed.count(False)} failed")
    sys.exit(0 if passed and all(passed) else 1)


if __name__ == "__main__":
    main()
