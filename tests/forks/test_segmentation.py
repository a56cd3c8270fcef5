"""SegNet, PSPNet, DeepLab, DeconvNet, FCN, HED and RCF, against those forks.

The judge called pspnet is that fork, with DeconvNet's Unpooling and EltwiseAccuracy, DeepLab's Padding
and SoftmaxWithLoss, and RCF's SigmoidCrossEntropyLoss built into it.
"""

from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from scipy.io import loadmat

import caffe_compat as caffe
from caffe_compat import TEST, TRAIN, CaffeError, to_torch
from caffe_compat.cli import main
from caffe_compat.proto.definitions import read_net
from caffe_compat.proto.forks import choosing
from caffe_compat.proto.schema import NetParameter
from caffe_compat.proto.weights.files import read_weights

from .. import judge
from ..compare import layer_net, net_matches_caffe, seeded, solver_matches_caffe
from ..nets import (
    FILLED,
    GAUSSIAN,
    conv,
    dims,
    inputs,
    layer,
    loaded,
    pool,
    refusal,
    run,
    write_solver,
)

IMAGE = (2, 3, 4, 5)
LABELS = np.random.RandomState(0).randint(3, size=(2, 1, 4, 5)).astype(np.float32)
EDGES = np.where(LABELS == 2, 0.3, LABELS).astype(np.float32)
SEGNET_BN = f"bn_param {{ scale_filler {GAUSSIAN} shift_filler {GAUSSIAN} %s }}"
PSPNET_BN = f"bn_param {{ slope_filler {GAUSSIAN} bias_filler {GAUSSIAN} %s }}"
WEIGHTS = "weight_by_label_freqs: true class_weighting: 0.2 class_weighting: 3 class_weighting: 1.5"
UNPOOL = "unpooling_param { kernel_size: 3 stride: 2 unpool_h: 8 unpool_w: 12 unpool: %s }"
MASK = np.tile(np.arange(20, dtype=np.float32).reshape(4, 5) * 3, (2, 3, 1, 1))
DEEPLAB, DECONVNET, RCF = (("deeplab", "pspnet"), ("deconvnet", "pspnet"), ("rcf", "pspnet"))

# Those that are no losses, and so are exported too.
COMPUTING = [
    ("segnet", "BN", SEGNET_BN % "", [IMAGE], {}),
    ("segnet", "BN", SEGNET_BN % "", [IMAGE], {"tops": "y mean variance"}),
    ("segnet", "BN", SEGNET_BN % "bn_mode: INFERENCE", [IMAGE], {}),
    ("segnet", "Upsample", "upsample_param { scale: 2 pad_out_h: true }", [IMAGE, MASK], {}),
    ("pspnet", "BN", PSPNET_BN % "momentum: 0.7 eps: 0.1", [IMAGE], {}),
    ("pspnet", "BN", PSPNET_BN % "frozen: true", [IMAGE], {}),
    (DEEPLAB, "Interp", "interp_param { zoom_factor: 3 pad_beg: -1 }", [IMAGE], {}),
    (DEEPLAB, "Padding", "padding_param { pad_beg: 1 pad_end: 2 }", [IMAGE], {}),
    (DEEPLAB, "Padding", "padding_param { pad_beg: -1 }", [IMAGE], {}),
    *((DECONVNET, "Unpooling", UNPOOL % how, [IMAGE], {}) for how in ("MAX", "AVE", "TILE")),
    (DECONVNET, "Unpooling", UNPOOL % "MAX", [IMAGE, MASK], {}),
    (DEEPLAB, "SegAccuracy", "seg_accuracy_param { ignore_label: 1 }", [IMAGE, LABELS], {}),
    (DECONVNET, "EltwiseAccuracy", "eltwise_accuracy_param { top_k: 2 ignore_label: 0 }", [IMAGE, LABELS], {}),
]  # fmt: skip
LOSSES = [
    ("segnet", "SoftmaxWithLoss", f"loss_param {{ {WEIGHTS} ignore_label: 0 }}", [IMAGE, LABELS], {}),
    ("segnet", "SoftmaxWithLoss", f"loss_param {{ {WEIGHTS} normalize: false }}", [IMAGE, LABELS], {}),
    ("segnet", "SoftmaxWithLoss", "loss_param { class_weighting: 7 }", [IMAGE, LABELS], {}),
    (DEEPLAB, "SoftmaxWithLoss", 'softmaxloss_param { weight_source: "w.txt" ignore_label: 9 ignore_label: 1 }', [IMAGE, LABELS], {}),
    ("hed", "SigmoidCrossEntropyLoss", "loss_weight: 2", [EDGES.shape, EDGES], {}),
    (RCF, "SigmoidCrossEntropyLoss", "", [EDGES.shape, EDGES], {}),
]  # fmt: skip


