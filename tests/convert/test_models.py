import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from caffe_compat import TEST, TRAIN, CaffeError
from caffe_compat.convert import convert, nets
from caffe_compat.convert.model import values
from caffe_compat.convert.samples import scramble
from caffe_compat.convert.verify import blobs_of, trials, verify
from caffe_compat.graph import fold, memory
from caffe_compat.graph.weights import write_model
from caffe_compat.proto.definitions import read_net
from caffe_compat.proto.schema import NetParameter

from .. import judge
from ..compare import seeded
from ..nets import (
    FILLED,
    GAUSSIAN,
    SHARED,
    SMALL_NET,
    assert_close,
    chain,
    conv,
    data,
    dims,
    inputs,
    layer,
    linear,
    loaded,
    make_database,
    needs_corpus,
    pool,
    refusal,
    run,
    write_solver,
)

IMAGE = inputs(x=(2, 4, 5, 5))


def trained(text, phase=TEST):
    """Write the net, and random weights for it."""
    Path("net.prototxt").write_text(text)
    net = loaded("net.prototxt", phase=phase)
    scramble(net)
    write_model("w.caffemodel", net, values)
    return net


def wiring(path):
    return [f"{x.type} {' '.join(x.bottom)}>{' '.join(x.top)}" for x in read_net(path).param.layer]


def shapes(path):
    return [tuple(shape.dim) for shape in read_net(path).param.layer[0].input_param.shape]


def deployed(text, **options):
    Path("net.prototxt").write_text(text)
    convert("net.prototxt", "out.prototxt", deploy=True, **options)
    return wiring("out.prototxt")


def in_caffe(net, weights, **given):
    """The outputs of real Caffe."""
    options = {"phase": TEST, "level": 0, "stages": [], "seed": 1, "weights": weights}
    answer = judge.ask("passes", Path(net).read_text(), given, **options)
    return {key[7:]: array for key, array in answer.items() if key.startswith("output ")}


def test_the_deploy_net_predicts_in_caffe_what_the_training_net_does(capsys):
    make_database()
    net, x = trained(SMALL_NET), seeded("x", (1, 3, 6, 6)).astype(np.float32)
    run("convert net.prototxt out.prototxt --deploy --fold-batchnorm -weights w.caffemodel")
    assert wiring("out.prototxt") == [
        *("Input >data", "Convolution data>a", "ReLU a>a", "Dropout a>a", "Pooling a>b"),
        *("InnerProduct b>score", "Softmax score>prob"),
    ]
    printed = capsys.readouterr().out
    assert "subtract the mean image; multiply by 0.02; crop the centre 6" in printed
    assert float(re.search(r"largest difference (\S+)", printed)[1]) < 1e-5
    loss = net(data=torch.from_numpy(x), label=torch.tensor([2.0]))["loss"].item()
    probabilities = in_caffe("out.prototxt", "out.caffemodel", data=x)["prob"]
    assert -np.log(probabilities[0, 2]) == pytest.approx(loss, rel=1e-5)


BODY = inputs(x=(2, 3), t=(2,), u=(2, 3)) + linear("x -> a", 3) + linear("a -> b", 3)
KEPT = ["Input >x", "InnerProduct x>a", "InnerProduct a>b"]
SIDE = linear("a -> side", 3)


def softmax_loss(scores, options=""):
    return layer("SoftmaxWithLoss", f"{scores} t -> {scores}_loss", options)


@pytest.mark.parametrize(
    ("ending", "expected"),
    [
        (softmax_loss("b") + SIDE + softmax_loss("side", "loss_weight: 0.3"), ["Softmax b>prob"]),
        (SIDE + softmax_loss("side") + softmax_loss("b"), ["Softmax b>prob"]),
        (layer("Accuracy", "b t -> accuracy"), ["Softmax b>prob"]),
        (layer("SigmoidCrossEntropyLoss", "b u -> loss"), ["Sigmoid b>prob"]),
        (layer("EuclideanLoss", "u b -> loss") + layer("Power", "loss -> more"), []),
        (layer("Python", "b t -> loss", 'loss_weight: 1 python_param { module: "no" }'), []),
        (
            layer("Softmax", "b -> p") + layer("Accuracy", "p t -> right") + softmax_loss("b"),
            ["Softmax b>p"],
        ),
        (
            softmax_loss("b") + SIDE + layer("EuclideanLoss", "side u -> far"),
            ["Softmax b>b_prob", "InnerProduct a>side"],
        ),
        (
            layer("ArgMax", "b -> best") + layer("Silence", "u ->") + softmax_loss("b"),
            ["ArgMax b>best", "Softmax b>prob"],
        ),
        (layer("ReLU", "b -> b", "include { phase: TRAIN }") + layer("HingeLoss", "b t -> l"), []),
    ],
)
def test_deploy_keeps_what_predicts(ending, expected):
    assert deployed(BODY + ending) == KEPT + expected
    assert shapes("out.prototxt") == [(2, 3)]


