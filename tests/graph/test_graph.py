"""Wiring, rules, shared parameters and loss weights against real Caffe."""

import pytest

from caffe_compat import TEST, TRAIN

from ..compare import both_refuse, net_matches_caffe
from ..nets import chain, conv, dims, inputs, layer, linear, pool

X = inputs(x=(3, 4), t=(3, 4))
LOSS = layer("EuclideanLoss", "y t -> loss")
SHARED = 'param { name: "w" } param { name: "b" }'

# fmt: off
NETS = {
    "residual": inputs(x=(2, 3, 5, 5), t=(2, 4)) + conv("x -> a", 3, "kernel_size: 3 pad: 1 bias_term: false") + chain("a")
        + conv("a -> b", 3) + layer("Eltwise", "a b -> c") + chain("c", "relu") + pool("c -> d") + linear("d -> y", 4) + LOSS,
    "one blob read twice by one layer": X + linear("x -> a", 4) + layer("Eltwise", "a a -> y", "eltwise_param { operation: PROD }") + LOSS,
    "outputs sorted by name": X + linear("x -> z", 2) + linear("x -> B", 2) + linear("x -> y", 4) + LOSS,
    "shared weights": X + linear("x -> a", 4, SHARED) + linear("a -> y", 4, SHARED) + LOSS,
    "shared with another shape": X + linear("x -> a", 2, 'param { name: "w" }') + linear("a -> y", 4, 'param { name: "w" share_mode: PERMISSIVE }') + LOSS,
    "shared statistics": X + "".join(layer("BatchNorm", w, 'param { name: "m" } param { name: "v" } param { name: "f" }') for w in ("x -> y", "t -> u")),
    "frozen weights": X + linear("x -> a", 4, "param { lr_mult: 0 }") + linear("a -> y", 4, "param { lr_mult: 0 } param { lr_mult: 0 }") + LOSS,
    "forced through frozen weights": "force_backward: true\n" + X + linear("x -> a", 4, "param { lr_mult: 0 }") + linear("a -> y", 4, "propagate_down: false") + LOSS,
    "blocked": X + linear("x -> a", 4) + linear("a -> y", 4, "propagate_down: false") + LOSS,
    "one branch blocked": X + linear("x -> a", 4) + linear("a -> b", 4) + layer("Eltwise", "a b -> y", "propagate_down: [false, true]") + LOSS,
    "weight on an output": X + linear("x -> y", 4, "loss_weight: 0.5"),
    "weight on a blob that is read": X + linear("x -> a", 4, "loss_weight: 0.5") + linear("a -> y", 4) + LOSS,
    "loss switched off": X + linear("x -> y", 4, "loss_weight: -1") + layer("EuclideanLoss", "y t -> loss", "loss_weight: 0"),
    "names that repeat or are awkward": X + linear("x -> a", 4, name="a.b") + linear("a -> b", 4, name="a.b") + linear("b -> y", 4, name="keys") + LOSS,
    "inline blobs": X + layer("Bias", "x -> a", f"blobs {{ {dims([4])} data: [1, 2, 3, 4] }}") + linear("a -> y", 4) + LOSS,
    "input_dim": 'input: "x" input_dim: [2, 3, 4, 4]\n' + conv("x -> y", 2),
    "input_shape": 'input: "x" input: "t" input_shape { dim: [3, 4] } input_shape { dim: [3, 4] }\n' + linear("x -> y", 4) + LOSS,
    "V0 layers": """input: "x" input_dim: [2, 3, 5, 5]
        layers { layer { name: "pad" type: "padding" pad: 2 } bottom: "x" top: "p" }
        layers { layer { name: "c" type: "conv" num_output: 3 kernelsize: 3 stride: 2 group: 3 biasterm: false blobs_lr: 2 weight_filler { type: "xavier" } } bottom: "p" top: "c" }
        layers { layer { name: "n" type: "lrn" local_size: 3 alpha: 0.1 beta: 0.5 } bottom: "c" top: "n" }
        layers { layer { name: "q" type: "pool" pool: AVE kernelsize: 2 stride: 2 } bottom: "n" top: "q" }
        layers { layer { name: "d" type: "dropout" dropout_ratio: 0.1 } bottom: "q" top: "q" }
        layers { layer { name: "i" type: "innerproduct" num_output: 2 weight_filler { type: "gaussian" } } bottom: "q" top: "i" }""",
    "V1 layers": """input: "x" input_dim: [2, 3, 4, 4] input: "t" input_dim: [2, 1, 1, 1]
        layers { name: "c" type: INNER_PRODUCT bottom: "x" top: "c" blobs_lr: [0, 2] weight_decay: 1 param: "w"
                 inner_product_param { num_output: 1 weight_filler { type: "xavier" } } }
        layers { name: "r" type: TANH bottom: "c" top: "c" }
        layers { name: "l" type: EUCLIDEAN_LOSS bottom: "c" bottom: "t" top: "l" }""",
}
# fmt: on


@pytest.mark.parametrize("name", NETS)
def test_net(name):
    net_matches_caffe(NETS[name])


RULES = [
    "include { phase: TRAIN }",
    "exclude { phase: TRAIN }",
    'include { stage: "a" stage: "b" }',
    'include { stage: "a" } include { min_level: 2 }',
    'include { not_stage: "a" phase: TEST }',
    'exclude { min_level: 1 max_level: 1 } exclude { stage: "b" }',
    "include { }",
]


@pytest.mark.parametrize("phase", [TRAIN, TEST])
@pytest.mark.parametrize(("level", "stages"), [(0, []), (1, ["a"]), (2, ["b"]), (-1, ["b", "a"])])
def test_rules(phase, level, stages):
    layers = "".join(layer("ReLU", f"x -> y{i}", rule) for i, rule in enumerate(RULES))
    net_matches_caffe(inputs(x=(2,)) + layers, phase, level, stages)


@pytest.mark.parametrize(
    ("layers", "cause"),
    [
        (linear("xx -> y", 4), 'bottom "xx"'),
        (
            linear("x -> a", 4, "include { phase: TEST }") + linear("a -> y", 4),
            'bottom "a" in this phase, level and stage',
        ),
        (linear("x -> t", 4), 'top "t" is already produced'),
        (linear("x -> y", 4) + layer("ReLU", "x -> x"), "also read elsewhere"),
        (linear("x -> y", 4, "include { phase: TRAIN } exclude { phase: TEST }"), "not both"),
        (linear("x -> y", 4, "loss_weight: [1, 1]"), "one loss_weight for each top"),
        (linear("x -> y", 4, "propagate_down: [true, true]"), "one propagate_down"),
        (linear("x -> y", 4, "param { } param { } param { }"), "3 param entries"),
        (
            linear("x -> a", 2, SHARED) + linear("a -> y", 4, SHARED),
            '4 x 2 here, but 2 x 4 in layer "innerproduct_a"',
        ),
        (
            "".join(linear(f"x -> y{m}", 4, f'param {{ name: "w" lr_mult: {m} }}') for m in (1, 2)),
            "already has lr_mult 1",
        ),
        ('layers { name: "old" type: RELU bottom: "x" top: "y" }', "cannot mix"),
    ],
)
def test_refusal(layers, cause):
    both_refuse(X + layers, cause)


def test_a_layer_may_work_in_place_on_a_loss_whose_weight_is_not_stated():
    text = inputs(x=(2, 3), y=(2, 3)) + layer("EuclideanLoss", "x y -> loss")
    net_matches_caffe(text + layer("Power", "loss -> loss", "power_param { scale: 2 }"))
