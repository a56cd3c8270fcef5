"""Nets that exercise every fusion, on odd shapes and channel counts."""

from caffe_compat.engine.proof import Proven
from caffe_compat.layers.base import Layer

from ..nets import AUGMENTED, FILLED, SMALL_NET, chain, conv, data, layer, linear, pool

LOSS = layer("Accuracy", "score label -> accuracy") + layer(
    "SoftmaxWithLoss", "score label -> loss"
)
SHARED = 'param { name: "w" } param { name: "b" }'
SIGNED = layer(
    "Scale",
    "b -> b",
    'scale_param { filler { type: "gaussian" sparse: 24 } bias_term: true bias_filler { value: 0.3 } }',
)
# Wide enough for many values to lie beyond each bound.
WIDE = layer("Scale", "b -> b", "scale_param { filler { value: 5 } bias_term: true }")
CLIP = layer("Clip", "b -> b", "clip_param { min: -0.5 max: 1.5 }")


def net(body, transform=AUGMENTED, loss=LOSS):
    """`body` makes "a" from "data"."""
    return data(transform, batch=5) + body + linear("a -> score", 4) + loss


def after_convolution(parts, channels=5):
    return net(conv("data -> a", channels) + chain("a", parts))


_LETTERS = {"Convolution": "C", "Deconvolution": "C", "InnerProduct": "I", "BatchNorm": "N", "Scale": "S", "Eltwise": "+", "ReLU": "R", "ReLU6": "6", "Clip": "K", "Pooling": "P", "Dropout": "D", "LRN": "L", "Data": "<", "SoftmaxWithLoss": ">"}  # fmt: skip


def fused(runner):
    """The fast nodes in use, as a word each with a letter for each layer."""
    runs = [node.operation for node in runner.graph.nodes if isinstance(node.operation, Proven)]
    runs = [run for run in runs if not run.fault and not isinstance(run.fast, Layer)]
    return " ".join("".join(_LETTERS[each.param.type] for each in run.layers) for run in runs)


