"""Seeded pycaffe programs, which run here and under real Caffe, and what they show on each.

A program makes two solvers and a net from one random prototxt, and then does random things to
them. It stays clear of the cases in docs/differences.md; the comments here say where.
"""

import json
import math
import random
import sys
import types

import numpy as np

from caffe_compat.alias import answer_to_caffe

from ..nets import GAUSSIAN, conv, dims, inputs, layer, linear

PRELUDE = """
import caffe, numpy as np

class Gain(caffe.Layer):
    def setup(self, bottom, top):
        self.blobs.add_blob(1)
        self.blobs[0].data[...] = 0.5
    def reshape(self, bottom, top):
        top[0].reshape(*bottom[0].shape)
    def forward(self, bottom, top):
        top[0].data[...] = bottom[0].data * self.blobs[0].data
    def backward(self, top, propagate_down, bottom):
        self.blobs[0].diff[...] += (top[0].diff * bottom[0].data).sum()
        bottom[0].diff[...] = top[0].diff * self.blobs[0].data

draw = np.random.RandomState(0)

def edit(array):
    array[...] = 0.7 * array + 0.2 * draw.randn(*array.shape)

def feed(net):
    for name in "x", "t":
        net.blobs[name].data[...] = draw.rand(*net.blobs[name].shape)
    net.blobs["y"].data[...] = draw.randint(3, size=net.blobs["y"].num)

def write(name, text):
    with open(name, "w") as file:
        file.write(text)
"""
SHAPES = {"x": (2, 4, 4), "t": (3,), "y": ()}  # of an item
BATCH = 3
SCALE = f"scale_param {{ bias_term: true bias_filler {GAUSSIAN} }}"
RULES = [
    "momentum: 0.9",
    "momentum: 0.9",
    "",
    'type: "Nesterov" momentum: 0.5',
    'type: "Adam" momentum: 0.9 delta: 0.1',
    'type: "RMSProp" delta: 0.1',
    'type: "AdaGrad" delta: 0.1',
]
POLICIES = ['"fixed"', '"step" stepsize: 2 gamma: 0.5', '"inv" gamma: 0.1 power: 0.75']


