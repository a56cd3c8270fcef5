"""A port as Caffe's files, in the working directory, with random images to read."""

import copy
import shutil
from functools import cache
from pathlib import Path

import cv2
import numpy as np
import torch
from ports import PORTS

from caffe_compat import from_torch
from caffe_compat.data.database import write_database
from caffe_compat.data.datum import encode_datum
from caffe_compat.proto.schema import NetParameter, SolverParameter
from caffe_compat.proto.text.files import write_text

MOST_IMAGES = 512


def _trained(name: str) -> torch.nn.Module:
    """With random weights, but true statistics, which keep activations clear of denormals."""
    torch.manual_seed(0)
    module = PORTS[name].build()
    for layer in module.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = None
    with torch.no_grad():
        module(torch.randn(4, *PORTS[name].image))
    return module


@cache
def _converted(name: str) -> NetParameter:
    """The deploy net. Its weights are left in a file of its name."""
    model = from_torch(_trained(name), torch.randn(1, *PORTS[name].image))
    model.save(None, f"{name}.caffemodel")
    for layer in model.param.layer:
        layer.ClearField("blobs")
    return type(model.param).FromString(model.param.SerializeToString())


@cache
def onnx_file(name: str) -> str:
    """The port as torch exports it, for any batch."""
    images, path = torch.zeros(2, *PORTS[name].image), f"{name}.onnx"
    free = ({0: torch.export.Dim.DYNAMIC},)
    module = _trained(name).eval()
    torch.onnx.export(
        module, (images,), path, input_names=["data"], dynamic_shapes=free, verbose=False
    )
    return path


def write_nets(name: str, batch: int, source: str, steps: int) -> None:
    """deploy.prototxt, net.prototxt and net.caffemodel, for a run that reads all its images."""
    net, (channels, side, _) = copy.deepcopy(_converted(name)), PORTS[name].image
    Path("net.caffemodel").unlink(missing_ok=True)
    Path("net.caffemodel").symlink_to(f"{name}.caffemodel")
    data, scores = net.layer[0], net.layer[-1].top[0]
    data.input_param.shape[0].dim[0] = batch
    write_text("deploy.prototxt", net)

    data.ClearField("input_param")
    data.top.append("label")
    transform, stored = data.transform_param, 256 if side > 32 else side
    transform.mirror, transform.scale, transform.mean_value[:] = True, 1 / 64, [127.5]
    transform.crop_size = side if stored > side else 0
    images = _images(min(batch * steps, MOST_IMAGES), channels, stored)
    if source == "jpeg":
        for i, image in enumerate(images):
            cv2.imwrite(f"{i}.jpg", image)
        Path("images.txt").write_text("".join(f"{i}.jpg {i % 10}\n" for i in range(len(images))))
        data.type, options = "ImageData", data.image_data_param
        options.source, options.batch_size = "images.txt", batch
    else:
        shutil.rmtree("images", ignore_errors=True)
        records = (encode_datum(x.transpose(2, 0, 1), i % 10) for i, x in enumerate(images))
        write_database(Path("images"), ((b"%08d" % i, x) for i, x in enumerate(records)))
        data.type, options = "Data", data.data_param
        options.source, options.batch_size, options.backend = "images", batch, "LMDB"
    net.layer.add(name="loss", type="SoftmaxWithLoss", bottom=[scores, "label"], top=["loss"])
    write_text("net.prototxt", net)


def _images(count: int, channels: int, side: int) -> list[np.ndarray]:
    """Blurred noise, which compresses about as a photograph does."""
    coarse = np.random.default_rng(0).integers(256, size=(count, side // 4, side // 4, channels))
    return [np.atleast_3d(cv2.resize(x.astype(np.uint8), (side, side))) for x in coarse]


def write_solver(name: str, **fields: object) -> None:
    """With the rule that torch_step.py gives the port."""
    rule = {"base_lr": 1e-4, "weight_decay": 5e-4}
    if name == "SimpleNet":
        rule = {"type": "AdaDelta", "base_lr": 0.1, "delta": 1e-3, "weight_decay": 0.005}
    fixed = {"lr_policy": "fixed", "momentum": 0.9, "snapshot_after_train": False}
    write_text("solver.prototxt", SolverParameter(net="net.prototxt", **fixed, **rule, **fields))