def old_inputs(text, **shapes):
    """These forks are older than the Input layer."""
    stated = (f'input: "{name}" input_{dims(shape)}\n' for name, shape in shapes.items())
    return "".join(stated) + text


def one_layer(kind, options, bottoms, wiring):
    text, given = layer_net(kind, options, *bottoms, **wiring)
    shapes = {f"x{i}": x if isinstance(x, tuple) else x.shape for i, x in enumerate(bottoms)}
    return old_inputs(text.replace(inputs(**shapes), ""), **shapes), given


def written(text):
    Path("net.prototxt").write_text(text)
    return "net.prototxt"


@pytest.mark.parametrize(("fork", "kind", "options", "bottoms", "wiring"), COMPUTING + LOSSES)
def test_layer(fork, kind, options, bottoms, wiring, caplog):
    Path("w.txt").write_text("0.5 2\n3\n")
    text, given = one_layer(kind, options, bottoms, wiring)
    if "Accuracy" in kind:
        text = text.replace("force_backward: true", "")
    net_matches_caffe(text, fork=fork, **given)
    assert "ignores" not in caplog.text


def test_bayesian_dropout_drops_in_test():
    text, _ = one_layer("Dropout", "dropout_param { sample_weights_test: true }", [IMAGE], {})
    net_matches_caffe(text, TEST, fork="segnet")


@pytest.mark.parametrize("form", ["onnx", "py"])
def test_exports(form):
    """`convert` compares what it wrote with the net."""
    text = inputs(x=(2, 3, 8, 12)) + conv("x -> c", 3)
    text += layer("BN", "c -> a", SEGNET_BN % "") + layer(
        "BN", "a -> b", PSPNET_BN % "frozen: true"
    )
    text += pool("b -> p mask") + layer("Unpooling", "p mask -> u", UNPOOL % "MAX")
    text += pool("u -> q") + layer("Unpooling", "q -> v", UNPOOL % "AVE")
    text += layer("Padding", "v -> w", "padding_param { pad_beg: 1 pad_end: 2 }")
    text += conv("w -> d", 2, "kernel_size: 3 pad: 4 hole: 2")
    text += conv("d -> e", 2, "kernel_size: 3 pad: 3") + layer("AutoCrop", "e d -> y")
    net = written(text)
    run(f"train -solver {write_solver('max_iter: 0', text)}")
    assert main(["convert", net, f"out.{form}", "-weights", "run_iter_0.caffemodel"]) == 0


# ---- Training, data layers included


def make_pairs(sizes, values=(0, 1, 2)):
    random, lines = np.random.RandomState(1), []
    for i, size in enumerate(sizes):
        cv2.imwrite(f"{i}.png", random.randint(256, size=(*size, 3)).astype(np.uint8))
        cv2.imwrite(f"{i}_labels.png", random.choice(values, size).astype(np.uint8))
        lines.append(f"{i}.png {i}_labels.png\n")
    Path("list.txt").write_text("".join(lines))


def source(kind, block, options, transform="", tops="data label"):
    transform = f"transform_param {{ mean_value: 100 mean_value: 110 mean_value: 120 scale: 0.02 {transform} }}"
    return layer(kind, f"-> {tops}", f'{block} {{ source: "list.txt" {options} }} {transform}')


def deconv(wiring, stride):
    options = f"num_output: 1 kernel_size: {2 * stride} stride: {stride} {FILLED}"
    return layer("Deconvolution", wiring, f"convolution_param {{ {options} }}")


HED = (
    conv("data -> a", 3, "kernel_size: 3 pad: 6")
    + conv("a -> side1", 1, "kernel_size: 1")
    + layer("Crop", "side1 data -> crop1")
    + pool("a -> b")
    + conv("b -> side2", 1)
    + deconv("side2 -> up2", 2)
    + layer("Crop", "up2 data -> crop2")
    + layer("Concat", "crop1 crop2 -> both")
    + conv("both -> edges", 1, "kernel_size: 1")
)


