"""The shipped nets and solvers against real Caffe, the papers and torchvision."""

from contextlib import chdir
from pathlib import Path

import numpy as np
import pytest
import torch

from caffe_compat import TRAIN, from_torch, to_torch
from caffe_compat.data import standard
from caffe_compat.graph.net import Net
from caffe_compat.leap_out.edits import widen
from caffe_compat.lint.hazards import hazards
from caffe_compat.papers.experiments import experiments
from caffe_compat.papers.reproduce import Options, Run
from caffe_compat.proto.definitions import read_net, read_solver
from caffe_compat.proto.schema import NetState
from caffe_compat.rng.stream import RandomStream

from .. import judge
from ..compare import assert_same_log
from ..nets import REPOSITORY, SHARED, NetAsModule, loaded, make_project, needs_corpus, run

SOLVERS = sorted(
    path.relative_to(REPOSITORY).as_posix() for path in REPOSITORY.glob("solvers/**/*.prototxt")
)
NETS = sorted(
    path.relative_to(REPOSITORY).as_posix() for path in REPOSITORY.glob("prototxt/**/*.prototxt")
)


@pytest.fixture(scope="module")
def shared_project(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("project")):
        make_project()
    return folder


@pytest.fixture(autouse=True)
def project(in_empty_folder, shared_project):
    for folder in shared_project.iterdir():
        Path(folder.name).symlink_to(folder)


def outline(path):
    return NetAsModule(Net(read_net(path), NetState(phase=TRAIN), RandomStream(0)))


def learned(net):
    return [tuple(blob.shape) for blob in net.parameters()]


def test_every_file_belongs_to_an_experiment():
    assert {each.solver for each in experiments().values()} | {
        "solvers/lenet/mnist.prototxt"
    } == set(SOLVERS)
    assert {read_solver(path).param.net for path in SOLVERS} == set(NETS)


def narrow(net):
    for each in net.layer:
        for options in each.convolution_param, each.inner_product_param:
            if options.num_output > 16:
                options.num_output = 16


@pytest.mark.parametrize("path", SOLVERS)
def test_caffe_runs_an_iteration_and_prints_our_loss(path):
    param = read_solver(path).param
    net = read_net(param.net).param
    # A net's first solver runs it at full width. What the others add is their own settings.
    if any(f'"{param.net}"' in Path(other).read_text() for other in SOLVERS if other < path):
        narrow(net)
    for each in net.layer:
        if each.type == "Data":
            each.data_param.batch_size = 2
            each.data_param.ClearField("shuffle")  # which Caffe 1.0 lacks
    Path("net.prototxt").write_text(str(net))
    brief = "\nnet: 'net.prototxt' max_iter: 1 display: 2 test_iter: 1 test_initialization: false snapshot_after_train: false solver_mode: CPU"
    replaced = tuple(word for word in brief.split() if word.endswith(":"))
    Path("solver.prototxt").write_text(
        "".join(
            line
            for line in Path(path).read_text().splitlines(True)
            if not line.startswith(replaced)
        )
        + brief
    )
    assert_same_log(
        run("train -solver solver.prototxt"),
        judge.tool("caffe train -solver solver.prototxt", ["solver.prototxt", param.net]),
    )


@pytest.mark.parametrize("path", NETS)
def test_caffe_computes_each_nets_true_gradient(path):
    assert not list(hazards(outline(path), iter_size=1))


TABLE_1 = [(64, 3), *[(128, 3)] * 5, *[(256, 3)] * 3, (512, 3), (2048, 1), (256, 1), (256, 3)]


@pytest.mark.parametrize(
    ("name", "dropouts", "sides"),
    [
        ("cifar10", 5, [16, 8, 4, 2, 1]),
        ("cifar10_literal", 5, [17, 9, 5, 5, 3]),
        ("released", 12, [16, 8, 4, 2, 1]),
    ],
)
def test_simplenet_has_the_layers_of_table_1(name, dropouts, sides):
    net = outline(f"prototxt/simplenet/{name}.prototxt")
    kinds = [each.param.type for each in net.sequence]
    assert [(shape[0], shape[2]) for shape in learned(net) if len(shape) == 4] == TABLE_1
    assert [
        net.shapes[node.tops[0]][2]
        for node, kind in zip(net.nodes, kinds, strict=True)
        if kind == "Pooling"
    ] == sides
    assert (kinds.count("BatchNorm"), kinds.count("Scale"), kinds.count("Dropout")) == (
        10,
        10,
        dropouts,
    )


def simplenet_size(widths):
    layers = zip([3, *widths], widths, (kernel for _, kernel in TABLE_1), strict=False)
    convolutions = sum((before * kernel**2 + 1) * after for before, after, kernel in layers)
    return convolutions + 2 * sum(widths[:10]) + (widths[-1] + 1) * 10


@pytest.mark.parametrize(
    ("name", "count"),
    [
        ("simplenet/cifar10", simplenet_size([width for width, _ in TABLE_1])),
        ("simplenet/slim", simplenet_size([64, 32, 32, 32, 32, 32, 64, 64, 64, 128, 256, 64, 64])),
        # The sums over the layers that the report's Figures 2 and 3 print.
        ("report/baseline", 280 + 1820 + 128_100 + 1010),
        ("report/ournet", 1216 + 12_832 + 51_264 + 160_100 + 3_200_500 + 5010),
    ],
)
def test_parameter_count(name, count):
    assert sum(map(np.prod, learned(outline(f"prototxt/{name}.prototxt")))) == count