def test_deploy_keeps_the_softmax_axis_and_uses_stored_statistics():
    norm = layer("BatchNorm", "b -> b", "batch_norm_param { use_global_stats: false }")
    text = BODY.replace("dim: 2 } shape { dim: 2 dim: 3", "dim: 3 } shape { dim: 2 dim: 3")
    deployed(text + norm + softmax_loss("b", "softmax_param { axis: 0 }"))
    *_, norm, softmax = read_net("out.prototxt").param.layer
    assert softmax.softmax_param.HasField("axis")
    assert not norm.HasField("batch_norm_param")


def test_the_input_shape_comes_from_the_data_the_crop_the_weights_or_the_flag():
    rest = pool("data -> a") + linear("a -> b", 4) + layer("SoftmaxWithLoss", "b label -> loss")
    with pytest.raises(CaffeError, match=r"prototxt:1: .* as in --input-shape"):
        deployed(data() + rest)
    deployed(data("crop_size: 7 force_gray: true", extra="include { phase: TRAIN }") + rest)
    assert shapes("out.prototxt") == [(1, 1, 7, 7)]
    deployed(data() + rest, input_shapes={"": (2, 5, 6)})
    assert shapes("out.prototxt") == [(1, 2, 5, 6)]
    with pytest.raises(CaffeError, match="as in --input-shape data="):
        deployed(rest)
    deployed(rest, input_shapes={"data": (4, 2, 5, 6)})
    assert shapes("out.prototxt") == [(4, 2, 5, 6)]
    trained(inputs(data=(1, 1, 28, 28), label=(1,)) + rest)
    deployed(data() + rest, weights="w.caffemodel")
    assert shapes("out.prototxt") == [(1, 1, 28, 28)]
    make_database()
    deployed(data() + rest)
    assert shapes("out.prototxt") == [(1, 3, 8, 9)]


def test_the_crop_of_training_gives_the_size_of_absent_test_data():
    train = data("crop_size: 7", extra="include { phase: TRAIN }")
    test = data(extra="include { phase: TEST }")
    deployed(train + test + linear("data -> b", 4) + layer("HingeLoss", "b label -> loss"))
    assert shapes("out.prototxt") == [(1, 3, 7, 7)]


@pytest.mark.parametrize(("sizes", "batch"), [((0, -1), 1), ((6, 216), 6), ((6, -1), 6)])
def test_deploy_keeps_a_batch_size_that_the_net_depends_on(sizes, batch):
    make_database()
    rows = layer("Reshape", "data -> a", f"reshape_param {{ {dims(sizes)} }}")
    deployed(data() + rows + linear("a -> b", 4) + layer("HingeLoss", "b label -> loss"))
    assert shapes("out.prototxt") == [(batch, 3, 8, 9)]


def test_deploy_asks_for_the_stage_that_has_an_input():
    text = IMAGE.replace("top:", 'include { stage: "use" } top:') + conv("x -> a", 3)
    with pytest.raises(CaffeError, match=r"prototxt:1: .*choose with -stage"):
        deployed(text)
    assert deployed(text, stages=["use"]) == ["Input >x", "Convolution x>a"]


def test_a_solver_stands_for_the_net_that_it_tests():
    squash = layer("TanH", "b -> b", 'include { stage: "test" }')
    states = 'test_iter: 1 test_interval: 1 test_state { stage: "test" }'
    Path("solver.prototxt").write_text(f"net_param {{ {BODY + squash} }} {states}")
    run("convert solver.prototxt out.prototxt --deploy")
    assert wiring("out.prototxt") == [*KEPT, "TanH b>b"]


def test_deploy_refuses_to_shift_weights_between_layers_of_one_name():
    side, main = (linear(f"a -> {top}", 3, name="fc") for top in ("side", "c"))
    trained(BODY + side + softmax_loss("side") + main + softmax_loss("c"))
    command = "convert net.prototxt out.prototxt --deploy -weights w.caffemodel"
    assert "the weights of a dropped layer" in refusal(command)


