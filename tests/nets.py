"""Writing small nets and databases, and running our commands on them."""

import contextlib
import io
import re
from pathlib import Path

import cv2
import numpy as np
import pytest
from torch import nn

from caffe_compat import TEST
from caffe_compat.cli import main
from caffe_compat.data.database import write_database
from caffe_compat.data.datum import encode_datum
from caffe_compat.graph.exposed import return_silenced
from caffe_compat.graph.module_keys import module_keys
from caffe_compat.graph.net import Net
from caffe_compat.load import load_net
from caffe_compat.proto.binary import blob_to_array, write_mean
from caffe_compat.proto.schema import Datum, NetParameter, SolverState
from caffe_compat.rng.stream import RandomStream
from caffe_compat.shipped_files import copy_shipped_files

REPOSITORY = Path(__file__).parents[1]
SHARED = REPOSITORY.parent / "shared"
needs_corpus = pytest.mark.skipif(not SHARED.is_dir(), reason="needs the corpus of public files")

GAUSSIAN = '{ type: "gaussian" std: 0.5 }'
FILLED = f'weight_filler {{ type: "xavier" }} bias_filler {GAUSSIAN}'


def layer(kind, wiring, options="", name=None):
    """One line of prototxt from wiring like "a b -> c". The name defaults to type and first top."""
    bottoms, tops = (side.split() for side in wiring.split("->"))
    blobs = [f'bottom: "{b}"' for b in bottoms] + [f'top: "{t}"' for t in tops]
    name = name or "_".join([kind.lower(), *tops[:1]])
    return f'layer {{ name: "{name}" type: "{kind}" {" ".join(blobs)} {options} }}\n'


def dims(shape):
    return "shape { " + " ".join(f"dim: {size}" for size in shape) + " }"


def inputs(**shapes):
    options = f"input_param {{ {' '.join(map(dims, shapes.values()))} }}"
    return layer("Input", "-> " + " ".join(shapes), options, "input")


def conv(wiring, outputs, options="kernel_size: 3 pad: 1", extra="", name=None):
    options = f"convolution_param {{ num_output: {outputs} {options} {FILLED} }} {extra}"
    return layer("Convolution", wiring, options, name)


def linear(wiring, outputs, extra="", name=None, options=""):
    options = f"inner_product_param {{ num_output: {outputs} {FILLED} {options} }} {extra}"
    return layer("InnerProduct", wiring, options, name)


def pool(wiring, options="kernel_size: 2 stride: 2"):
    return layer("Pooling", wiring, f"pooling_param {{ {options} }}")


def chain(blob, parts="norm scale relu drop"):
    """In-place layers on a blob."""
    scale = f'filler {{ type: "uniform" min: 0.5 max: 1.5 }} bias_term: true bias_filler {GAUSSIAN}'
    kinds = {
        "norm": ("BatchNorm", "batch_norm_param { moving_average_fraction: 0.9 }"),
        "frozen": ("BatchNorm", "batch_norm_param { use_global_stats: true eps: 0.5 }"),
        "scale": ("Scale", f"scale_param {{ {scale} }}"),
        "gain": ("Scale", ""),
        "relu": ("ReLU", ""),
        "leaky": ("ReLU", "relu_param { negative_slope: 0.1 }"),
        "drop": ("Dropout", "dropout_param { dropout_ratio: 0.3 }"),
    }
    return "".join(layer(kinds[p][0], f"{blob} -> {blob}", kinds[p][1]) for p in parts.split())


def data(transform="", batch=6, source="db", extra="", tops="data label"):
    options = f'data_param {{ source: "{source}" backend: LMDB batch_size: {batch} }}'
    return layer("Data", f"-> {tops}", f"{options} transform_param {{ {transform} }} {extra}")


def make_database(
    path="db", count=23, shape=(3, 8, 9), classes=4, form="raw", growth=0, backend="LMDB"
):
    """Seeded random images, with their mean beside them. Each may be up to `growth` larger."""
    random = np.random.RandomState(count)
    records = []
    for i in range(count):
        size = (shape[0], *(side + random.randint(growth + 1) for side in shape[1:]))
        image, label = random.randint(256, size=size).astype(np.uint8), random.randint(classes)
        if form == "png":
            png = cv2.imencode(".png", image.transpose(1, 2, 0))[1].tobytes()
            value = Datum(data=png, label=label, encoded=True).SerializeToString()
        elif form == "float":
            sizes = dict(zip(("channels", "height", "width"), size, strict=True))
            value = Datum(
                float_data=(image.ravel() / 7).tolist(), label=label, **sizes
            ).SerializeToString()
        else:
            value = encode_datum(image, label)
        records.append((b"%05d" % i, value))
    write_database(Path(path), records, backend)
    write_mean(f"{path}.binaryproto", random.uniform(100, 150, shape).astype(np.float32))