class RandomNet:
    def __init__(self, rng):
        self.rng, self.lines = rng, []
        self.layers, self.blobs, self.params = ["input"], ["x", "t"], []
        self.spoilt = []  # Caffe's in-place Scale gets its diff wrong in a second backward pass
        # Without such layers, Caffe's backward needs nothing from a forward pass.
        self.remembers = rng.random() < 0.85
        self.forced = not self.remembers or rng.random() < 0.4
        self.frozen = frozen = rng.random() < 0.15
        if rng.random() < 0.05:
            self.simple("TanH", "x -> x")
        self.add(conv, "x -> c", 3, extra="param { lr_mult: 0 }" * 2 * frozen, params=2)
        top = self.chain("c", with_scale=not frozen)
        if rng.random() < 0.5:
            self.add(conv, f"{top} -> d", 3, params=2)
            operation = rng.choice(["SUM", "PROD"])
            options = f"eltwise_param {{ operation: {operation} }}"
            top = self.simple("Eltwise", f"{top} {self.chain('d')} -> e", options)
        method = rng.choice(["MAX", "AVE"]) if self.remembers else "AVE"
        top = self.simple("Pooling", f"{top} -> p", f"pooling_param {{ pool: {method} kernel_size: 2 stride: 2 }}")  # fmt: skip
        if rng.random() < 0.3:
            reshape = "Reshape", "p -> flat", "reshape_param { shape { dim: [0, -1] } }"
            top = self.simple(*rng.choice([reshape, ("Flatten", "p -> flat")]))
        self.add(linear, f"{top} -> h", 3, params=2)
        top = self.chain("h")
        if rng.random() < 0.2:
            options = 'python_param { module: "__main__" layer: "Gain" }'
            top = self.simple("Python", f"{top} -> g", options, params=1)
        if rng.random() < 0.2:
            self.add(linear, f"{top} -> k", 3, extra='param { name: "w" }', params=2)
            top = "k"
        self.add(linear, f"{top} -> s", 3, extra='param { name: "w" }', params=2)
        self.ends()

    def add(self, write, wiring, *args, params=0, **options):
        name, top = f"l{len(self.layers)}", wiring.split()[-1]
        self.lines.append(write(wiring, *args, name=name, **options))
        self.layers.append(name)
        self.blobs += [top] * (top not in self.blobs)
        self.params += [(name, i) for i in range(params)]
        return top

    def simple(self, kind, wiring, options="", params=0):
        return self.add(
            lambda *args, name: layer(kind, *args, name), wiring, options, params=params
        )

    def chain(self, top, with_scale=True):
        rng, parts = self.rng, []
        if self.remembers and with_scale and top != "h" and rng.random() < 0.4:
            parts += [("BatchNorm", "batch_norm_param { eps: 0.1 }", 0), ("Scale", SCALE, 2)]
        leaky = "ReLU", "relu_param { negative_slope: 0.1 }", 0
        kinds = [("ReLU", "", 0), ("ReLU", "", 0), leaky, ("Sigmoid", "", 0), ("TanH", "", 0)]
        parts.append(rng.choice(kinds + [("PReLU", "", 1)] * self.remembers))
        in_place = rng.random() < 0.7
        fragile = in_place and parts[-1][0] in ("Sigmoid", "TanH")  # in Caffe, by an in-place layer
        if self.remembers and not fragile and rng.random() < 0.3:
            parts.append(("Dropout", "", 0))
        for kind, options, params in parts:
            wiring = f"{top} -> {top if in_place else top + kind[0].lower()}"
            top = self.simple(kind, wiring, options, params)
            self.spoilt += [(self.layers[-1], 0)] * (in_place and kind == "Scale")
        return top

    def ends(self):
        losses = [
            ("EuclideanLoss", "t"),
            ("SoftmaxWithLoss", "y"),
            ("SigmoidCrossEntropyLoss", "t"),
        ]
        chosen = (
            self.rng.sample(losses, self.rng.choice([0, 1, 1, 1, 2, 2])) if self.remembers else []
        )
        self.outputs = [
            self.simple(kind, f"s {target} -> loss{i}", f"loss_weight: {1 / (1 + i)}")
            for i, (kind, target) in enumerate(chosen)
        ]
        if not chosen or self.rng.random() < 0.3:
            self.outputs.append(self.simple("Softmax", "s -> prob"))
        self.flattens_backward = self.forced or bool(chosen and not self.frozen)

    def text(self):
        shapes = {name: (BATCH, *shape) for name, shape in SHAPES.items()}
        source = inputs(**shapes)
        if self.rng.random() < 0.2:
            fillers = (
                f"data_filler {GAUSSIAN} data_filler {{ value: 0.3 }} data_filler {{ value: 1 }}"
            )
            options = f"dummy_data_param {{ {' '.join(map(dims, shapes.values()))} {fillers} }}"
            source = layer("DummyData", "-> x t y", options, "input")
        return "force_backward: true\n" * self.forced + source + "".join(self.lines)


