"""Sources that are PyTorch models, as nets with weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ..files import StrPath
from ..proto.binary import StoredBlob, blob_to_array
from ..proto.definitions import NetDefinition
from ..proto.origin import Origin, Source
from ..proto.schema import NetParameter
from ..proto.weights.stored import Weights
from .classifier import Classifier
from .formats import TIMM
from .from_torch import CaffeModel, from_torch
from .model import Model


@dataclass(frozen=True)
class ConvertedClassifier:
    model: Model  # a deploy net that ends in scores, with its weights
    difference: float  # from PyTorch's outputs
    original: Classifier


def converted_classifier(
    source: str, weights: StrPath | None, notes: list[str], shape: Sequence[int] | None = None
) -> ConvertedClassifier:
    """`source` is torchvision:NAME or timm:NAME. The net may be tied to `shape`, an image's."""
    if source.startswith(TIMM):
        from .timm import timm_classifier as load
    else:
        from .torchvision import torchvision_classifier as load
    with torch.random.fork_rng():
        torch.manual_seed(0)
        original = load(source, weights, notes)
        example = torch.randn(1, *(shape or original.shape)[-3:])
    converted = from_torch(original.module, example)
    return ConvertedClassifier(as_model(converted, source), converted.difference, original)


def as_model(converted: CaffeModel, source: str) -> Model:
    layers = (
        (layer, [StoredBlob.of(blob_to_array(blob, source)) for blob in layer.blobs])
        for layer in converted.param.layer
    )
    weights = Weights.of(NetParameter(name=converted.param.name), layers, source)
    return Model(NetDefinition(converted.definition, Origin(Source(source))), weights)