def deconv(options):
    return layer("Deconvolution", "x -> a", f"convolution_param {{ {options} {FILLED} }}")


NORM = chain("a", "frozen scale")
SHARE = 'param { name: "w" } param { name: "b" }'
# Each with how many layers are left of it.
FOLDS = {
    "groups": (conv("x -> a", 6, "kernel_size: 3 group: 2 bias_term: false") + NORM, 1),
    "deconvolution": (deconv("num_output: 6 kernel_size: 2 stride: 2 group: 2") + NORM, 1),
    "inner product": (linear("x -> a", 3) + NORM + layer("Bias", "a -> a"), 1),
    "transposed": (linear("x -> a", 3, options="transpose: true bias_term: false") + NORM, 1),
    "another axis": (linear("x -> a", 4, options="axis: 3") + NORM, 3),
    "not in place": (
        conv("x -> a", 3) + layer("BatchNorm", "a -> b") + layer("Scale", "b -> c"),
        1,
    ),
    "read elsewhere": (
        conv("x -> a", 3) + layer("BatchNorm", "a -> b") + layer("Eltwise", "a b -> c"),
        3,
    ),
    "read between": (
        conv("x -> a", 3)
        + chain("a", "norm")
        + layer("Scale", "a -> b")
        + layer("Eltwise", "a b -> c"),
        3,
    ),
    "shared": (conv("x -> a", 4, extra=SHARE) + NORM + conv("a -> b", 4, extra=SHARE), 2),
    "one name": (conv("x -> a", 4, name="c") + NORM + conv("a -> b", 4, name="c"), 2),
    "batch statistics": (
        conv("x -> a", 3)
        + layer("BatchNorm", "a -> a", "batch_norm_param { use_global_stats: 0 }"),
        2,
    ),
    "scale of all axes": (
        conv("x -> a", 3) + layer("Scale", "a -> a", "scale_param { num_axes: -1 }"),
        2,
    ),
}


@pytest.mark.parametrize("case", FOLDS)
def test_a_folded_net_gives_the_same_outputs_in_caffe(case):
    text, count = FOLDS[case]
    net, x = trained(IMAGE + text), seeded("x", (2, 4, 5, 5)).astype(np.float32)
    result = convert("net.prototxt", "out.prototxt", "w.caffemodel", fold_batchnorm=True)
    assert result.files == [Path("out.prototxt"), Path("out.caffemodel")]
    assert len(wiring("out.prototxt")) == 1 + count
    (theirs,) = in_caffe("out.prototxt", "out.caffemodel", x=x).values()
    assert_close(net(torch.from_numpy(x)).detach(), theirs, 1e-5)


@pytest.mark.parametrize(
    ("chance", "targets"),
    [
        (layer("Dropout", "a -> a", "phase: TRAIN"), ["out.prototxt", "out.py"]),
        (
            layer(
                "Pooling",
                "a -> b",
                "phase: TRAIN pooling_param { pool: STOCHASTIC kernel_size: 2 }",
            ),
            ["out.prototxt", "out.py"],
        ),
        (
            layer("DummyData", "-> n", f"dummy_data_param {{ {dims([3])} data_filler {GAUSSIAN} }}")
            + layer("Bias", "a n -> b"),
            ["out.prototxt"],
        ),
    ],
    ids=["dropout", "pooling", "noise"],
)
def test_a_net_that_stays_random_is_verified_and_stays_so(chance, targets):
    trained(IMAGE + conv("x -> a", 3) + NORM + chain("a", "relu") + chance)
    for target in targets:
        assert (
            convert("net.prototxt", target, "w.caffemodel", fold_batchnorm=True).difference < 1e-5
        )
    net, x = loaded("out.prototxt", "out.caffemodel"), torch.rand(2, 4, 5, 5)
    assert not torch.equal(net(x), net(x))


def test_batch_statistics_are_not_verified_on_one_item():
    norm = layer("BatchNorm", "a -> a", "batch_norm_param { use_global_stats: false }")
    trained(IMAGE + linear("x -> a", 3) + norm)
    assert convert("net.prototxt", "out.py", "w.caffemodel").difference < 1e-5


