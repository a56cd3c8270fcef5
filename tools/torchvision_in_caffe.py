"""Convert torchvision's models, and compare real Caffe's outputs with PyTorch's.

CAFFE_ROOT=/path/to/caffe python tools/torchvision_in_caffe.py [NAME...]
"""

import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir

import numpy as np
import torch
from torch import nn
from torchvision import models

from caffe_compat import from_torch

FAMILIES = [
    "alexnet",
    "vgg11_bn",
    "resnet50",
    "squeezenet1_1",
    "densenet121",
    "googlenet",
    "mobilenet_v2",
]

IN_CAFFE = """
import caffe, numpy
net = caffe.Net("net.prototxt", caffe.TEST, weights="net.caffemodel")
x = numpy.load("x.npy")
net.blobs["data"].reshape(*x.shape)
numpy.save("y.npy", net.forward(data=x)[net.outputs[0]])
"""


def as_if_trained(name: str) -> nn.Module:
    """Random weights, with measured statistics and logits of a standard deviation of 3."""
    options = {"init_weights": False, "transform_input": True} if name == "googlenet" else {}
    module = models.get_model(name, **options)
    for part in module.modules():
        if isinstance(part, nn.Conv2d | nn.Linear):
            nn.init.kaiming_normal_(part.weight)
            last = part
        elif isinstance(part, nn.BatchNorm2d):
            part.weight.uniform_(0.5, 1.5)
            part.bias.normal_(0.5, 1)
            part.momentum = None
    x = torch.randn(2, 3, 224, 224)
    module(x)
    factor = 3 / module.eval()(x).std()
    for values in last.parameters():
        values.mul_(factor)
    return module


@torch.no_grad()
def compare(name: str) -> None:
    torch.manual_seed(0)
    module, x = as_if_trained(name), torch.randn(2, 3, 224, 224)
    start = time.process_time()
    from_torch(module, x[:1]).save("net.prototxt", "net.caffemodel")
    seconds = time.process_time() - start
    np.save("x.npy", x)
    command = [f"{os.environ['CAFFE_ROOT']}/bin/python", "-c", IN_CAFFE]
    subprocess.run(command, check=True, env=os.environ | {"GLOG_minloglevel": "2"})
    expected = module(x).numpy()
    difference, largest = np.abs(np.load("y.npy") - expected).max(), np.abs(expected).max()
    print(
        f"{name}: differs by {difference:.1e} in logits up to {largest:.1f}; took {seconds:.1f} s"
    )


with tempfile.TemporaryDirectory() as folder, chdir(folder):
    for name in sys.argv[1:] or FAMILIES:
        compare(name)