def make_project(images=4):
    """The shipped files, with a few random images for each data set."""
    copy_shipped_files(Path())
    for name, shape in {
        "cifar10": (3, 32, 32),
        "cifar10-held-out": (3, 32, 32),
        "cifar100": (3, 32, 32),
        "mnist": (1, 28, 28),
        "digits": (1, 8, 8),
    }.items():
        Path("examples", name).mkdir(parents=True)
        for split, mean, side in (
            ("test", "mean", shape[1]),
            ("train", "mean", shape[1]),
            ("train_pad4", "mean_pad4", 40),
        ):
            make_database(f"examples/{name}/{name}_{split}_lmdb", images, (shape[0], side, side))
            Path(f"examples/{name}/{name}_{split}_lmdb.binaryproto").rename(
                f"examples/{name}/{mean}.binaryproto"
            )


AUGMENTED = 'mean_file: "db.binaryproto" scale: 0.02 crop_size: 6 mirror: true'

# With no bias before BatchNorm: its gradient is rounding noise, which Adam and its kin amplify.
SMALL_NET = (
    'name: "small"\n'
    + data(AUGMENTED)
    + conv("data -> a", 5, "kernel_size: 3 pad: 1 bias_term: false")
    + chain("a")
    + pool("a -> b")
    + linear("b -> score", 4, "param { lr_mult: 1 } param { lr_mult: 2 decay_mult: 0 }")
    + layer("Accuracy", "score label -> accuracy")
    + layer("SoftmaxWithLoss", "score label -> loss")
)

DEFAULTS = {
    "net": '"net.prototxt"',
    "base_lr": 0.01,
    "lr_policy": '"fixed"',
    "max_iter": 10,
    "display": 1,
    "weight_decay": 0.01,
    # No ReLU or pooling input then comes within rounding of a tie, where two programs may part.
    "random_seed": 6,
    "snapshot_prefix": '"run"',
}


def write_solver(settings="", net=SMALL_NET, path="solver.prototxt"):
    """A solver with these settings, and defaults for whatever they do not mention."""
    if not Path("db").exists():
        make_database()
    Path("net.prototxt").write_text(net)
    unset = (k for k in DEFAULTS if not re.search(rf"(\b|train_){k}(_param {{|:)", settings))
    Path(path).write_text("".join(f"{k}: {DEFAULTS[k]}\n" for k in unset) + settings + "\n")
    return path


def run(command, status=0):
    """Run our command line in this process, and return the messages of its log."""
    with contextlib.redirect_stderr(io.StringIO()) as stderr:
        code = main(command.split())
    assert code == status, stderr.getvalue()
    return [re.sub(r"^[IW]\d{4} .*?\] ", "", line) for line in stderr.getvalue().splitlines()]


def refusal(command):
    """The error that a command ends with."""
    return "\n".join(run(command, status=1)).rpartition("error: ")[2]


def stored(stem):
    """Every array of a snapshot, by a name that says whose it is."""
    model = NetParameter.FromString(Path(f"{stem}.caffemodel").read_bytes())
    state = SolverState.FromString(Path(f"{stem}.solverstate").read_bytes())
    arrays = {f"history {i}": blob_to_array(blob, stem) for i, blob in enumerate(state.history)}
    for n, each in enumerate(model.layer):
        for i, blob in enumerate(each.blobs):
            arrays[f"{n} {each.name} {i}"] = blob_to_array(blob, stem)
            if blob.diff:
                arrays[f"{n} {each.name} {i} diff"] = np.array(blob.diff)
    return arrays | {"iteration and step": np.array([state.iter, state.current_step])}


def assert_close(ours, theirs, tolerance, what=""):
    """Equal shapes, and differences within `tolerance` of the largest value. Dicts part by part."""
    if isinstance(theirs, dict):
        assert ours.keys() == theirs.keys()
        for name in theirs:
            assert_close(ours[name], theirs[name], tolerance, name)
        return
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    assert ours.shape == theirs.shape, what
    scale = np.abs(theirs[np.abs(theirs) < 1e38]).max(initial=0)
    np.testing.assert_allclose(ours, theirs, rtol=0, atol=tolerance * scale, err_msg=what)


class NetAsModule(Net, nn.Module):
    """A Net that a test can call, and compare with a module. `layers` has `to_torch`'s keys."""

    def __init__(self, net):
        nn.Module.__init__(self)
        self._adopt(net)
        self.layers = nn.ModuleDict(module_keys(self))

    def forward(self, *inputs, **named):
        sources = {self.names[v]: v for node in self.nodes if not node.bottoms for v in node.tops}
        given = dict(zip(self.inputs, inputs, strict=False)) | named
        values = self.evaluate({sources[name]: x for name, x in given.items()})
        outputs = {name: values[value] for name, value in self.outputs.items()}
        return next(iter(outputs.values())) if len(outputs) == 1 else outputs


def loaded(prototxt, weights=None, phase=TEST, level=0, stages=(), seed=None):
    """The Net that the commands run, from the arguments of `to_torch`."""
    net = load_net(prototxt, [weights] if weights else [], phase, level, stages, RandomStream(seed))
    return_silenced(net)
    return NetAsModule(net)
