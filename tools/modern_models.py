"""Take modern models through ONNX to Caffe's layers, and run them in real Caffe and in OpenCV 4.

CAFFE_ROOT=/path/to/caffe python tools/modern_models.py --scratch FOLDER [NAME...]

The weights are random, with measured statistics. A difference is from PyTorch's outputs, as a share
of their largest. The folder keeps the ONNX files for the next run.
"""

import os
import subprocess
import warnings
from argparse import ArgumentParser
from functools import partial
from pathlib import Path

import numpy as np
import timm
import torch
from torch import nn
from torchvision import models

from caffe_compat import CaffeError
from caffe_compat.convert import convert
from caffe_compat.convert.tracing.tracer import tensors_in

TORCHVISION = """
    resnet18 squeezenet1_1 googlenet mobilenet_v2 mobilenet_v3_small shufflenet_v2_x0_5 mnasnet0_5
    efficientnet_b0 regnet_x_400mf regnet_y_400mf
"""
TIMM = """
    mobilenetv1_100 mobilenetv4_conv_small_050 lcnet_035 ghostnet_050 tinynet_e spnasnet_100
    tf_efficientnet_lite0 tf_mobilenetv3_small_minimal_100 hardcorenas_a rexnet_100 repghostnet_050
    resnet10t seresnext26d_32x4d skresnet18 resnest14d dla46_c ese_vovnet19b_slim cs3darknet_focus_s
    convnext_atto convnextv2_atto
"""

JUDGE = """
import sys, caffe, cv2, numpy
cv2.setNumThreads(0)
for line in sys.stdin:
    runner, stem, data = line.rstrip("\\n").split("\\t")
    files, arrays = (stem + ".prototxt", stem + ".caffemodel"), dict(numpy.load(data))
    x = arrays.pop("data")
    try:
        if runner == "caffe":
            outputs = caffe.Net(files[0], caffe.TEST, weights=files[1]).forward(data=x)
            outputs = [outputs[name] for name in arrays]
        else:
            net = cv2.dnn.readNetFromCaffe(*files)
            net.setInput(x)
            last = [name for name in net.getLayerNames() if name != "unused"][-1]
            outputs = [net.forward(last)]
        pairs = zip(outputs, arrays.values())
        print("%.1e" % max(abs(a - b).max() / abs(b).max() for a, b in pairs), flush=True)
    except cv2.error as error:
        print("refused:", *str(error).split(), flush=True)
"""


class Detector(nn.Module):
    """SSDlite, up to the boxes' offsets and scores."""

    def __init__(self) -> None:
        super().__init__()
        whole = models.detection.ssdlite320_mobilenet_v3_large(
            weights_backbone=None, num_classes=21
        )
        self.backbone, self.head = whole.backbone, whole.head

    def forward(self, x: torch.Tensor) -> list[torch.Tensor]:
        return list(self.head(list(self.backbone(x).values())).values())


def enlarger() -> nn.Module:
    """ESPCN, which triples an image's size."""
    hidden = nn.Conv2d(3, 64, 5, padding=2), nn.Tanh(), nn.Conv2d(64, 32, 3, padding=1), nn.Tanh()
    return nn.Sequential(*hidden, nn.Conv2d(32, 27, 3, padding=1), nn.PixelShuffle(3))


CLASSIFIERS = {name: partial(models.get_model, name) for name in TORCHVISION.split()}
CLASSIFIERS["googlenet"] = partial(models.googlenet, aux_logits=False, init_weights=False)
CLASSIFIERS |= {name: partial(timm.create_model, name) for name in TIMM.split()}
MODELS = CLASSIFIERS | {
    "ssdlite": Detector,
    "lraspp": partial(models.segmentation.lraspp_mobilenet_v3_large, weights_backbone=None),
    "espcn": enlarger,
}


def as_if_trained(module: nn.Module, x: torch.Tensor) -> nn.Module:
    for name, values in module.named_parameters():
        if values.ndim > 1 and "grn" not in name:
            nn.init.kaiming_normal_(values)
        elif name.endswith("bias"):
            values.normal_(0.5, 0.5)
        else:  # some scales start at zero, which would hide their branch
            values.uniform_(0.5, 1)
    for part in module.modules():
        if isinstance(part, nn.BatchNorm2d):
            part.momentum = None
    module.train()(x)
    for part in module.modules():  # a few images show too little variance where maps are small
        if isinstance(part, nn.BatchNorm2d):
            part.running_var += 0.01
    return module.eval()


@torch.no_grad()
def export(name: str, side: int, onnx: Path, data: Path) -> None:
    torch.manual_seed(0)
    images = torch.randn(4, 3, side, side) + torch.randn(4, 3, 1, 1)  # each of its own colour
    module, x = as_if_trained(MODELS[name](), images), images[:1]
    outputs = {f"y{i}": y for i, y in enumerate(tensors_in(module(x)))}
    change = (tensors_in(module(images[1:2]))[0] - outputs["y0"]).abs().max() / outputs[
        "y0"
    ].abs().max()
    if change < 1e-2:
        print(f"{name}: another image changes its output by only {change:.1e}")
    np.savez(data, data=x, **outputs)
    with warnings.catch_warnings(action="ignore"):
        names = {"input_names": ["data"], "output_names": list(outputs)}
        torch.onnx.export(module, (x,), onnx, dynamo=False, **names)


def compare(onnx: Path, data: Path, target: str, judge: subprocess.Popen) -> str:
    net = onnx.with_name(f"{target}.prototxt")
    for old in net, net.with_suffix(".caffemodel"):
        old.unlink(missing_ok=True)
    try:
        convert(onnx, net, runtime=target)
    except CaffeError as error:
        return f"refused: {' '.join(str(error).split())}"
    print(target, net.with_suffix(""), data, sep="\t", file=judge.stdin, flush=True)
    return f"{net.read_text().count('layer {')} | {judge.stdout.readline().strip()}"


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", default=MODELS)
    parser.add_argument("--scratch", type=Path, required=True)
    parser.add_argument("--side", type=int, default=96, help="of the image")
    args = parser.parse_args()
    args.scratch.mkdir(exist_ok=True)
    command = [f"{os.environ['CAFFE_ROOT']}/bin/python", "-c", JUDGE]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    print("| Model | Layers | In Caffe | Layers | In OpenCV |\n|---|---|---|---|---|")
    with subprocess.Popen(command, env=os.environ | {"GLOG_minloglevel": "2"}, **pipes) as judge:
        for name in args.names:
            onnx, data = (args.scratch / f"{name}_{args.side}.{kind}" for kind in ("onnx", "npz"))
            if not onnx.exists():
                export(name, args.side, onnx, data)
            targets = ("caffe", "opencv") if name in CLASSIFIERS else ("caffe",)
            cells = [compare(onnx, data, target, judge) for target in targets]
            print(f"| {' | '.join([name, *cells])} |", flush=True)


if __name__ == "__main__":
    main()
