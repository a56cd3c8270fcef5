"""The benchmark's nets, as a user would write them in PyTorch instead of using this project."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from torch import nn
from torchvision import models


def simplenet() -> nn.Sequential:
    """The authors' released CIFAR-10 net."""

    def conv(i: int, o: int, k: int = 3) -> nn.Module:
        return nn.Conv2d(i, o, k, padding=k // 2)

    def norm(c: int) -> list[nn.Module]:
        return [nn.BatchNorm2d(c, momentum=0.05), relu()]

    relu, drop = partial(nn.ReLU, inplace=True), partial(nn.Dropout, 0.2)
    pool = partial(nn.MaxPool2d, 2, ceil_mode=True)
    return nn.Sequential(
        conv(3, 64), *norm(64), drop(),
        conv(64, 128), *norm(128), drop(),
        conv(128, 128), *norm(128), drop(),
        conv(128, 128), *norm(128), pool(), drop(),
        conv(128, 128), *norm(128), drop(),
        conv(128, 128), *norm(128), drop(),
        conv(128, 256), pool(), *norm(256), drop(),
        conv(256, 256), *norm(256), drop(),
        conv(256, 256), *norm(256), drop(), pool(),
        conv(256, 512), *norm(512), drop(),
        conv(512, 2048, 1), relu(), drop(),
        conv(2048, 256, 1), relu(), pool(), drop(),
        conv(256, 256), relu(), pool(),
        nn.Flatten(), nn.Linear(256, 10),
    )  # fmt: skip


def lenet() -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(1, 20, 5), nn.MaxPool2d(2),
        nn.Conv2d(20, 50, 5), nn.MaxPool2d(2),
        nn.Flatten(), nn.Linear(800, 500), nn.ReLU(inplace=True), nn.Linear(500, 10),
    )  # fmt: skip


def ournet() -> nn.Sequential:
    conv, relu = partial(nn.Conv2d, kernel_size=5, padding=2), partial(nn.ReLU, inplace=True)
    return nn.Sequential(
        conv(3, 16), relu(), nn.MaxPool2d(2),
        conv(16, 32), relu(), conv(32, 64), relu(), nn.AvgPool2d(2),
        conv(64, 100), relu(),
        nn.Flatten(), nn.Linear(6400, 500), relu(), nn.Linear(500, 10),
    )  # fmt: skip


def alexnet() -> nn.Sequential:
    """As Caffe has it, with LRN and groups."""
    relu, norm = partial(nn.ReLU, inplace=True), partial(nn.LocalResponseNorm, 5)
    conv, pool = partial(nn.Conv2d, kernel_size=3, padding=1), partial(nn.MaxPool2d, 3, 2)
    return nn.Sequential(
        nn.Conv2d(3, 96, 11, 4), relu(), norm(), pool(),
        nn.Conv2d(96, 256, 5, padding=2, groups=2), relu(), norm(), pool(),
        conv(256, 384), relu(), conv(384, 384, groups=2), relu(),
        conv(384, 256, groups=2), relu(), pool(), nn.Flatten(),
        nn.Linear(9216, 4096), relu(), nn.Dropout(),
        nn.Linear(4096, 4096), relu(), nn.Dropout(),
        nn.Linear(4096, 1000),
    )  # fmt: skip


class Port(NamedTuple):
    build: Callable[[], nn.Module]
    image: tuple[int, int, int]
    cpu_batches: tuple[int, int]  # a small one and a large one
    gpu_batches: tuple[int, int]


def _imagenet(build: Callable[[], nn.Module], side: int = 224) -> Port:
    return Port(build, (3, side, side), (1, 8), (4, 128))


PORTS = {
    "SimpleNet": Port(simplenet, (3, 32, 32), (4, 100), (4, 100)),
    "LeNet": Port(lenet, (1, 28, 28), (1, 64), (4, 64)),
    "OurNet": Port(ournet, (3, 32, 32), (4, 100), (4, 100)),
    "AlexNet": _imagenet(alexnet, 227),
    "SqueezeNet": _imagenet(models.squeezenet1_1),
    "GoogLeNet": _imagenet(partial(models.googlenet, aux_logits=False, init_weights=False)),
    "ResNet-18": _imagenet(models.resnet18),
    "ResNet-50": _imagenet(models.resnet50),
    "MobileNet-v2": _imagenet(models.mobilenet_v2),
    # Kept out of all tuning, to show how a net that nobody has looked at fares.
    "DenseNet-121": _imagenet(models.densenet121),
    "VGG-11": _imagenet(models.vgg11),
}