@pytest.mark.parametrize("name", [name for name, each in experiments().items() if each.widen])
def test_a_leap_outs_net_is_its_parents_widened(name):
    subject = experiments()[name]
    parent, wide = (
        read_net(read_solver(each.solver).param.net)
        for each in (experiments()[subject.after], subject)
    )
    assert all(widen([parent], *change) for change in subject.widen.items())
    assert parent.param.layer == wide.param.layer


@pytest.mark.parametrize(("name", "head"), [("alexnet", "classifier.6"), ("resnet18", "fc")])
@torch.no_grad()
def test_torchvisions_models_are_reproduced(name, head):
    module, image = (
        pytest.importorskip("torchvision.models").get_model(name, num_classes=10).eval(),
        torch.randn(1, 3, 224, 224),
    )
    Path("net.prototxt").write_text(
        Path(f"prototxt/report/{name}.prototxt")
        .read_text()
        .replace('name: "score"', f'name: "{head}"')
    )
    assert learned(outline("net.prototxt"))[2:] == learned(module)
    fresh = list(to_torch("net.prototxt", seed=0).parameters())[2:]
    for ours, theirs in zip(fresh, module.parameters(), strict=True):
        if ours.numel() > 1000:
            assert abs(ours.std() / theirs.std() - 1) < 0.05

    from_torch(module, image).save(None, "imagenet.caffemodel")
    net, seen = loaded("net.prototxt", "imagenet.caffemodel"), {}
    for key in "enlarge", head.replace(".", "_"):
        net.layers[key].register_forward_hook(
            lambda _, bottoms, tops, key=key: seen.update({key: tops[0]})
        )
    pixels, mean, std = (
        torch.rand(1, 3, 32, 32),
        torch.tensor([0.485, 0.456, 0.406]),
        torch.tensor([0.229, 0.224, 0.225]),
    )
    net(
        data=pixels - torch.from_numpy(net.data_layers[0].transform.mean) / 255,
        label=torch.zeros(1),
    )
    expected = torch.nn.functional.interpolate(
        (pixels - mean[:, None, None]) / std[:, None, None], 224, mode="bilinear"
    )
    torch.testing.assert_close(
        seen["enlarge"][..., 3:-3, 3:-3], expected[..., 3:-3, 3:-3], atol=1e-4, rtol=0
    )
    torch.testing.assert_close(
        seen[head.replace(".", "_")], module(seen["enlarge"])[0], atol=1e-4, rtol=1e-4
    )


@needs_corpus
def test_released_is_the_authors_own_net():
    theirs = SHARED / "corpus/Coderx7-SimpleNet/cifar10_94.75_train_test.prototxt"
    nets = [
        loaded(path, phase=TRAIN, seed=1705)
        for path in (theirs, "prototxt/simplenet/released.prototxt")
    ]
    for net in nets:
        net.data_layers[0].feed.batch_size = 2
    assert nets[0]()["loss"] == nets[1]()["loss"]
    ours, authors = (
        [(each.lr_mult, each.decay_mult) for each in net.learnables if each.lr_mult] for net in nets
    )
    assert ours == authors


def without(net, *kinds):
    """What its layers compute, apart from their names and wiring."""
    return [
        [value for field, value in each.ListFields() if field.name not in ("name", "bottom", "top")]
        for each in net.layer
        if each.type not in kinds
    ]


def test_the_papers_nets_are_the_authors_own_with_other_dropouts():
    released, main, mnist, held_out = (
        read_net(f"prototxt/simplenet/{name}.prototxt").param
        for name in ("released", "cifar10", "mnist", "held_out")
    )
    for each in held_out.layer:
        each.ClearField("exclude")
    assert without(main, "Dropout") == without(released, "Dropout")
    assert without(main, "Data") == without(mnist, "Data") == without(held_out, "Data")


@pytest.mark.parametrize("number", range(1, 6))
def test_a_held_out_trial_lacks_one_dropout(number):
    solver = Run(experiments()[f"held-out-no-drop{number}"], 0, Options(Path())).definition.param
    state = NetState(phase=TRAIN, stage=solver.train_state.stage)
    net = NetAsModule(Net(read_net(solver.net), state, RandomStream(0)))
    dropouts = [each.param.name for each in net.sequence if each.param.type == "Dropout"]
    assert dropouts == [f"drop{i}" for i in range(1, 6) if i != number]


def test_held_out_images_are_the_last_of_the_training_set(monkeypatch):
    images, labels = np.arange(50_000).reshape(-1, 1, 1, 1), np.arange(50_000)
    monkeypatch.setattr(standard, "read_cifar", lambda *_, **__: {"train": (images, labels)})
    splits = standard.DATA_SETS["cifar10-held-out"].read(Path())
    for split, expected in ("train", range(45_000)), ("test", range(45_000, 50_000)):
        assert [part.ravel().tolist() for part in splits[split]] == [list(expected)] * 2