# fmt: off
NETS = {
    "small": SMALL_NET,
    "whole chain": after_convolution("norm scale relu drop", 48),
    "wide chain": after_convolution("norm scale relu", 130),
    "norm alone": after_convolution("norm", 1),
    "frozen norm": after_convolution("frozen scale leaky drop"),
    "scale without shift": after_convolution("norm gain leaky"),
    "bias, relu and dropout": after_convolution("relu drop", 20),
    "chain out of order": net(conv("data -> b", 3) + layer("ReLU", "b -> a") + chain("a", "drop norm drop scale")),
    "chain on the data": net(layer("BatchNorm", "data -> a") + chain("a", "scale relu"), "mean_value: [1, 2, 3]"),
    "large mean": net(layer("BatchNorm", "data -> a") + chain("a", "scale"), "mean_value: -30000 mirror: true"),
    "nothing learned in the chain": net(conv("data -> a", 4, extra="param { lr_mult: 1 } param { lr_mult: 0 }") + layer("Scale", "a -> a", "param { lr_mult: 0 }") + chain("a", "relu")),
    "frozen convolution": net(conv("data -> b", 4) + conv("b -> a", 4, extra="param { lr_mult: 0 }") + chain("a", "relu")),
    "pool before the chain": net(conv("data -> b", 6) + pool("b -> a") + chain("a")),
    "pool within the chain": net(conv("data -> b", 32) + chain("b", "norm") + SIGNED + chain("b", "relu") + pool("b -> a", "kernel_size: 3 stride: 2 pad: 1") + chain("a", "drop")),
    "pool after a frozen norm": net(conv("data -> b", 32) + chain("b", "frozen") + SIGNED + chain("b", "leaky") + pool("b -> a")),
    "pool after a folding relu": net(conv("data -> b", 3) + layer("ReLU", "b -> b", "relu_param { negative_slope: -1 }") + pool("b -> a")),
    "overlapping pools": net(conv("data -> b", 3) + pool("b -> c", "kernel_size: 3 stride: 2 pad: 1") + pool("c -> a", "kernel_h: 2 kernel_w: 3 pad_w: 2 pad_h: 0"), "scale: 0.01"),
    "ties in a pool": net(conv("data -> b", 131, "kernel_size: 1") + chain("b", "relu") + pool("b -> a", "kernel_size: 3 stride: 2 round_mode: FLOOR")),
    "grouped, strided, dilated": net(conv("data -> b", 6, "kernel_size: 2 group: 3 dilation: 2") + conv("b -> a", 4, "kernel_size: 3 stride: 2 pad: 1 group: 2")),
    "deconvolution": net(conv("data -> b", 4) + layer("Deconvolution", "b -> a", f"convolution_param {{ num_output: 2 group: 2 kernel_size: 4 stride: 2 pad: 1 {FILLED} }}") + chain("a", "relu")),
    "fully connected": net(linear("data -> b", 33, options="transpose: true") + chain("b", "relu drop") + linear("b -> a", 7) + chain("a", "norm scale")),
    "three axes": net(conv("data -> b", 4) + layer("Flatten", "b -> a", "flatten_param { axis: 2 }") + chain("a")),
    "residual": net(conv("data -> b", 4) + chain("b", "norm relu") + conv("b -> c", 4) + chain("c", "norm scale") + layer("Eltwise", "b c -> a") + chain("a", "relu")),
    "residual first, then dropout": net(conv("data -> b", 19) + conv("b -> c", 19) + chain("c", "norm scale") + layer("Eltwise", "c b -> c") + chain("c", "leaky drop") + pool("c -> a")),
    "residual after a frozen norm": net(conv("data -> b", 3) + conv("b -> c", 3) + chain("c", "frozen scale") + layer("Eltwise", "b c -> a") + chain("a", "relu")),
    "residual after a bias": net(linear("data -> b", 7) + linear("b -> c", 7) + layer("Eltwise", "c b -> a") + layer("ReLU", "a -> a", "relu_param { negative_slope: -0.5 }")),
    "sums on their own": net(conv("data -> b", 3) + layer("TanH", "b -> c") + layer("Eltwise", "c data -> d") + chain("d", "relu") + layer("Eltwise", "d d -> e", "propagate_down: [true, false]") + layer("Eltwise", "e b -> a", "eltwise_param { coeff: [1, -2] }")),
    "relu6, pool and dropout": net(conv("data -> b", 5) + chain("b", "norm") + WIDE + layer("ReLU6", "b -> b") + pool("b -> a") + chain("a", "drop")),
    "relu6 and dropout after a sum": net(conv("data -> c", 3) + conv("c -> d", 3) + chain("d", "norm") + WIDE.replace('"b"', '"d"') + layer("Eltwise", "c d -> a") + layer("ReLU6", "a -> a") + chain("a", "drop")),
    "clip, dropout and pool": net(conv("data -> b", 5) + chain("b", "norm") + CLIP + chain("b", "drop") + conv("b -> c", 2) + CLIP.replace('"b"', '"c"') + pool("c -> a")),
    "relu6 for Caffe 1.0": net(conv("data -> b", 5) + chain("b", "norm") + WIDE + chain("b", "relu") + layer("Power", "b -> c", "power_param { shift: -3 }") + chain("c", "relu") + layer("Eltwise", "b c -> a", "eltwise_param { coeff: [1, -1] }")),
    "nearly relu6": net(conv("data -> b", 2) + WIDE + chain("b", "relu") + layer("Power", "b -> c", "power_param { shift: -3 }") + chain("c", "relu") + layer("Eltwise", "c b -> a", "eltwise_param { coeff: [1, -1] }")),
    "leaky relu6": net(conv("data -> a", 2) + layer("ReLU6", "a -> a", "relu6_param { negative_slope: 0.1 }")),
    "lrn": net(conv("data -> b", 13) + layer("LRN", "b -> c", "lrn_param { alpha: 2 k: 1.5 }") + conv("c -> d", 2) + layer("LRN", "d -> a", "lrn_param { local_size: 7 alpha: 3 beta: 0.6 }")),
    "one output": net(linear("data -> b", 1) + linear("b -> a", 1, options="transpose: true") + chain("a", "gain")),
    "shared": net(conv("data -> b", 3, extra=SHARED) + chain("b", "relu") + conv("b -> a", 3, extra=SHARED)),
    "shared with another shape": net(conv("data -> b", 6, "kernel_size: 1", 'param { name: "w" }') + conv("b -> a", 3, "kernel_size: 1", 'param { name: "w" share_mode: PERMISSIVE }')),
    "blocked and weighted": net(conv("data -> b", 2, extra="loss_weight: 0.001") + layer("ReLU", "b -> c") + conv("c -> a", 2) + layer("Scale", "a -> a", "propagate_down: false")),
    "unfused layers": net(conv("data -> b", 4) + layer("LRN", "b -> c", "lrn_param { norm_region: WITHIN_CHANNEL }") + pool("c -> d", "pool: AVE kernel_size: 3 stride: 2") + layer("TanH", "d -> e") + layer("Concat", "d e -> a")),
    "two losses": net(conv("data -> a", 2), loss=layer("SoftmaxWithLoss", "score label -> one", "loss_weight: 0.3 loss_param { normalization: NONE }") + layer("SoftmaxWithLoss", "score label -> two", "loss_param { ignore_label: 1 }")),
    "rarer layers": net(conv("data -> b", 4) + layer("PReLU", "b -> b") + layer("Slice", "b -> c d") + layer("MVN", "c -> e") + layer("ELU", "d -> f") + layer("Eltwise", "e f -> g", "eltwise_param { operation: MAX }") + layer("ShuffleChannel", "g -> h") + layer("SPP", "h -> a", "spp_param { pyramid_height: 2 }"), loss=layer("HingeLoss", "score label -> loss")),
    "recurrent": net(layer("Embed", "label -> b", f"embed_param {{ input_dim: 4 num_output: 3 {FILLED} }}") + layer("Reshape", "b -> x", "reshape_param { shape { dim: [5, 1, 3] } }") + layer("DummyData", "-> cont", "dummy_data_param { shape { dim: [5, 1] } data_filler { value: 1 } }") + layer("LSTM", "x cont -> a", f"recurrent_param {{ num_output: 3 {FILLED} }}") + layer("Silence", "data ->")),
    "filtered": data(AUGMENTED, batch=9) + layer("Split", "label -> l keep") + layer("Filter", "data l keep -> x t") + conv("x -> a", 2) + chain("a") + linear("a -> score", 4) + layer("SoftmaxWithLoss", "score t -> loss"),
    "many classes": data(AUGMENTED, batch=5) + linear("data -> score", 700) + LOSS,
}

