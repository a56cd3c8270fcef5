"""Seeded random geometries and nets, and their checks. tools/sweep.py runs thousands of them."""

import math
import random
from pathlib import Path
from unittest import mock

import torch

from caffe_compat import TRAIN, CaffeError
from caffe_compat.engine.activations import RELU, Activation, clip, leaky
from caffe_compat.engine.arena import Arena
from caffe_compat.engine.cpu import columns, recording
from caffe_compat.engine.cpu.onednn import PackedConvolution
from caffe_compat.engine.engine import Engine
from caffe_compat.engine.runner import Runner, place
from caffe_compat.lint.hazards import hazards
from caffe_compat.proto.definitions import read_solver
from caffe_compat.solver.solver import Solver

from ..nets import (
    FILLED,
    chain,
    conv,
    data,
    inputs,
    layer,
    linear,
    loaded,
    make_database,
    write_solver,
)

DEVICE = torch.device("cuda:0" if torch.cuda.is_available() else "cpu")
TOLERANCES = {"fp32": 1e-4, "tf32": 5e-3, "fp16": 5e-3, "bf16": 4e-2}


def geometry(seed):
    """A layer's type and options, the shape of its bottom, and a precision."""
    r = random.Random(seed)
    kind = r.choice(["Convolution"] * 6 + ["Deconvolution"] * 2 + ["Pooling", "InnerProduct"])
    precision = r.choice(
        ["fp32"] * 5 + ["bf16"] * 4 + ["fp16"] + ["tf32"] * 3 * (DEVICE.type == "cuda")
    )
    while True:
        options, shape, work = {"Pooling": _pooling, "InnerProduct": _product}.get(
            kind, _convolution
        )(r, kind)
        if work < 1e7 and math.prod(shape) < 2e5:
            return kind, options, shape, precision


