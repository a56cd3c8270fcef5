"""Seeded random ONNX graphs, put through `convert`. tools/sweep_onnx.py runs many."""

import math
import random
from contextlib import suppress

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper

from caffe_compat import TEST, CaffeError
from caffe_compat.convert import convert
from caffe_compat.convert.verify import blobs_of
from caffe_compat.load import load_net


class Invalid(Exception):
    """ONNX or its runtime does not take the node that was drawn."""


def run(model, x):
    options = onnxruntime.SessionOptions()
    options.log_severity_level, options.intra_op_num_threads = 4, 1
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    try:
        onnx.shape_inference.infer_shapes(model, strict_mode=True)
        session = onnxruntime.InferenceSession(model.SerializeToString(), options)
        return session.run(None, {"x": x})
    except Exception as error:
        raise Invalid(error) from None


class Graph(random.Random):
    def __init__(self, seed):
        super().__init__(seed)
        self.opset = self.choice([7, 9, 10, 11, 12, 13, 13, 17, 18, 21])
        image = self.choice([1, 2, 4, 4, 8]), self.randint(4, 8), self.randint(4, 8)
        self.batch = self.choice([1, 2, "N", "N"])
        self.shapes = {"x": (2 if self.batch == 2 else 1, *image)}
        self.nodes, self.stored = [], {}
        for _ in range(self.randint(2, 7)):
            names = list(self.shapes)
            x = names[-1] if self.random() < 0.7 else self.choice(names)
            with suppress(Invalid):
                self.choice(STEPS)(self, x, self.shapes[x])
        *earlier, last = self.shapes
        self.outputs = [last, *(name for name in earlier[1:] if self.random() < 0.25)]

    def model(self, outputs, *more):
        x = helper.make_tensor_value_info("x", 1, [self.batch, *self.shapes["x"][1:]])
        ends = list(map(helper.make_empty_tensor_value_info, outputs))
        stored = [numpy_helper.from_array(array, name) for name, array in self.stored.items()]
        graph = helper.make_graph([*self.nodes, *more], "net", [x], ends, stored)
        opsets = [helper.make_opsetid("", self.opset)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def noise(self, shape, low=-1, high=1):
        values = np.random.default_rng(self.getrandbits(32)).uniform(low, high, shape)
        return np.asarray(values, np.float32)

    def weights(self, *shape):
        """Some are used again, as after an optimiser has merged equal ones."""
        alike = [k for k, x in self.stored.items() if x.shape == shape and x.dtype == np.float32]
        if alike and self.random() < 0.4:
            return self.choice(alike)
        return self.noise(shape, 0.2)

    def name(self, value):
        if isinstance(value, str):
            return value
        array, name = np.asarray(value), f"c{len(self.stored)}"
        self.stored[name] = array.astype(np.float32) if array.dtype.kind == "f" else array
        return name

    def add(self, kind, *inputs, outputs=1, **options):
        """An option goes as an attribute or as an input, whichever this opset has."""
        if not onnx.defs.has(kind, self.opset):
            raise Invalid
        schema = onnx.defs.get_schema(kind, self.opset)
        later = [options.get(x.name, "") for x in schema.inputs[len(inputs) :]]
        while later and isinstance(later[-1], str) and not later[-1]:
            later.pop()
        attributes = {k: x for k, x in options.items() if k in schema.attributes}
        names = [f"t{len(self.nodes)}:{i}" for i in range(outputs)]
        node = helper.make_node(kind, map(self.name, [*inputs, *later]), names, **attributes)
        results = run(self.model(names, node), self.noise(self.shapes["x"]))
        if not all(0 < y.size < 5000 and y.ndim < 6 and np.abs(y).max() < 1e3 for y in results):
            raise Invalid
        self.nodes.append(node)
        self.shapes |= {name: y.shape for name, y in zip(names, results, strict=True)}
        return names[0]

    def axis(self, shape):
        if not shape:
            raise Invalid
        axis = self.randrange(self.random() < 0.9 and len(shape) > 1, len(shape))
        return axis - len(shape) * (self.opset > 10 and self.random() < 0.4)

    def ints(self, count, low, high):
        return [self.randint(low, high) for _ in range(count)]

    def broadcast(self, shape):
        return [self.choice([1, n]) for n in shape[1:]][self.choice([0, 0, 0, 1, 2, 9]) :]


def activation(g, x, shape):
    kinds = "Relu Relu LeakyRelu Elu Selu Sigmoid Tanh Softplus Softsign HardSigmoid HardSwish Mish"
    kind = g.choice([*kinds.split(), "Gelu", "Abs", "Neg", "Identity", "Dropout"])
    y = g.add(kind, x, **g.choice([{}, {"alpha": 0.3}]))
    if kind == "Sigmoid":
        g.add("Mul", x, y)


def clip(g, x, shape):
    bounds = {"min": 0.0, "max": 0.6}, {"min": 0.0, "max": 6.0}, {"min": -0.3}, {"max": 0.2}
    g.add("Clip", x, **g.choice(bounds))


def with_constant(g, x, shape):
    kind = g.choice(["Add", "Add", "Sub", "Mul", "Mul", "Div", "Max", "Min", "PRelu", "Pow"])
    operands = [x, 2.0 if kind == "Pow" else g.weights(*g.broadcast(shape))]
    g.add(kind, *(g.sample(operands, 2) if kind in ("Add", "Sub", "Mul") else operands))


def with_tensor(g, x, shape):
    other = g.choice([name for name, each in g.shapes.items() if len(each) == len(shape)])
    g.add(g.choice(["Add", "Add", "Sub", "Mul", "Max", "Min", "Mean"]), *g.sample([x, other], 2))


def window(g, shape):
    rank = len(shape) - 2
    if rank < 1:
        raise Invalid
    kernel = g.ints(rank, 1, 3)
    pads = {"pads": [g.randrange(size) for size in kernel * 2]}
    pads = g.choice([{}, pads, pads, {"auto_pad": g.choice(["SAME_UPPER", "SAME_LOWER"])}])
    return {"kernel_shape": kernel, "strides": g.ints(rank, 1, 2), **pads}


def convolution(g, x, shape):
    options = window(g, shape)
    group, kernel = g.choice([1, 1, shape[1]]), options["kernel_shape"]
    if "auto_pad" not in options and g.random() < 0.3:
        options["dilations"] = g.ints(len(kernel), 1, 2)
    each = shape[1] // group if g.random() < 0.6 else 2
    bias = [g.weights(each * group)][: g.randint(0, 1)]
    if g.random() < 0.7:
        kind, weight = "Conv", g.noise((each * group, shape[1] // group, *kernel))
    else:
        kind, weight = "ConvTranspose", g.noise((shape[1], each, *kernel))
        options["output_padding"] = [g.randrange(stride) for stride in options["strides"]]
    g.add(kind, x, weight, *bias, group=group, **options)


def pooling(g, x, shape):
    kind = g.choice(["", "", "", "Global"]) + g.choice(["MaxPool", "AveragePool"])
    options = window(g, shape) | {"count_include_pad": g.randint(0, 1)}
    g.add(kind, x, ceil_mode=int("auto_pad" not in options and g.randint(0, 1)), **options)


def normalization(g, x, shape):
    if len(shape) < 2:
        raise Invalid
    vectors, axis = [g.weights(shape[1]) for _ in range(4)], g.axis(shape)
    match g.randrange(6):
        case 0 | 1:
            g.add("BatchNormalization", x, *vectors)
        case 2:
            g.add("InstanceNormalization", x, *vectors[:2], epsilon=0.01)
        case 3:
            g.add("LayerNormalization", x, g.weights(*shape[axis:]), axis=axis, epsilon=0.01)
        case 4:
            g.add("LRN", x, size=3, alpha=0.5, bias=g.choice([1.0, 2.0]))
        case 5:
            g.add("LpNormalization", g.add("Sigmoid", x), axis=axis)


def softmax(g, x, shape):
    g.add(g.choice(["Softmax", "Softmax", "LogSoftmax"]), x, axis=g.axis(shape))


def reduction(g, x, shape):
    axes = list({axis % len(shape): axis for axis in (g.axis(shape), g.axis(shape))}.values())
    kind = g.choice(["Mean", "Mean", "Sum", "Max", "Min", "L2"])
    y = g.add(f"Reduce{kind}", x, axes=axes, keepdims=int(g.random() < 0.7))
    g.add(g.choice(["Mul", "Sub", "Add"]), x, y)


def product(g, x, shape):
    size = shape[g.axis(shape[-1:])]
    match g.randrange(3):
        case 0:
            g.add("MatMul", x, g.weights(size, 3))
        case 1:
            weight, bias = g.weights(3, math.prod(shape[1:])), g.weights(3)
            g.add("Gemm", g.add("Flatten", x), weight, bias, transB=1, beta=g.choice([1.0, 0.5]))
        case 2:
            order = [*range(len(shape) - 2), len(shape) - 1, len(shape) - 2]
            g.add("MatMul", x, g.add("Transpose", x, perm=order))


def transpose(g, x, shape):
    g.axis(shape)
    kept = g.random() < 0.9
    order = [0][:kept] + g.sample(range(kept, len(shape)), len(shape) - kept)
    g.add("Transpose", x, perm=order)


def reshape(g, x, shape):
    axis = g.axis(shape) % len(shape)
    match g.randrange(5):
        case 0:
            g.add("Flatten", x, axis=axis)
        case 1:
            g.add("Reshape", x, [0] * axis + [-1])
        case 2:
            g.add("Reshape", x, [0] * axis + [2, -1, *shape[axis + 1 :]])
        case 3:
            g.add("Unsqueeze", x, axes=[g.axis((*shape, 1))])
        case 4:
            g.add("Squeeze", x, axes=[axis])


def cut(g, x, shape):
    axis = g.axis(shape)
    size = shape[axis]
    match g.randrange(3):
        case 0:
            span = {"starts": [g.randint(-size, size)], "ends": [g.choice([-1, size - 1, 2**62])]}
            g.add("Slice", x, axes=[axis], steps=[g.choice([1, 1, 2, -1])], **span)
        case 1:
            g.add("Split", x, axis=axis, split=[size // 2, size - size // 2], outputs=2)
        case 2:
            g.add("Gather", x, g.choice([size - 1, g.ints(3, 0, size - 1)]), axis=axis)


def join(g, x, shape):
    other = g.choice([name for name, each in g.shapes.items() if each == shape])
    g.add("Concat", x, other, axis=g.axis(shape))


def pad(g, x, shape):
    sides = [g.randint(0, 2) * (axis > 1) for _ in "ab" for axis in range(len(shape))] or [0]
    value = g.choice([{}, {}, {"value": 0.5, "constant_value": 0.5}])
    g.add("Pad", x, pads=sides, mode=g.choice(["constant", "constant", "reflect", "edge"]), **value)


def resize(g, x, shape):
    factor = g.choice([2.0, 2.0, 3.0, 1.5, 0.5])
    how = g.choice(["half_pixel", "pytorch_half_pixel", "align_corners", "asymmetric"])
    options = {"scales": [1.0, 1.0] + [factor] * (len(shape) - 2), "roi": np.zeros(0)}
    options |= {"coordinate_transformation_mode": how, "mode": g.choice(["nearest", "linear"])}
    g.add("Resize" if g.opset > 9 else "Upsample", x, nearest_mode="floor", **options)


def rearrange(g, x, shape):
    repeats = [1, *g.ints(len(shape) - 1, 1, 2)]
    g.add(g.choice(["DepthToSpace", "SpaceToDepth", "Tile"]), x, blocksize=2, repeats=repeats)


STEPS = [
    *[activation, with_constant, with_tensor, convolution, transpose] * 2,
    *(clip, pooling, normalization, softmax, reduction, product),
    *(reshape, cut, join, pad, resize, rearrange),
]


def verdict(seed, target="caffe", judge=None):
    """Whether it passed, was refused for want of a layer, or what else; and any message.

    `judge` runs the files that were written, from an input to the outputs by name.
    """
    graph = Graph(seed)
    model = graph.model(graph.outputs)
    onnx.save(model, "model.onnx")
    try:
        net, *weights = convert("model.onnx", "net.prototxt", runtime=target).files
    except CaffeError as error:
        return "refused" if "can cut the model short" in str(error) else "failed", str(error)
    shape, loaded = graph.shapes["x"], load_net(net, weights, TEST)
    x = graph.noise(shape, -2, 2)
    trials = {"as declared": (x, judge(x, *weights) if judge else blobs_of(loaded, {"x": x}))}
    for batch in range(2, 12) if graph.batch == "N" else ():
        with suppress(CaffeError, RuntimeError):  # the net may refuse another batch size
            x = graph.noise((batch, *shape[1:]), -2, 2)
            trials[f"at a batch of {batch}"] = x, blobs_of(loaded, {"x": x})
    for when, (x, results) in trials.items():
        with suppress(Invalid):
            for name, wanted in zip(graph.outputs, run(model, x), strict=True):
                result, slack = results[name], 1e-4 * max(np.abs(wanted).max(), 1)
                if result.size != wanted.size or not np.allclose(
                    result.flat, wanted.flat, 0, slack
                ):
                    return "wrong", f'"{name}", {when}'
    return "passed", ""
