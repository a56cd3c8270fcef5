"""Sources that are PyTorch models, as nets with weights."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from ..data.preprocessing import Preprocessing
from ..files import StrPath
from ..proto.binary import StoredBlob, blob_to_array
from ..proto.definitions import NetDefinition
from ..proto.origin import Origin, Source
from ..proto.schema import NetParameter
from ..proto.weights.stored import Weights
from .classifier import Classifier
from .formats import TIMM
from .from_torch import CaffeModel, lowered
from .job import Job
from .model import Model
from .tracing.trace import WHOLE_FOR_CAFFE, Aim


@dataclass(frozen=True)
class ConvertedClassifier:
    model: Model  # a deploy net that ends in scores, with its weights
    difference: float  # from PyTorch's outputs
    original: Classifier


def converted_classifier(
    source: str,
    weights: StrPath | None,
    notes: list[str],
    shape: Sequence[int] | None = None,
    aim: Aim = WHOLE_FOR_CAFFE,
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
    converted = lowered(original.module, example, aim)
    model = as_model(converted, source)
    _preprocessing(original, example.shape[2:], aim).write(model.definition.param.layer[0])
    return ConvertedClassifier(model, converted.difference, original)


def read_classifier(job: Job) -> tuple[Model, float]:
    """The model, and its difference from PyTorch's."""
    shape = None if job.inputs else next(iter(job.input_shapes.values()), None)
    aim = Aim(job.aimed_at, job.outputs)
    converted = converted_classifier(job.source, job.weights, job.notes, shape, aim)
    return converted.model, converted.difference


def _preprocessing(original: Classifier, crop: Sequence[int], aim: Aim) -> Preprocessing:
    resize = [int(side / original.crop_fraction + 1e-6) for side in crop]
    return Preprocessing.normalizing(
        original.mean,
        original.std,
        resize=tuple(dict.fromkeys(resize)),
        interpolation="linear" if original.interpolation == "bilinear" else "cubic",
        labels=() if aim.ends else tuple(original.labels),
    )


def as_model(converted: CaffeModel, source: str) -> Model:
    layers = (
        (layer, [StoredBlob.of(blob_to_array(blob, source)) for blob in layer.blobs])
        for layer in converted.param.layer
    )
    weights = Weights.of(NetParameter(name=converted.param.name), layers, source)
    definition = NetDefinition(converted.definition, Origin(Source(source)))
    return Model(definition, weights if weights.holders() else None)