def _convolution(r, kind):
    group = r.choice([1, 1, 1, 1, 2, 3, 8, 16, 17])
    ins, outs = (
        r.choice([1, 1, 2, 3, 4, 8, 16, 17, 24, 32, 65][: 5 if group > 3 else None]) for _ in "io"
    )
    # oneDNN is most often wrong where a blob is hardly larger than the kernel, or smaller.
    axes, alike, cramped = [], r.random() < 0.6, r.random() < 0.5
    for _ in range(r.choice([1, 2, 2, 2, 2, 3, 3] if cramped else [2] * 12 + [1, 3])):
        kernel = r.choice(
            [1, 1, 1, 2, 3, 3, 3, 3, 4, 5, 7, 11, r.randint(1, 11), r.randint(12, 60)]
        )
        stride = r.choice([1, 1, 1, 1, 2, 2, 2, 3, 4, kernel, kernel + 1])
        dilation = r.choice([1] * 7 + [2, 3, r.randint(4, 30)])
        if axes and alike:
            kernel, stride, dilation = r.choice([axes[0][1]] * 3 + [kernel]), axes[0][2], axes[0][4]
        reach = dilation * (kernel - 1) + 1
        pad = r.choice([0, 0, reach // 2, reach // 2, reach - 1, r.randrange(reach + 3)])
        top = r.choice([1, 1, 2, 3, 5, 8, 14, 33, r.randint(1, 70)])
        if kind == "Deconvolution":
            size = max(top, -(-(2 * pad + 1 - reach) // stride) + 1)
        else:
            size = max(1, (top - 1) * stride + reach - 2 * pad + r.randrange(stride))
        if cramped and r.random() < 0.7:
            pad = r.randrange(min(reach, 6))
            least = -(-(2 * pad + 1 - reach) // stride) + 1 if kind != "Convolution" else reach - 2 * pad  # fmt: skip
            size = max(least, 1) + r.randrange(3)
        elif kind == "Convolution" and r.random() < 0.1:  # a kernel about as large as its bottom
            size, pad = r.randint(reach // 2 + 1, reach), reach // 2
        axes.append((size, kernel, stride, pad, dilation))
    sizes, kernels, strides, pads, dilations = map(list, zip(*axes, strict=True))
    options = f"num_output: {group * outs} group: {group} kernel_size: {kernels} stride: {strides} pad: {pads} dilation: {dilations}"
    shape = r.choice([1, 2, 2, 3, 17]), group * ins, *sizes
    steps = [s if kind == "Deconvolution" else 1 / s for s in strides]
    places = math.prod((n + 2 * p) * step for n, p, step in zip(sizes, pads, steps, strict=True))
    work = shape[0] * places * group * (ins * outs * math.prod(kernels) + 20 * outs)
    return (
        f"convolution_param {{ {options} bias_term: {r.choice(['true', 'false'])} }}",
        shape,
        work,
    )


def _window(r, sizes, pads=True):
    """Pooling options that fit a bottom of these sizes."""
    options = ""
    for axis, size in zip("hw", sizes, strict=True):
        kernel = min(r.choice([1, 2, 2, 3, 3, 5, 7, size]), size)
        pad = r.choice([0, 0, r.randrange(kernel)]) * pads
        stride = r.choice([1, 2, 2, 3, kernel])
        options += (
            f" kernel_{axis}: {kernel} stride_{axis}: {min(stride, kernel)} pad_{axis}: {pad}"
        )
    return f"pooling_param {{ pool: {r.choice(['MAX', 'AVE'])}{options} }}"


def _pooling(r, kind):
    shape = (
        r.randint(1, 3),
        r.choice([1, 2, 3, 8, 17, 64]),
        *(r.choice([1, 2, 3, 7, r.randint(1, 40)]) for _ in "hw"),
    )
    return _window(r, shape[2:]), shape, 0


def _product(r, kind):
    outputs, shape = (
        r.choice([1, 2, 10, 17, 64, 257]),
        [r.choice([1, 1, 2, 3, 5, 16, 33]) for _ in range(r.choice([2, 4]))],
    )
    options = f"num_output: {outputs} transpose: {r.choice(['true', 'false'])} axis: {r.choice([1, 1, 1, -1])}"
    return f"inner_product_param {{ {options} }}", tuple(shape), outputs * math.prod(shape)


def geometry_faults(kind, options, shape, precision):
    """Where the default and plain paths part from float64, in values or gradients."""
    Path("net.prototxt").write_text(
        "force_backward: true\n" + inputs(x=shape) + layer(kind, "x -> y", options)
    )
    dtype = Engine(DEVICE, precision, tuned=False).dtype

    def results(engine, channels_last=False):
        noise = torch.Generator().manual_seed(0)

        def draw(like):  # which every precision holds exactly
            return (
                torch.randn(like, generator=noise)
                .bfloat16()
                .to(engine.device if engine else "cpu", dtype if engine else torch.float64)
            )

        net = loaded("net.prototxt", phase=TRAIN, seed=0)
        for blob in net.parameters():
            blob.data = draw(blob.shape).to("cpu", torch.float32 if engine else torch.float64)
        x = draw(shape)
        x = (x.movedim(1, -1).contiguous().movedim(-1, 1) if channels_last else x).requires_grad_()
        if not engine:
            y = inferred = net.run(net.given([0]), {0: x})[1]
        else:
            place(net, engine)
            fused = Runner(net, engine, Arena(net, engine)).graph.given([0])
            with engine.current(), engine.forward_context(steady_shapes=False):
                y = net.run(fused, {0: x})[1]
                with torch.no_grad():
                    inferred = net.run(fused, {0: x})[1]
        y.backward(draw(y.shape).to(y.dtype))
        if engine:
            engine.side.join()
        return {"top": y, "inferred top": inferred, "bottom's diff": x.grad} | {
            f"{n}'s diff": p.grad for n, p in net.named_parameters()
        }

    right = results(None)
    paths = {
        "default": results(Engine(DEVICE, precision), channels_last=True),
        "default, first layer": results(Engine(DEVICE, precision)),
        "plain": results(Engine(DEVICE, precision, tuned=False)),
    }
    if (kind, precision) == ("Convolution", "fp32"):
        with mock.patch.multiple(columns, _MOST_TRAINED=0, _MOST_INFERRED=0):
            paths["as if large"] = results(Engine(DEVICE, precision), channels_last=True)
    for path, found in paths.items():
        for name, ours in found.items():
            error = (ours.detach().cpu() - right[name]).abs().max() / right[name].abs().max().clamp(
                min=4
            )
            if not error < TOLERANCES[precision]:
                yield f"{path}: the {name} is off by {error:.2g}"
    if (kind, precision, DEVICE.type) == ("Convolution", "fp32", "cpu"):
        yield from _epilogue_faults(shape)


def _epilogue_faults(shape):
    """Of the convolution in net.prototxt, with each ending that oneDNN is given."""
    convolution, noise = loaded("net.prototxt").sequence[1], torch.Generator().manual_seed(0)
    x = torch.randn(shape, generator=noise)
    if not convolution.is_ordinary(x):
        return
    weight, geometry = torch.randn(convolution.weight.shape, generator=noise), convolution.geometry
    x, weight = (each.contiguous(memory_format=torch.channels_last) for each in (x, weight))
    y = torch.convolution(x.double(), weight.double(), None, *geometry)
    other = torch.randn(y.shape, generator=noise).contiguous(memory_format=torch.channels_last)
    leak, cap = Activation(leaky, None, (0.1, 0.0)), Activation(clip, None, (-1.0, 6.0))
    for activation, residual in (RELU, None), (leak, None), (cap, None), (RELU, other), (None, other):  # fmt: skip
        ours = PackedConvolution(weight, None, geometry, shape, activation).convolve(x, residual)
        right = y if residual is None else y + residual
        right = activation.value(right, *activation.constants) if activation else right
        if not (ours - right).abs().max() < TOLERANCES["fp32"] * max(y.abs().max(), 4):
            yield f"the epilogue {activation} is wrong, {'with no' if residual is None else 'with a'} sum"


def random_net(seed):
    """A net with branches that trains on a database, which this writes; and solver settings."""
    r = random.Random(seed)
    shape = r.choice([1, 3, 3, 4]), r.choice([1, 4, 7, 10, 13]), r.choice([1, 4, 6, 9, 16])
    make_database(f"db{seed}", 11, shape)
    mirror, batch = r.choice(["true", "false"]), r.choice([1, 3, 4, 5])
    text = data(f"mean_value: 128 scale: 0.015 mirror: {mirror}", batch, f"db{seed}")
    shapes, last = {"data": shape}, "data"
    for n in range(r.randint(1, 6)):
        top, (channels, *sizes) = f"b{n}", shapes[last]
        wiring, like = (
            f"{last} -> {top}",
            [k for k, v in shapes.items() if v == shapes[last] and k != last],
        )
        match r.choice(
            ["conv"] * 4 + ["pool", "pool", "deconv", "linear", "lrn", "sum", "join", "neuron"]
        ):
            case "conv" | "deconv" as kind if sizes:
                group = r.choice([g for g in (1, 1, 1, 2, 3, channels) if channels % g == 0])
                kernels = [min(r.choice([1, 1, 2, 3, 3, size]), size) for size in sizes]
                strides = [r.choice([1, 1, 2, 3 if kind == "conv" else 1]) for _ in sizes]
                dilation = r.choice([1, 1, 1, 2])
                pads = [
                    r.choice([dilation * (k // 2), (dilation - 1) * (k - 1)]) * (kind == "conv")
                    for k in kernels
                ]
                options = f"num_output: {group * r.choice([1, 2, 5, 16, 17][: 2 if group > 3 else None])} group: {group} kernel_size: {kernels} stride: {strides} pad: {pads} dilation: {dilation} {FILLED}"
                frozen = r.choice(
                    ["", "", "", "param { lr_mult: 0 }", "param { lr_mult: 2 decay_mult: 0.5 }"]
                )
                text += layer(
                    f"{kind.title()}olution", wiring, f"convolution_param {{ {options} }} {frozen}"
                )
            case "pool" if sizes:
                text += layer("Pooling", wiring, _window(r, sizes))
            case "lrn" if sizes:
                region = r.choice(["ACROSS_CHANNELS", "WITHIN_CHANNEL"])
                text += layer(
                    "LRN",
                    wiring,
                    f"lrn_param {{ local_size: {r.choice([1, 3, 5])} alpha: 0.5 beta: {r.choice([0.75, 0.6])} norm_region: {region} }}",
                )
            case "sum" if sizes:
                text += conv(f"{last} -> {top}r", channels) + chain(
                    f"{top}r", r.choice(["", "norm scale"])
                )
                text += layer(
                    "Eltwise",
                    f"{top}r {r.choice([last, *like])} -> {top}",
                    r.choice(
                        [
                            "",
                            "",
                            "eltwise_param { coeff: [1, -0.5] }",
                            "eltwise_param { operation: PROD }",
                        ]
                    ),
                )
            case "join":
                text += layer("Concat", f"{last} {r.choice([last, *like])} -> {top}")
            case "neuron":
                text += layer(
                    r.choice(["TanH", "Sigmoid", "ELU", "PReLU", "ReLU", "Softmax", "BNLL"]), wiring
                )
            case _:
                text += linear(
                    wiring, r.choice([1, 3, 16, 21]), options=r.choice(["", "transpose: true"])
                )
        parts = [
            r.choice(["norm", "norm", "frozen"]),
            r.choice(["scale", "gain"]),
            r.choice(["relu", "leaky"]),
            "drop",
        ]
        parts = " ".join(p for p in parts if r.random() < 0.4)
        # A batch of one may give BatchNorm a single value, whose rounding it magnifies 300 times.
        text += chain(top, parts.replace("norm", "frozen") if batch == 1 else parts)
        Path("net.prototxt").write_text(text)
        net = loaded("net.prototxt")
        shapes[top], last = net.shapes[-1][1:], top
    text += linear(f"{last} -> score", 4) + layer("SoftmaxWithLoss", "score label -> loss")
    return text, r.choice(
        ["", "", "iter_size: 2", "clip_gradients: 0.5", 'regularization_type: "L1"']
    )


def trained(engine, steps):
    """What caffe_worker.steps gives, and whether Caffe is known to be wrong on this net."""
    solver = Solver(read_solver("solver.prototxt"), engine)
    results = {
        f"loss {i}": solver.train_step(solver.schedule.advance(i)).outputs["loss"].item()
        for i in range(steps)
    }
    for i, each in enumerate(solver.net.learnables):
        results[f"blob {i}"] = each.blob.detach().cpu()
        if each.lr_mult:
            results[f"step {i}"] = solver.arena.view(solver.arena.history[0], each.blob).cpu()
    results["test"] = solver.test_runners[0].score().outputs["loss"].item()
    return results, any(hazards(solver.net, solver.param.iter_size))


def net_faults(seed, ask_caffe=None, steps=2):
    """Where the default path parts from the plain one, and that from Caffe.

    Rounding can tip a ReLU or a maximum, so a fault counts if it shows with other weights too.
    """
    text, settings = random_net(seed)
    for random_seed in 1, 2, 3:
        write_solver(
            f"{settings} base_lr: 0.001 momentum: 0.9 weight_decay: 0.1 random_seed: {random_seed} test_iter: 1 test_interval: 100 test_initialization: false display: 0",
            text,
        )
        (default, _), (plain, hazardous) = (
            trained(Engine(DEVICE, "fp32", tuned=t), steps) for t in (True, False)
        )
        faults = [f"default: {fault}" for fault in _differences(default, plain)]
        if ask_caffe and not hazardous:
            theirs = ask_caffe(
                "steps", text, solver=Path("solver.prototxt").read_text(), count=steps
            )
            if "refusal" in theirs:
                raise CaffeError(f"Caffe refuses it: {theirs['refusal']}")
            faults += [f"Caffe: {fault}" for fault in _differences(plain, theirs)]
        if not faults:
            break
    return faults


def replay_faults(settings, text, precision="fp32", replayed=True):
    """Where steps that the CPU replays differ, in any bit, from the same steps run as Python."""
    write_solver(f"{settings} test_iter: 1 test_interval: 100 test_initialization: false", text)

    def run(warm_up):
        with mock.patch.object(recording, "WARM_UP_CALLS", warm_up):
            solver = Solver(read_solver("solver.prototxt"), Engine(torch.device("cpu"), precision))
            step, results = solver.train_step, {}
            for i in range(5):
                outputs = step(solver.next_rate()).outputs
                results |= {f"{name} {i}": top.clone() for name, top in outputs.items()}
                results[f"test {i}"] = solver.test_runners[0].score().loss
                solver.iter += 1
        results["state"] = torch.stack([solver.arena.weights, *solver.arena.history])
        results["stream"] = torch.tensor(solver.net.noise.stream.state)
        return results, step.whole.replays or step._pass_alone.replays

    (ours, replays), (right, _) = run(1), run(100)
    faults = [f"{k} differs" for k in right if not ours[k].allclose(right[k], 0, 0, equal_nan=True)]
    return faults + ["it was wrongly replayed, or not"] * (replays != replayed)


def _differences(ours, theirs):
    """Against each array's largest value or, for one that is all rounding, that of its kind."""
    ours, theirs = ({k: torch.as_tensor(side[k]).double() for k in ours} for side in (ours, theirs))
    for name, right in theirs.items():
        of_kind = max(v.abs().max() for k, v in theirs.items() if k[:4] == name[:4])
        error = (ours[name] - right).abs().max() / max(right.abs().max(), of_kind / 100, 1e-6)
        if not error < 1e-3:
            yield f"{name} is off by {error:.2g}"
