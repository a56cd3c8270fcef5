"""One line compares a net, a layer or a solver with real Caffe.

With `fork`, that fork is the judge, and we read the net as with --fork. If the judge is installed
under another name, give both: fork=("rcf", "hed") asks hed about rcf's layers.
"""

import re
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from caffe_compat import TRAIN, CaffeError, to_torch
from caffe_compat.proto.forks import choosing

from . import judge
from .nets import SMALL_NET, assert_close, inputs, layer, loaded, run, stored, write_solver

SEED = 1701


def seeded(name, shape):
    return np.random.RandomState(zlib.crc32(name.encode())).randn(*shape) * np.ones((), np.float32)


def _names(fork):
    """The fork as we name it, and as its judge is installed."""
    return fork if isinstance(fork, tuple) else (fork, fork)


def net_matches_caffe(text, phase=TRAIN, level=0, stages=(), weights=None, fork=None, **given):
    meant, asked = _names(fork)
    with choosing(meant):
        _net_matches(text, phase, level, stages, weights, asked, given)


def _net_matches(text, phase, level, stages, weights, fork, given):
    """Equal layers and fills; outputs, gradients and updated blobs within 1e-5.

    That holds for the Net that trains, and for the module that `to_torch` gives.
    Inputs that are not given, and the gradients of outputs that are not losses, are seeded noise.
    """
    Path("net.prototxt").write_text(text)
    settings = {"phase": phase, "level": level, "stages": stages, "seed": SEED}
    net = loaded("net.prototxt", weights, **settings)
    arrays = {name: given.get(name, seeded(name, net.shapes[v])) for name, v in net.inputs.items()}
    for name, value in net.outputs.items():
        if value not in net.loss_weights and net.force_backward:
            arrays[f"diff {name}"] = seeded(name, net.shapes[value])
    arrays = {name: np.asarray(array, np.float32) for name, array in arrays.items()}
    options = {"phase": phase, "level": level, "stages": list(stages), "weights": weights}
    theirs = judge.ask("passes", text, arrays, fork, seed=SEED, **options)
    assert "refusal" not in theirs, theirs

    names = [each.name for each in net.sequence]
    is_old = fork and "input" not in theirs["layers"]  # the old `input` fields make no layer there
    assert [x for x in names if not (is_old and x == "input")] == theirs["layers"].tolist()
    blobs = [
        (b, spec.shape)
        for each in net.sequence
        for b, spec in zip(each.storage, each.blob_specs, strict=True)
    ]
    for i, (blob, shape) in enumerate(blobs):
        np.testing.assert_array_equal(
            blob.detach().reshape(shape), theirs[f"filled {i}"], strict=True
        )

    theirs = {k: v for k, v in theirs.items() if not k.startswith(("filled", "layers"))}

    def results(run, blobs):
        tensors = {x: torch.tensor(arrays[x], requires_grad=net.force_backward) for x in net.inputs}
        values = run(tensors)
        objective = net.loss(values) if net.loss_weights else torch.zeros(())
        ours = {}
        for name, value in net.outputs.items():
            ours[f"output {name}"] = values[value].detach()
            if f"diff {name}" in arrays:
                objective = objective + (values[value] * torch.tensor(arrays[f"diff {name}"])).sum()
        if objective.requires_grad:
            objective.backward()
        for name, (tensor, shape) in [
            *((n, (t, t.shape)) for n, t in tensors.items()),
            *enumerate(blobs),
        ]:
            gradient = torch.zeros(shape) if tensor.grad is None else tensor.grad
            ours[f"gradient {name}"] = gradient.reshape(shape)
        return ours | {f"blob {i}": x.detach().reshape(shape) for i, (x, shape) in enumerate(blobs)}

    def through_net(tensors):
        return net.evaluate({net.inputs[name]: tensor for name, tensor in tensors.items()})

    assert_close(results(through_net, blobs), theirs, 1e-5)

    if not net.loss_weights.keys() <= set(net.outputs.values()):
        return  # a loss without a top is not among a module's outputs
    module, held = to_torch("net.prototxt", weights, **settings), []
    for key, each in net.layers.items():
        part = module.layers[key] if each.blob_specs else None
        if hasattr(part, "running_mean"):  # it keeps Caffe's sums divided by the third
            *sums, factor = (f"blob {len(held) + i}" for i in range(3))
            theirs |= {name: theirs[name] / (theirs[factor][0] or np.inf) for name in sums}
            theirs[factor] = np.ones(1, np.float32)
            if part.training and each.param.blobs:
                theirs |= zip(sums, next_averages(part, arrays["x0"]), strict=True)
        own = getattr(part, "storage", None) or getattr(part, "blobs", [])
        held += zip(own, (spec.shape for spec in each.blob_specs), strict=True)

    def through_module(tensors):
        tops = module(**tensors)
        tops = tops if isinstance(tops, dict) else dict.fromkeys(net.outputs, tops)
        return {net.outputs[name]: top for name, top in tops.items()}

    assert_close(results(through_module, held), theirs, 1e-5)