# What each is fused into on a CPU, and with the kernels.
FUSED = {
    "small": ("CNSRD P I >", "< CNSRD P I >"),
    "whole chain": ("CNSRD I >", "< CNSRD I >"),
    "wide chain": ("CNSR I >", "< CNSR I >"),
    "norm alone": ("CN I >", "< CN I >"),
    "frozen norm": ("CNSRD I >", "< CNSRD I >"),
    "scale without shift": ("CNSR I >", "< CNSR I >"),
    "bias, relu and dropout": ("CRD I >", "< CRD I >"),
    "chain out of order": ("CRD ND S I >", "< CRD ND S I >"),
    "chain on the data": ("NSR I >", "< NSR I >"),
    "large mean": ("NS I >", "< NS I >"),
    "nothing learned in the chain": ("CSR I >", "< CSR I >"),
    "frozen convolution": ("C CR I >", "< C CR I >"),
    "pool before the chain": ("C P NSRD I >", "< CPNSRD I >"),
    "pool within the chain": ("CNSR D I >", "< CNSRPD I >"),
    "pool after a frozen norm": ("CNSR P I >", "< CNSRP I >"),
    "pool after a folding relu": ("CR P I >", "< CR P I >"),
    "overlapping pools": ("C I >", "< CPP I >"),
    "ties in a pool": ("CR P I >", "< CRP I >"),
    "grouped, strided, dilated": ("C C I >", "< C C I >"),
    "deconvolution": ("C CR I >", "< C CR I >"),
    "fully connected": ("IRD INS I >", "< IRD INS I >"),
    "three axes": ("C NSRD I >", "< C NSRD I >"),
    "residual": ("CNR CNS+R I >", "< CNR CNS+R I >"),
    "residual first, then dropout": ("C CNS+RD P I >", "< C CNS+RD P I >"),
    "residual after a frozen norm": ("C CNS+R I >", "< C CNS+R I >"),
    "residual after a bias": ("I I+R I >", "< I I+R I >"),
    "sums on their own": ("C +R + I >", "< C +R + I >"),
    "relu6, pool and dropout": ("CNS6 P D I >", "< CNS6PD I >"),
    "relu6 and dropout after a sum": ("C CNS+6D I >", "< C CNS+6D I >"),
    "clip, dropout and pool": ("CNKD CK P I >", "< CNKD CK P I >"),
    "relu6 for Caffe 1.0": ("CNSR I >", "< CNSR I >"),
    "nearly relu6": ("CSR R I >", "< CSR R I >"),
    "leaky relu6": ("C I >", "< C I >"),
    "lrn": ("C L C L I >", "< C L C L I >"),
    "one output": ("I IS I >", "< I IS I >"),
    "shared": ("CR C I >", "< CR C I >"),
    "shared with another shape": ("C I >", "< C I >"),
    "blocked and weighted": ("C R C S I >", "< C R C S I >"),
    "unfused layers": ("C I >", "< C I >"),
    "two losses": ("C I >", "< C I >"),
    "rarer layers": ("C I", "< C I"),
    "recurrent": ("I >", "< I >"),
    "filtered": ("CNSRD I >", "< CNSRD I >"),
    "many classes": ("I >", "< I >"),
}
# fmt: on