class Program:
    """Each method that is named in ACTIONS adds a few lines."""

    ACTIONS = """forward forward part_forward backward backward part_backward step step step edit_data
        edit_data edit_diff edit_param hold feed reshape callback solver_callback share restore copy
        clear seed_diff reshape_param"""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.net = RandomNet(rng)
        self.lines = [
            f"write('net.prototxt', {self.net.text()!r})",
            f"caffe.set_random_seed({seed})",
        ]
        for name in "a", "b":
            self.do(f"write('{name}.prototxt', {self.solver(name)!r})")
            self.do(f"{name} = caffe.get_solver('{name}.prototxt')")
        self.do(f"n = caffe.Net('net.prototxt', caffe.{rng.choice(['TRAIN', 'TEST'])})")
        self.nets = ["a.net", "b.net", "n", "a.test_nets[0]"]
        self.batches = {net: [BATCH] for net in self.nets}
        self.been_forward, self.been_backward, self.snapshots = set(), set(), []
        for net in self.nets:
            self.do(f"feed({net})")
        for _ in range(rng.randint(8, 20)):
            net = rng.choices(self.nets, [6, 2, 2, 1])[0]
            getattr(self, rng.choice(self.ACTIONS.split()))(net)
            self.look(net, 3)
        for net in self.nets:
            self.look(net, 12)

    def do(self, *lines):
        self.lines += lines

    def solver(self, name):
        rng = self.rng
        extras = ["iter_size: 2", "clip_gradients: 1", "weight_decay: 0.1", "display: 2"]
        chosen = " ".join(each for each in extras if rng.random() < 0.25)
        tests = (
            f"test_iter: 2 test_interval: 4 test_initialization: {rng.choice(['true', 'false'])}"
        )
        return (
            f'net: "net.prototxt" base_lr: 0.02 lr_policy: {rng.choice(POLICIES)} max_iter: 99 '
            f'snapshot_prefix: "{name}" {rng.choice(RULES)} {chosen} {tests * (name == "a")}'
        )

    def blob(self, net, part, outputs=False):
        names = [name for name in self.net.blobs if outputs or name not in self.net.outputs]
        shares_diff = net in self.been_backward and self.net.flattens_backward
        if part == "diff" and not shares_diff and "flat" in names:
            names = [name for name in names if name not in ("p", "flat")]  # not yet shared in Caffe
        return f"{net}.blobs['{self.rng.choice(names)}'].{part}"

    def param(self, net, part=""):
        params = [x for x in self.net.params if part != "diff" or x not in self.net.spoilt]
        name, index = self.rng.choice(params)
        return f"{net}.params['{name}'][{index}]{'.' * bool(part)}{part}"

    def any_array(self, net, outputs=False):
        part = self.rng.choice(["data", "diff"])
        return self.blob(net, part, outputs) if self.rng.random() < 0.65 else self.param(net, part)

    def look(self, net, count):
        self.do(*(f"show({self.any_array(net, outputs=True)})" for _ in range(count)))

    def span(self):
        return sorted(self.rng.choices(self.net.layers, k=2), key=self.net.layers.index)

    def forward(self, net):
        self.do(f"show({net}.forward()['{self.net.outputs[0]}'])")
        self.been_forward.add(net)

    def part_forward(self, net):
        self.do("{}.forward(start='{}', end='{}')".format(net, *self.span()))

    def backward(self, net):
        if self.net.remembers and net not in self.been_forward:
            self.forward(net)
        self.do(f"{net}.backward()")
        self.been_backward.add(net)

    def part_backward(self, net):
        if net not in self.been_backward:
            self.backward(net)
        self.do("{}.backward(end='{}', start='{}')".format(net, *self.span()))

    def step(self, net):
        solver = "b" if net == "b.net" else "a"
        self.do(f"{solver}.step({self.rng.choice([1, 1, 2, 4])})", f"show({solver}.iter)")
        self.been_forward.add(f"{solver}.net")
        self.been_backward.add(f"{solver}.net")

    def edit_data(self, net):
        self.do(f"edit({self.blob(net, 'data')})")

    def edit_diff(self, net):
        self.do(f"edit({self.blob(net, 'diff')})")

    def seed_diff(self, net):
        self.do(f"edit({net}.blobs['{self.rng.choice(self.net.outputs)}'].diff)")

    def edit_param(self, net):
        self.do(f"edit({self.param(net, self.rng.choice(['data', 'data', 'diff']))})")

    def hold(self, net):
        self.forward(net)  # which makes tops share their bottoms' memory
        self.backward(net)
        self.do(f"held = {self.any_array(net)}")
        for _ in range(2):
            self.rng.choice([self.forward, self.backward])(net)
            self.do("show(held)", "edit(held)")
        if net in ("a.net", "b.net"):
            self.step(net)
            self.do("show(held)")

    def feed(self, net):
        self.do(f"feed({net})")

    def reshape(self, net):
        size, sizes = self.rng.randint(2, 5), self.batches[net]  # Caffe's Scale is wrong at 1
        self.do(*(f"{net}.blobs['{k}'].reshape{(size, *shape)}" for k, shape in SHAPES.items()))
        self.do(f"show({net}.blobs['t'].data)")
        if size > sizes[-1] or self.rng.random() < 0.3:
            self.feed(net)
        if self.rng.random() < 0.5:
            self.do(f"{net}.reshape()", f"show({net}.blobs['s'].num)")
        if size > max(sizes):
            self.been_backward.discard(net)
        # Callbacks would see the room that a blob has regained, which holds old values in Caffe.
        self.do("quiet = True")
        self.forward(net)
        self.do("quiet = False")
        if size > sizes[-1]:
            self.do(
                f"for blob in {net}.blobs.values():", "    if len(blob.shape): blob.diff[...] = 0"
            )
        sizes.append(size)

    def callback(self, net):
        event = f"{self.rng.choice(['before', 'after'])}_{self.rng.choice(['forward', 'backward'])}"
        index = self.rng.randrange(len(self.net.layers))
        self.do("quiet = False", f"{net}.{event}(lambda i: i != {index} or quiet or {self.reaction(net)})")  # fmt: skip

    def solver_callback(self, net):
        net = "b.net" if net == "b.net" else "a.net"
        self.do(
            f"{net[0]}.add_callback(lambda: {self.reaction(net)}, lambda: {self.reaction(net)})"
        )

    def reaction(self, net):
        self.been_backward, before = set(), self.been_backward  # it may run at any later time
        array, self.been_backward = self.any_array(net), before
        return f"{self.rng.choice(['show', 'edit'])}({array})"

    def share(self, net):
        self.do(f"{net}.share_with({self.rng.choice(self.nets)})")

    def restore(self, net):
        if self.snapshots and self.rng.random() < 0.7:
            solver, name = self.rng.choice(self.snapshots)
            # Our snapshots bring the random stream back too.
            self.do(f"{solver}.restore({name})", "caffe.set_random_seed(1)")
        else:
            solver, name = net[0].replace("n", "a"), f"state{len(self.snapshots)}"
            self.do(
                f"{solver}.snapshot()", f"{name} = '{solver}_iter_%d.solverstate' % {solver}.iter"
            )
            self.snapshots.append((solver, name))
            self.step(f"{solver}.net")
            self.restore(net)

    def copy(self, net):
        self.do(f"{self.rng.choice(self.nets)}.save('w.caffemodel')", f"{net}.copy_from('w.caffemodel')")  # fmt: skip

    def clear(self, net):
        self.do(f"{net}.clear_param_diffs()")

    def reshape_param(self, net):
        self.do(f"blob = {self.param(net)}", "shape = list(blob.shape)")
        self.do("blob.reshape((blob.count + 1) // 2)", "show(blob.data)", "edit(blob.data)")
        self.do("blob.reshape(*shape)")


