"""The executor, the matcher and the passes, on their own."""

from pathlib import Path

import pytest
import torch

from caffe_compat.graph.affine import gain_and_shift, take_norm_and_scale
from caffe_compat.graph.executor import execute
from caffe_compat.graph.matching import replace_runs
from caffe_compat.graph.passes import without_splits
from caffe_compat.load import load_net
from caffe_compat.proto.schema import TEST

from ..nets import inputs, layer

NORM = layer("BatchNorm", "x -> n", name="norm")
SCALE = layer("Scale", "n -> s", "scale_param { bias_term: true }", name="scale")


def net_of(text):
    Path("net.prototxt").write_text(inputs(x=(2, 3), z=(2, 3)) + text)
    net = load_net("net.prototxt", [], TEST)
    for learnable in net.learnables:
        learnable.blob.data.uniform_(0.5, 2)
    return net


def given():
    return {0: torch.arange(6.0).view(2, 3), 1: torch.ones(2, 3)}


def joined(run):
    if all(take_norm_and_scale(run)):
        gain, shift = gain_and_shift(run.layers)
        return lambda x: x * gain + shift
    return None


@pytest.mark.parametrize(
    ("text", "apart", "matched"),
    [
        (NORM + SCALE, False, True),
        (NORM + layer("ReLU", "z -> r") + SCALE, False, False),
        (NORM + layer("ReLU", "z -> r") + SCALE, True, True),
        (NORM + SCALE + layer("ReLU", "n -> r"), True, False),
        (layer("BatchNorm", "x -> n", "loss_weight: 1") + SCALE, True, False),
        (NORM + layer("Scale", "n -> s", "propagate_down: false"), False, False),
        (NORM + layer("Scale", "n -> s", "scale_param { axis: 0 }"), False, False),
    ],
)
def test_a_run_hides_only_what_nothing_else_needs(text, apart, matched):
    net = net_of(text)
    graph = replace_runs(without_splits(net.given([0, 1])), joined, apart=apart)
    assert any(len(node.layers) == 2 for node in graph.nodes) == matched
    ours, theirs = execute(graph, given()), net.evaluate(given())
    for name, value in net.outputs.items():
        torch.testing.assert_close(ours[graph.outputs[name]], theirs[value])


def test_ranges_add_up_and_hooks_surround_each_node():
    graph, said = net_of(NORM + SCALE).given([0, 1]), []
    values = execute(graph, given(), stop=1, keep=True)
    assert set(values) == {0, 1, 2}
    execute(
        graph,
        values,
        start=1,
        before=lambda node: values.update({2: torch.zeros(2, 3)}),
        after=lambda node: said.append((node.layer.name, set(values))),
    )
    assert said == [("scale", {0, 1, 3})]
    assert torch.equal(values[3], graph.sequence[1].blobs[1].expand(2, 3))


def test_torch_traces_through_the_executor():
    text = layer("ReLU", "x -> r") + layer("Eltwise", "r z -> y", "propagate_down: [true, false]")
    graph = without_splits(net_of(text + layer("ReLU", "r -> q")).given([0, 1]))

    def forward(x, z):
        call = lambda node, xs: xs[0].relu() if len(xs) == 1 else xs[0] + xs[1]  # noqa: E731
        return execute(graph, {0: x, 1: z}, call=call)[graph.outputs["y"]]

    compiled = torch.compile(forward, backend="eager", fullgraph=True)
    for traced in torch.fx.symbolic_trace(forward), compiled:
        assert torch.equal(traced(*given().values()), given()[0] + 1)