def follows(fork, net, settings=""):
    """With no --fork: the net itself must show whose it is."""
    solver_matches_caffe(f"solver_mode: CPU {settings}", net, reads=["list.txt"], fork=(None, fork))
    theirs = read_weights("run_iter_10.caffemodel").holders()  # which the fork has just written
    ours = [x for x in loaded("net.prototxt", "run_iter_10.caffemodel").sequence if x.blobs]
    for mine, stored in zip(ours, theirs, strict=True):
        np.testing.assert_array_equal(mine.blobs[-1].detach().ravel(), stored.blobs[-1].data)


def test_segnet_follows_its_fork():
    make_pairs([(9, 11)] * 5, (0, 1, 2, 3))
    options = "batch_size: 2 shuffle: true new_height: 8 new_width: 10"
    net = source("DenseImageData", "dense_image_data_param", options)
    net += conv("data -> a", 4, "kernel_size: 3 pad: 1 bias_term: false")
    net += layer("BN", "a -> a", SEGNET_BN % "") + layer("ReLU", "a -> a") + pool("a -> p mask")
    net += layer("Upsample", "p mask -> up", "upsample_param { scale: 2 }") + conv("up -> score", 3)
    net += layer(
        "SoftmaxWithLoss", "score label -> loss", f"loss_param {{ {WEIGHTS} ignore_label: 3 }}"
    )
    follows("segnet", net)


def test_hed_follows_its_fork():
    make_pairs([(8, 10), (10, 8), (9, 9)], (0, 0, 0, 127, 128, 255))
    net = source(
        "ImageLabelmapData", "image_data_param", "batch_size: 1 shuffle: true", "mirror: true"
    )
    net += HED + layer("SigmoidCrossEntropyLoss", "edges label -> loss")
    net += layer("SigmoidCrossEntropyLoss", "crop2 label -> side_loss")
    follows("hed", net, "base_lr: 0.001 iter_size: 2")


def test_pspnet_follows_its_fork():
    make_pairs([(12, 10), (6, 14), (9, 9)])
    transform = "mirror: true crop_size: 9 scale_factors: 0.75 scale_factors: 1 scale_factors: 1.5"
    options = "batch_size: 2 shuffle: true label_type: PIXEL"
    net = source("ImageSegData", "image_data_param", options, transform, "data label size")
    net += conv("data -> a", 4, "kernel_size: 3 pad: 1 stride: 2 bias_term: false")
    net += layer("BN", "a -> a", PSPNET_BN % "") + conv("a -> small", 3)
    net += layer("Interp", "small -> score", "interp_param { zoom_factor: 2 }")
    net += layer(
        "SegAccuracy", "score label -> all", "seg_accuracy_param { ignore_label: 255 reset: false }"
    )
    net += layer(
        "EltwiseAccuracy", "score label -> some", "eltwise_accuracy_param { ignore_label: 255 }"
    )
    # That judge's loss leaves the gradients of ignored pixels as they were, so it is not used here.
    net += layer("Power", "label -> target", "power_param { scale: 0.01 }") + conv(
        "score -> one", 1
    )
    follows("pspnet", net + layer("EuclideanLoss", "one target -> loss", "loss_weight: 0.01"))


def test_seg_accuracy_resumes_with_counts_that_float32_would_round():
    text = layer("SegAccuracy", "x label -> y", "seg_accuracy_param { reset: false }")
    Path("net.prototxt").write_text(inputs(x=(1, 2, 3, 3), label=(1, 1, 3, 3)) + text)
    accuracy, counts = loaded("net.prototxt").sequence[-1], [[2.0**24 + 1] * 2] * 3
    accuracy.resume(counts)
    assert accuracy.carried() == counts


def test_resuming_equals_never_stopping():
    make_pairs([(9, 11)] * 5)
    options = "batch_size: 2 shuffle: true mirror: true crop_height: 5 crop_width: 6"
    net = source("DenseImageData", "dense_image_data_param", options) + conv("data -> score", 3)
    solver = write_solver("snapshot: 4", net + layer("SoftmaxWithLoss", "score label -> loss"))
    run(f"train -solver {solver}")
    unbroken = Path("run_iter_10.caffemodel").read_bytes()
    for path in Path().glob("run_iter_10*"):
        path.unlink()
    run(f"train -solver {solver} -snapshot run_iter_4.solverstate")
    assert Path("run_iter_10.caffemodel").read_bytes() == unbroken