def next_averages(norm, x):
    """torch counts whole batches, and a third blob written by hand is no number of those."""
    weights = (1 - norm.momentum) ** np.arange(int(norm.num_batches_tracked) + 1)
    rows = np.moveaxis(x, 1, 0).reshape(x.shape[1], -1)
    pairs = (
        (norm.running_mean.numpy(), rows.mean(1)),
        (norm.running_var.numpy(), rows.var(1, ddof=1)),
    )
    return [np.float32(old + (new - old) / weights.sum()) for old, new in pairs]


def layer_net(kind, options, *bottoms, tops="y", in_place=False):
    """A net of one layer, and its given inputs. A bottom is a shape, or an array of its values."""
    names = [f"x{i}" for i in range(len(bottoms))]
    given = {n: b for n, b in zip(names, bottoms, strict=True) if not isinstance(b, tuple)}
    shapes = {
        n: np.shape(given[n]) if n in given else b for n, b in zip(names, bottoms, strict=True)
    }
    text, wiring = inputs(**shapes) if bottoms else "", f"{' '.join(names)} -> {tops}"
    if in_place:  # on a copy, so that the input keeps its own gradient
        text += layer("Concat", "x0 -> y", "concat_param { axis: 0 }")
        wiring = wiring.replace("x0", "y")
    return "force_backward: true\n" + text + layer(kind, wiring, options), given


def layer_matches_caffe(kind, options, *bottoms, phase=TRAIN, fork=None, **wiring):
    text, given = layer_net(kind, options, *bottoms, **wiring)
    net_matches_caffe(text, phase, fork=fork, **given)


def both_refuse(text, cause, fork=None):
    """Caffe aborts on this net, and we name the cause and a line."""
    assert "refusal" in judge.ask(
        "passes", text, None, _names(fork)[1], phase=TRAIN, level=0, stages=[], seed=1, weights=None
    )
    Path("net.prototxt").write_text(text)
    with pytest.raises(CaffeError, match=rf"net\.prototxt:\d+: .*{cause}"):
        to_torch("net.prototxt", phase=TRAIN, fork=_names(fork)[0])


_CAFFES_LINES = re.compile(
    r"Solving|Learning Rate|Iteration|Test loss|    (Train|Test) net|MultiStep|Snapshotting|"
    r"Optimization|Gradient clipping|Batch|Loss:|Running for|\w+ = "
)
_NUMBER = r"(?<![\w#])-?(?:\d[\d.]*(?:e[-+]\d+)?|nan|inf)"


def assert_same_log(ours, theirs, tolerance=1e-4):
    """The lines that scripts read are word for word Caffe's, with numbers within the tolerance."""
    ours, theirs = (
        [re.sub(r"\(\S+ iter/s, \S+s/", "(/", line) for line in log if _CAFFES_LINES.match(line)]
        for log in (ours, theirs)
    )
    assert theirs
    assert [re.sub(_NUMBER, "N", line) for line in ours] == [
        re.sub(_NUMBER, "N", line) for line in theirs
    ]
    for mine, other in zip(ours, theirs, strict=True):
        numbers = ([float(n) for n in re.findall(_NUMBER, line)] for line in (mine, other))
        np.testing.assert_allclose(*numbers, rtol=tolerance, err_msg=other)


def solver_matches_caffe(
    settings="", net=SMALL_NET, flags="", end=10, reads=(), tolerance=1e-4, fork=None
):
    """Train in both programs, and compare the logs and the snapshots of iteration `end`."""
    command, stem = f"train -solver {write_solver(settings, net)} {flags}", f"run_iter_{end}"
    meant, asked = _names(fork)
    with choosing(meant):
        our_log, ours = run(command), stored(stem)
    files = [f"{stem}.caffemodel", f"{stem}.solverstate"]
    their_log = judge.tool(
        f"caffe {command}", ["solver.prototxt", "net.prototxt", *reads], files, asked
    )
    if fork:  # most are older than the speed, and than today's words for a snapshot
        our_log, their_log = (
            [re.sub(r" \(\S+ iter/s.*?\)|binary proto file ?", "", line) for line in log]
            for log in (our_log, their_log)
        )
    assert_same_log(our_log, their_log)
    assert_close(ours, stored(stem), tolerance)
