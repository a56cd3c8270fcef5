"""Activations, and other arithmetic without blobs."""

from ....layers.arithmetic import Eltwise
from ....layers.base import Layer
from ....layers.neuron import Dropout, Logarithmic
from ....proto.schema import Message, enum_name
from ..syntax import call, literal, unless, weighted_sum
from .base import Site, emits

_PLAIN = {"Sigmoid": "nn.Sigmoid", "TanH": "nn.Tanh", "BNLL": "nn.Softplus"}


@emits(*_PLAIN)
def plain(layer: Layer, site: Site) -> str:
    return site.through(_PLAIN[layer.param.type])


@emits("ReLU")
def relu(layer: Layer, site: Site) -> str:
    slope = layer.param.relu_param.negative_slope
    return site.through("nn.LeakyReLU", slope) if slope else site.through("nn.ReLU")


@emits("ReLU6")
def relu6(layer: Layer, site: Site) -> str:
    if slope := layer.param.relu6_param.negative_slope:
        return f"{site.through('nn.LeakyReLU', slope)}.clamp(max=6)"
    return site.through("nn.ReLU6")


@emits("ELU")
def elu(layer: Layer, site: Site) -> str:
    return site.through("nn.ELU", alpha=unless(1, layer.param.elu_param.alpha))


@emits("Swish")
def swish(layer: Layer, site: Site) -> str:
    if (beta := layer.param.swish_param.beta) == 1:
        return site.through("nn.SiLU")
    return f"{site.x} * torch.sigmoid({literal(beta)} * {site.x})"


@emits("Clip")
def clip(layer: Layer, site: Site) -> str:
    return call(f"{site.x}.clamp", layer.param.clip_param.min, layer.param.clip_param.max)


@emits("Threshold")
def threshold(layer: Layer, site: Site) -> str:
    return f"({site.x} > {literal(layer.param.threshold_param.threshold)}).type_as({site.x})"


@emits("AbsVal")
def absolute(layer: Layer, site: Site) -> str:
    return f"{site.x}.abs()"


def _affine(options: Message, site: Site) -> str:
    return weighted_sum([(options.scale, site.x), *[(options.shift, "")] * (options.shift != 0)])


@emits("Power")
def power(layer: Layer, site: Site) -> str:
    options = layer.param.power_param
    base = _affine(options, site)
    if options.power == 1:
        return base if base != site.x else f"{base}.clone()"
    return call(f"{base if base == site.x else f'({base})'}.pow", options.power)


@emits("Exp")
def exp(layer: Logarithmic, site: Site) -> str:
    base, argument = layer.options.base, _affine(layer.options, site)
    return f"torch.exp({argument})" if base == -1 else f"torch.pow({literal(base)}, {argument})"


@emits("Log")
def log(layer: Logarithmic, site: Site) -> str:
    natural, base = f"torch.log({_affine(layer.options, site)})", layer.options.base
    return natural if base == -1 else f"{natural} / {call('math.log', base)}"


@emits("Dropout")
def dropout(layer: Dropout, site: Site) -> str:
    y = site.in_phase(site.module(call("nn.Dropout", layer.ratio)))
    return y if layer.scale_train else f"{y} * {literal(1 - layer.ratio)}"


@emits("Softmax")
def softmax(layer: Layer, site: Site) -> str:
    return site.through("nn.Softmax", dim=layer.param.softmax_param.axis)


@emits("Eltwise")
def eltwise(layer: Eltwise, site: Site) -> str:
    if layer.operation == "SUM":
        return weighted_sum(zip(layer.coefficients, site.bottoms, strict=True))
    if layer.operation == "MAX":
        return call("eltwise_max", *site.bottoms)
    return " * ".join(site.bottoms) if len(site.bottoms) == 2 else call("math.prod", site.bottoms)


@emits("Axpy")
def axpy(layer: Layer, site: Site) -> str:
    a, x, y = site.bottoms
    if len(site.shapes[0]) != len(site.shapes[1]):
        return f"aligned({a}.flatten(1), {x}, 0) * {x} + {y}"
    return f"{a} * {x} + {y}"


@emits("MVN")
def mvn(layer: Layer, site: Site) -> str:
    options = layer.param.mvn_param
    first_axis = 1 if options.across_channels else 2
    if options.normalize_variance:
        return call("standardize", site.x, first_axis=first_axis, eps=options.eps)
    return call("subtract_mean", site.x, first_axis=first_axis)


@emits("Reduction")
def reduction(layer: Layer, site: Site) -> str:
    options = layer.param.reduction_param
    fold = {"SUM": "sum", "ASUM": "abs().sum", "SUMSQ": "square().sum", "MEAN": "mean"}
    y = f"{site.x}.flatten({options.axis}).{fold[enum_name(options, 'operation')]}(-1)"
    return y if options.coeff == 1 else f"{y} * {literal(options.coeff)}"


@emits("ArgMax")
def argmax(layer: Layer, site: Site) -> str:
    options = layer.param.argmax_param
    if options.HasField("axis"):
        return f"{call('top_k', site.x, options.top_k, options.axis)}[{options.out_max_val:d}]"
    return call("item_top_k", site.x, options.top_k, with_values=options.out_max_val or None)


@emits("LSTMUnit")
def lstm_unit(layer: Layer, site: Site) -> str:
    return "lstm_unit({}, {}, {}.detach()[..., None])".format(*site.bottoms)