# ---- Data layers without a judge, against their definitions


def batch(text, phase=TRAIN, **options):
    return {
        k: v.numpy() for k, v in to_torch(written(text), None, phase, seed=1, **options)().items()
    }


def stored_pair():
    image = cv2.imread("0.png").transpose(2, 0, 1) - np.float32([100, 110, 120])[:, None, None]
    return image * np.float32(0.02), cv2.imread("0_labels.png", 0)


def test_rcf_keeps_the_share_of_doubtful_edges():
    make_pairs([(4, 5)], (0, 51, 127, 128))
    tops = batch(source("ImageLabelmapData", "image_data_param", ""), fork="rcf")
    edges = stored_pair()[1]
    np.testing.assert_allclose(tops["label"][0, 0], np.where(edges == 128, 1, edges / 255), 1e-6)


def test_a_window_beyond_the_image_is_black_and_ignored():
    make_pairs([(4, 5)])
    Path("list.txt").write_text("0.png 0_labels.png -1 1 3 4\n")
    tops, (image, labels) = (
        batch(source("WindowSegData", "image_data_param", "label_type: PIXEL")),
        stored_pair(),
    )
    np.testing.assert_array_equal(
        tops["label"][0, 0], np.pad(labels[1:, :4], ((0, 1), (1, 0)), constant_values=255)
    )
    np.testing.assert_allclose(tops["data"][0, :, :3, 1:], image[:, 1:, :4])
    np.testing.assert_allclose(tops["data"][0, :, 3, 0], [-2, -2.2, -2.4], 1e-6)


def test_seg_data_scales_and_then_crops_to_its_stride():
    make_pairs([(5, 6)])
    transform = "scale_ratios: 2 scale_ratios: 2 stride: 4 upper_size: 11"
    labels = batch(source("SegData", "seg_data_param", "balance: true", transform))["label"][0, 0]
    doubled = stored_pair()[1].repeat(2, 0).repeat(2, 1)
    assert any(
        np.array_equal(labels, doubled[y : y + 8, x : x + 11]) for y in range(3) for x in range(2)
    )


def test_enet_shrinks_its_labels():
    make_pairs([(8, 12)])
    options = "batch_size: 1 new_height: 8 new_width: 12 label_divide_factor: 4"
    tops = batch(source("DenseImageData", "dense_image_data_param", options))
    np.testing.assert_array_equal(tops["label"][0, 0], stored_pair()[1][::4, ::4])


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("0.png", "expected an image's path, that of its labels"),
        ("0.png absent.png", "cannot read absent.png"),
        ("0.png 1_labels.png", "its image is 4 x 5, but its labels 6 x 6"),
    ],
)
def test_a_fault_in_a_list_names_its_line(line, cause):
    make_pairs([(4, 5), (6, 6)])
    Path("list.txt").write_text(f"0.png 0_labels.png\n{line}\n")
    with pytest.raises(CaffeError, match=f"list.txt:2: {cause}"):
        batch(source("DenseImageData", "dense_image_data_param", "batch_size: 2"))


def test_mat_write_writes_what_the_fork_does():
    Path("names.txt").write_text("a.jpg\nb.jpg\n")
    options = 'mat_write_param { prefix: "out_" source: "names.txt" strip: 4 }'
    filled = f"dummy_data_param {{ {dims(IMAGE)} data_filler {GAUSSIAN} }}"
    text = layer("DummyData", "-> x", filled) + layer("MatWrite", "x ->", options)
    solver = write_solver(
        "max_iter: 2 solver_mode: CPU display: 0", text + layer("EuclideanLoss", "x x -> loss")
    )
    run(f"train -solver {solver}")
    ours = loadmat("out_b_blob_0.mat")["data"]
    judge.tool(f"caffe train -solver {solver}", ["net.prototxt"], ["out_b_blob_0.mat"], "pspnet")
    np.testing.assert_array_equal(ours, loadmat("out_b_blob_0.mat")["data"], strict=True)


# ---- Telling the forks apart