def source(seed):
    return PRELUDE + "\n".join(Program(seed).lines) + "\n"


def first_difference(text, answer):
    """Run a program here, in the working directory. None if it shows what Caffe's answer has."""
    if "refusal" in answer:
        return f"Caffe refused it: {answer['refusal']}"
    shown, module, main = [], types.ModuleType("__main__"), sys.modules["__main__"]
    module.show = lambda x: shown.append((sys._getframe(1).f_lineno, np.array(x, np.float32)))
    answer_to_caffe()
    sys.modules["__main__"] = module
    try:
        exec(text, vars(module))
    finally:
        sys.modules["__main__"] = main
        vars(module).clear()  # its solvers let go of their snapshots' prefixes
    shapes, values = json.loads(answer["shapes"].item()), answer["values"]
    for (line, ours), shape in zip(shown, shapes, strict=False):
        theirs, values = np.split(values, [math.prod(shape)])
        allowed = 1e-3 * np.abs(theirs).max() + 1e-4
        if list(ours.shape) != shape or not (np.abs(ours.ravel() - theirs) <= allowed).all():
            said = f"{ours.shape} {ours.ravel()[:6]}, not {shape} {theirs[:6]}"
            return f"line {line}: {text.splitlines()[line - 1]} gives {said}"
    return None if len(shown) == len(shapes) else f"{len(shown)} arrays, not {len(shapes)}"