def test_a_zero_factor_folds_as_caffe_runs_it(caplog):
    net = trained(IMAGE + conv("x -> a", 3) + chain("a", "norm"))
    net.sequence[-1].factor.zero_()
    write_model("w.caffemodel", net, values)
    convert("net.prototxt", "out.prototxt", "w.caffemodel", fold_batchnorm=True)
    folded = loaded("out.prototxt", "out.caffemodel").sequence[1].blobs[0]
    assert_close(folded.detach(), net.sequence[1].blobs[0].detach() / 1e-5**0.5, 1e-6)
    assert caplog.text.count("its third blob is 0") == 1


def test_a_folded_training_net_scores_the_same():
    make_database()
    trained(SMALL_NET.replace("mirror: true", ""))
    run("convert net.prototxt out.prototxt --fold-batchnorm -weights w.caffemodel")
    logs = [
        run(f"test -model {net}.prototxt -weights {weights}.caffemodel -iterations 2")
        for net, weights in (("net", "w"), ("out", "out"))
    ]
    ours, theirs = (float(log[-1].split()[2]) for log in logs)
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert "-weights" in refusal("convert net.prototxt other.prototxt --fold-batchnorm")


@settings(max_examples=15)
@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9), st.integers(0, 2)), max_size=6))
def test_a_recovered_net_is_the_one_that_was_saved(links):
    text = inputs(b0=(2, 3)) + linear("b0 -> b1", 3)
    for i, (first, second, weight) in enumerate(links, 2):
        options = f"loss_weight: {weight}" if weight else ""
        text += layer("Eltwise", f"b{first % i} b{second % i} -> b{i}", options)
    trained(text, TRAIN)
    assert convert("w.caffemodel", "out.prototxt").difference == 0
    assert read_net("out.prototxt").param.layer == read_net("net.prototxt").param.layer


def test_a_snapshot_of_caffes_is_recovered_for_both_phases():
    only = "include { phase: TRAIN }"
    norm = layer("BatchNorm", "a -> a", f"batch_norm_param {{ use_global_stats: false }} {only}")
    ending = layer("Accuracy", "a label -> right") + layer("SoftmaxWithLoss", "a label -> loss")
    text = data(extra=only) + linear("data -> a", 4) + norm + ending
    files = [write_solver("max_iter: 1", text), "net.prototxt"]
    judge.tool("caffe train -solver solver.prototxt", files, ["run_iter_1.caffemodel"])
    convert("run_iter_1.caffemodel", "out.prototxt")
    assert wiring("out.prototxt") == wiring("net.prototxt")
    assert not re.search("phase|global_stats|loss_weight", Path("out.prototxt").read_text())


@pytest.mark.parametrize("form", ["V0", "V1"])
def test_old_caffemodels_are_recovered(form):
    blobs = [{"num": 1, "channels": 1, "height": 2, "width": 3, "data": range(6)}]
    old = {"name": "fc", "blobs": blobs}
    old = {
        "V0": {"layer": {**old, "type": "innerproduct", "num_output": 2, "biasterm": False}},
        "V1": {
            **old,
            "type": "INNER_PRODUCT",
            "inner_product_param": {"num_output": 2, "bias_term": False},
        },
    }[form]
    layers = [{**old, "bottom": ["x"], "top": ["y"]}]
    net = NetParameter(input=["x"], input_dim=[1, 3, 1, 1], layers=layers)
    Path("old.caffemodel").write_bytes(net.SerializeToString())
    convert("old.caffemodel", "out.prototxt")
    assert loaded("out.prototxt", "old.caffemodel")(torch.ones(1, 3, 1, 1)).tolist() == [[3, 12]]


@needs_corpus
def test_the_slim_mnist_model_becomes_usable():
    model = SHARED / "corpus/Coderx7-SimpleNet/mnist_slim.caffemodel"
    assert convert(model, "train.prototxt").difference == 0
    convert(model, "deploy.prototxt", deploy=True)
    assert shapes("deploy.prototxt") == [(1, 1, 28, 28)]
    one = torch.full((1, 1, 28, 28), -0.42)
    one[..., 4:24, 13:16] = 2.8
    assert loaded("deploy.prototxt", model)(one).argmax() == 1


def test_a_wrong_fold_writes_nothing(monkeypatch):
    trained(IMAGE + conv("x -> a", 3) + NORM + layer("Softmax", "a -> p"))
    monkeypatch.setattr(fold, "gain_and_shift", lambda layers, shift, dtype: (None, shift))
    message = refusal("convert net.prototxt out.prototxt --fold-batchnorm -weights w.caffemodel")
    assert message.startswith('out.prototxt: not written, as "a" differs')
    assert {path.name for path in Path().iterdir()} == {"net.prototxt", "w.caffemodel"}