def test_heds_deploy_net_is_not_taken_for_bvlcs_unawares(capsys, caplog):
    text = old_inputs(HED, data=(1, 3, 8, 10))
    assert main(["check", written(text)]) == 0
    choices = "--fork bvlc or --fork fcn or --fork hed"
    assert capsys.readouterr().out.count(choices) == 1
    caffe.Net("net.prototxt", TEST).save("net.caffemodel")
    assert choices in caplog.text
    with pytest.raises(CaffeError, match=choices):
        caffe.Net("net.prototxt", "net.caffemodel", TEST)
    assert choices in refusal("convert net.prototxt net.onnx -weights net.caffemodel")
    assert main(["check", "net.prototxt", "--fork", "hed"]) == 0
    net_matches_caffe(text, TEST, fork="hed")
    with choosing("bvlc"):
        crops = [x.param for x in loaded("net.prototxt").sequence if x.param.type == "Crop"]
    assert [list(x.crop_param.offset) for x in crops] == [[], []]


def test_deploying_hed_writes_its_offsets_out():
    net = source("ImageLabelmapData", "image_data_param", "") + HED
    written(net + layer("SigmoidCrossEntropyLoss", "edges label -> loss"))
    run("convert net.prototxt deploy.prototxt --deploy --input-shape 1,3,8,10")
    crops = [x for x in read_net("deploy.prototxt").param.layer if x.type == "Crop"]
    assert [list(x.crop_param.offset) for x in crops] == [[5, 5], [6, 6]]


def test_an_old_style_crop_is_always_aligned():
    text = "layers { type: CONVOLUTION bottom: 'x' top: 'a' convolution_param { num_output: 1 kernel_size: 1 pad: 3 } }"
    text += "layers { type: CROP bottom: 'a' bottom: 'x' top: 'y' }"
    net = loaded(written(old_inputs(text, x=IMAGE)))
    assert list(net.sequence[-1].param.crop_param.offset) == [3, 3]


@pytest.mark.parametrize(
    ("other", "fork"),
    [("Crop", "hed"), ("AutoCrop", "rcf"), ('Crop" crop_param { offset: 0 } name: "', "rcf")],
)
def test_the_other_layers_say_whose_loss_it_is(other, fork):
    make_pairs([(4, 5)])
    net = source("ImageLabelmapData", "image_data_param", "") + conv("data -> a", 1)
    net += f'layer {{ type: "{other}" bottom: "a" bottom: "data" top: "b" }}\n'
    net += layer("SigmoidCrossEntropyLoss", "b label -> loss")
    layers = loaded(written(net)).sequence
    assert (layers[0].definition.fork, layers[-1].definition.fork) == (fork, fork)


@pytest.mark.parametrize(
    ("shapes", "fork"), [([(1, 3, 1, 1)] * 2, "segnet"), ([(1, 3, 1, 1)] * 4, "pspnet"), ([(1, 3)] * 4, "tsn")]
)  # fmt: skip
def test_the_weights_say_whose_bn_it_is(shapes, fork):
    net = written(inputs(x=IMAGE) + layer("BN", "x -> y"))
    with pytest.raises(CaffeError, match="--fork pspnet or --fork segnet"):
        to_torch(net)
    blobs = [{"shape": {"dim": shape}, "data": [1, 2, 3]} for shape in shapes]
    Path("w.caffemodel").write_bytes(
        NetParameter(layer=[{"name": "bn_y", "blobs": blobs}]).SerializeToString()
    )
    assert loaded(net, "w.caffemodel").sequence[-1].definition.fork == fork


def test_a_hole_is_a_dilation_and_lax_dimensions_take_an_inner_products_weights():
    weights = seeded("w", (2, 12))
    blobs = [{"shape": {"dim": weights.shape}, "data": weights.ravel()}]
    Path("w.caffemodel").write_bytes(
        NetParameter(layer=[{"name": "c", "blobs": blobs}]).SerializeToString()
    )
    text = conv(
        "x -> y", 2, "kernel_size: 2 hole_h: 2 hole_w: 3 bias_term: false", "strict_dim: false", "c"
    )
    x = torch.randn(IMAGE)
    expected = torch.conv2d(x, torch.tensor(weights).float().view(2, 3, 2, 2), dilation=(2, 3))
    torch.testing.assert_close(
        to_torch(written(inputs(x=IMAGE) + text), "w.caffemodel")(x), expected
    )
