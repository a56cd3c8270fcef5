"""Losses and Accuracy."""

from ....layers.base import Layer
from ....layers.labels import Classifying
from ....layers.loss import InfogainLoss
from ....proto.schema import enum_name
from ..submodules import Held
from ..syntax import call, unless
from .base import Site, emits


def _counting(layer: Layer, default: str) -> dict[str, object]:
    """The arguments for a loss_param."""
    options, mode = layer.param.loss_param, default
    if options.HasField("normalization"):
        mode = enum_name(options, "normalization")
    elif options.HasField("normalize"):
        mode = "VALID" if options.normalize else "BATCH_SIZE"
    ignored = options.ignore_label if options.HasField("ignore_label") else None
    return {"ignore_label": ignored, "normalization": unless(default, mode)}


@emits("SoftmaxWithLoss", "InfogainLoss")
def log_loss(layer: Classifying, site: Site) -> str:
    kind, bottoms, axis = "softmax_loss", list(site.bottoms), layer.class_axis
    if isinstance(layer, InfogainLoss):
        kind = "infogain_loss"
        if len(bottoms) == 2:
            matrix = Held("weight", layer.matrix, layer.matrix)
            bottoms.append(call(site.module(call("Stored", *layer.matrix.shape), [matrix])))
    loss = call(kind, *bottoms, axis=unless(1, axis), **_counting(layer, "VALID"))
    return loss if site.tops == 1 else f"{loss}, {site.x}.detach().softmax({axis})"


@emits("SigmoidCrossEntropyLoss")
def sigmoid_loss(layer: Layer, site: Site) -> str:
    return call("sigmoid_loss", *site.bottoms, **_counting(layer, "BATCH_SIZE"))


@emits("MultinomialLogisticLoss")
def logistic_loss(layer: Layer, site: Site) -> str:
    return call("logistic_loss", *site.bottoms)


@emits("HingeLoss")
def hinge_loss(layer: Layer, site: Site) -> str:
    squared = enum_name(layer.param.hinge_loss_param, "norm") == "L2"
    return call("hinge_loss", *site.bottoms, power=2 if squared else None)


@emits("EuclideanLoss")
def euclidean_loss(layer: Layer, site: Site) -> str:
    return call("euclidean_loss", *site.bottoms)


@emits("ContrastiveLoss")
def contrastive_loss(layer: Layer, site: Site) -> str:
    options = layer.param.contrastive_loss_param
    legacy = options.legacy_version or None
    return call("contrastive_loss", *site.bottoms, margin=options.margin, legacy=legacy)


@emits("SmoothL1Loss")
def smooth_l1_loss(layer: Layer, site: Site) -> str:
    sigma = unless(1, layer.param.smooth_l1_loss_param.sigma)
    return call("smooth_l1_loss", *site.bottoms, sigma=sigma)


@emits("Accuracy")
def accuracy(layer: Classifying, site: Site) -> str:
    k, axis = unless(1, layer.param.accuracy_param.top_k), unless(1, layer.class_axis)
    return ", ".join(
        call(kind, *site.bottoms, k=k, axis=axis, ignore_label=layer.ignored)
        for kind in ("top_k_accuracy", "class_accuracies")[: site.tops]
    )