def test_a_saturated_softmax_does_not_hide_wrong_scores():
    net = trained(inputs(x=(1, 3)) + linear("x -> a", 2) + layer("Softmax", "a -> p"))
    net.sequence[1].blobs[1].data[0] = 40
    found = trials(net, [1, 3])
    assert [trial.inputs["x"].shape for trial in found] == [(1, 3), (3, 3)]
    net.sequence[1].blobs[1].data[0] = 39
    with pytest.raises(CaffeError, match="differs"):
        verify(found, lambda given: blobs_of(net, given), "out")


def test_zero_weights_do_not_hide_a_wrong_export(monkeypatch):
    zeros = "inner_product_param { num_output: 2 }"
    Path("net.prototxt").write_text(inputs(x=(1, 3)) + layer("InnerProduct", "x -> a", zeros))
    monkeypatch.setattr(
        nets, "_exported", lambda net, _: lambda given: {"a": -blobs_of(net, given)["a"]}
    )
    assert "differs" in refusal("convert net.prototxt out.onnx")


def test_inputs_that_are_indices_get_valid_values():
    embed = layer("Embed", "words -> a", "embed_param { input_dim: 5 num_output: 3 }")
    lstm = layer("LSTM", "a cont -> b", "recurrent_param { num_output: 3 }")
    loss = layer("SoftmaxWithLoss", "b flat -> loss", "softmax_param { axis: 2 }")
    text = inputs(words=(4, 2), cont=(4, 2), label=(4, 2)) + layer("Flatten", "label -> flat")
    given = trials(trained(text + embed + lstm + loss), [3])[0].inputs
    assert {*given["words"].flat} <= {*range(5)}
    assert {0} < {*given["label"].flat} <= {0, 1, 2}
    assert given["cont"].shape == (4, 2)
    assert not given["cont"][0].any()


@pytest.mark.parametrize("target", ["out.prototxt --deploy", "out.py"])
def test_a_net_too_large_for_memory_is_refused(target, monkeypatch):
    monkeypatch.setattr(memory, "machine_memory", lambda: 10**6)
    Path("net.prototxt").write_text(inputs(x=(1, 1000)) + linear("x -> a", 1000))
    assert "needs at least 4" in refusal(f"convert net.prototxt {target}")


def test_no_input_is_replaced():
    trained(IMAGE + conv("x -> a", 3) + NORM)
    Path("link.prototxt").symlink_to("net.prototxt")
    Path("solver.prototxt").write_text('net: "net.prototxt" base_lr: 1')
    Path("folder.json").mkdir()
    before = {path: path.read_bytes() for path in Path().iterdir() if path.is_file()}
    folding = "--fold-batchnorm -weights w.caffemodel"
    for arguments, cause in {
        "net.prototxt ./net.prototxt": "is an input",
        "net.prototxt link.prototxt": "is an input",
        "solver.prototxt net.prototxt": "is an input",
        f"net.prototxt w.prototxt {folding}": "w.caffemodel is an input",
        "net.prototxt folder.json": "a folder",
        "net.prototxt out.onxx": 'did you mean ".onnx"',
        "net.prototxt out.npz": "-weights",
        "solver.prototxt out.json -weights w.caffemodel": "for its net, give --deploy",
        "missing.prototxt out.json": "No such file",
    }.items():
        assert cause in refusal(f"convert {arguments}")
    assert {path: path.read_bytes() for path in Path().iterdir() if path.is_file()} == before
    for _ in range(2):
        run(f"convert net.prototxt new/out.yaml {folding}")
    assert {path.name for path in Path("new").iterdir()} == {"out.yaml", "out.caffemodel"}


def test_a_module_of_layers_is_not_replaced(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    trained(IMAGE + conv("x -> a", 3))
    Path("own_layers.py").write_text("# mine")
    assert "is an input" in refusal("convert net.prototxt own_layers.py --layers own_layers.py")


def test_names_that_are_not_utf8_are_recovered_with_escapes():
    trained(IMAGE + conv("x -> a", 3, name="@@"))
    Path("gbk.caffemodel").write_bytes(
        Path("w.caffemodel").read_bytes().replace(b"@@", b"\xbe\xed")
    )
    convert("gbk.caffemodel", "out.prototxt")
    assert loaded("out.prototxt", "gbk.caffemodel").sequence[1].name == r"\xbe\xed"
