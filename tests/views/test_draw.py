import html
import re
import shutil
import subprocess
from itertools import combinations, pairwise
from pathlib import Path
from unittest.mock import patch
from xml.etree import ElementTree

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_compat.proto.schema import LayerParameter
from caffe_compat.views.draw import spacing
from caffe_compat.views.draw.diagram import make_diagram
from caffe_compat.views.draw.drawing import diagram_of
from caffe_compat.views.draw.languages import as_dot, as_mermaid
from caffe_compat.views.draw.layout import lay_out
from caffe_compat.views.draw.svg import as_svg
from caffe_compat.views.subject import read_subject

from ..nets import (
    REPOSITORY,
    SHARED,
    chain,
    conv,
    inputs,
    layer,
    linear,
    needs_corpus,
    pool,
    refusal,
    run,
)

SVG = "{http://www.w3.org/2000/svg}"
RESIDUAL = (
    inputs(x=(1, 2, 8, 8), label=(1,))
    + conv("x -> a", 2, name="conv")
    + chain("a", "norm relu")
    + layer("Eltwise", "x a -> b", name="sum")
    + pool("b -> c")
    + layer("SoftmaxWithLoss", "c label -> loss", "softmax_param { axis: 1 }", "loss")
)


def texts(svg):
    return [text.text for text in ElementTree.fromstring(svg).iter(f"{SVG}text") if text.text]


def drawn(net):
    Path("net.prototxt").write_text(net)
    diagram, warnings = diagram_of(read_subject("net.prototxt"))
    boxes = [
        " | ".join(text for _, text in box.lines()).replace("\N{MULTIPLICATION SIGN}", "x")
        for box in diagram.boxes
    ]
    return boxes, diagram.edges, warnings


def test_boxes_and_edges():
    boxes, edges, _ = drawn(RESIDUAL)
    assert boxes[:6] == [
        "input | Input",
        "x | 1x2x8x8",
        "label | 1",
        "conv | Convolution 3x3 | + BatchNorm, ReLU | 1x2x8x8",
        "sum | Eltwise SUM | 1x2x8x8",
        "pooling_c | Pooling MAX 2x2, stride 2 | 1x2x4x4",
    ]
    assert edges == [(0, 1), (0, 2), (1, 3), (1, 4), (3, 4), (4, 5), (5, 6), (2, 6)]


def test_a_layer_is_not_folded_past_a_reader_or_over_another_bottom():
    net = inputs(x=(1, 2)) + linear("x -> a", 2) + chain("x", "relu") + layer("Bias", "x a -> x")
    assert drawn(net)[1] == [(0, 1), (0, 2), (2, 3), (1, 3)]


def test_a_faulty_net_is_drawn_with_the_shapes_that_can_be_had():
    net = inputs(x=(1, 2)) + layer("Mine", "x -> a") + linear("a -> b", 5) + linear("typo -> c", 1)
    boxes, edges, warnings = drawn(net)
    assert boxes[:4] == [
        "input | Input | 1x2",
        "mine_a | Mine",
        "innerproduct_b | InnerProduct | 5 outputs",
        "typo | (no such top)",
    ]
    assert edges == [(0, 1), (1, 2), (3, 4)]
    assert {warning.split(": ")[0] for warning in warnings} == {"net.prototxt:2", "net.prototxt:4"}
    assert run("draw net.prototxt net.svg")[0].startswith("warning: net.prototxt:")
    assert "mine_a" in texts(Path("net.svg").read_text())


def test_formats_and_directions():
    Path("net.prototxt").write_text(RESIDUAL)
    for name, sign in ("a.dot", "rankdir=LR"), ("a.mmd", "flowchart LR"):
        run(f"draw net.prototxt {name} --rankdir LR")
        assert sign in Path(name).read_text()
        assert Path(name).read_text().count("-> ") == 8
    for direction in "TB", "LR":
        run(f"draw net.prototxt a.svg --rankdir {direction}")
        root = ElementTree.parse("a.svg").getroot()
        assert (int(root.get("width")) > int(root.get("height"))) == (direction == "LR")


def test_refusals():
    Path("net.svg").write_text(RESIDUAL)
    assert "must end in .svg, .dot" in refusal("draw net.svg net.png")
    assert "is an input too" in refusal("draw net.svg ./net.svg")
    assert [path.read_text() for path in Path().iterdir()] == [RESIDUAL]


@st.composite
def graphs(draw):
    sizes = draw(st.lists(st.tuples(st.integers(60, 200), st.integers(20, 80)), min_size=1, max_size=14))  # fmt: skip
    pairs = list(combinations(range(len(sizes)), 2))
    return sizes, draw(st.lists(st.sampled_from(pairs), unique=True, max_size=25)) if pairs else []


@pytest.mark.parametrize("most", [spacing.MOST_TO_BALANCE, 0], ids=["balanced", "packed"])
@given(graphs())
def test_boxes_stay_apart_and_edges_go_down_round_them(most, graph):
    sizes, edges = graph
    with patch.object(spacing, "MOST_TO_BALANCE", most):
        layout = lay_out(sizes, edges)
    boxes = [
        (x - w / 2, y - h / 2, x + w / 2, y + h / 2)
        for (x, y), (w, h) in zip(layout.centres, sizes, strict=True)
    ]

    def overlap(a, b):
        return all(a[i] + 0.01 < b[i + 2] and b[i] + 0.01 < a[i + 2] for i in (0, 1))

    width, height = layout.size
    assert all(min(box) > -0.01 and box[2] < width + 0.01 and box[3] < height + 0.01 for box in boxes)  # fmt: skip
    assert not any(overlap(a, b) for a, b in combinations(boxes, 2))
    for (source, target), route in zip(edges, layout.routes, strict=True):
        for (x, y), box, side in (route[0], boxes[source], 3), (route[-1], boxes[target], 1):
            assert box[0] < x < box[2] and y == pytest.approx(box[side])
        for (x0, y0), (x1, y1) in pairwise(route):
            assert y1 > y0 - 0.01
            assert not any(overlap((min(x0, x1), y0, max(x0, x1), y1), box) for box in boxes)


@pytest.mark.parametrize(
    "path",
    [
        REPOSITORY / "prototxt/simplenet/cifar10.prototxt",
        REPOSITORY / "prototxt/report/resnet18.prototxt",
        pytest.param(SHARED / "corpus/BVLC-caffe/bvlc_googlenet_train_val.prototxt", marks=needs_corpus),
        pytest.param(SHARED / "corpus/KaimingHe-deep-residual-networks/ResNet-50-deploy.prototxt", marks=needs_corpus),
    ],
    ids=lambda path: path.stem,
)  # fmt: skip
def test_well_known_nets_have_no_needless_crossings(path):
    diagram, _ = diagram_of(read_subject(path))
    # An Accuracy and a loss that read the same two bottoms cannot avoid one.
    has_accuracy = any(x.type == "Accuracy" for box in diagram.boxes for x in box.layers)
    assert crossings(len(diagram.boxes), diagram.edges) == has_accuracy


def test_crossings_are_undone_where_they_can_be():
    assert crossings(6, [(0, 5), (1, 4), (2, 3), (0, 4)]) == 0
    assert crossings(4, [(0, 2), (0, 3), (1, 2), (1, 3)]) == 1


def crossings(count, edges):
    routes = [np.transpose(route) for route in lay_out([(120, 50)] * count, edges).routes]
    found = 0
    for (xs, ys), (other_xs, other_ys) in combinations(routes, 2):
        levels = np.arange(max(ys[0], other_ys[0]), min(ys[-1], other_ys[-1]))
        gaps = np.interp(levels, ys, xs) - np.interp(levels, other_ys, other_xs)
        found += gaps.min(initial=0) < -0.01 and gaps.max(initial=0) > 0.01
    return found


NAMES = [
    '"]; x -> y [label="',
    "</text><script>alert(1)</script>",
    "=1+1",
    "a\\",
    r"\N \l &amp; &#60;",
    "`**b** _i_ $$x$$`",
    "%%{init: {}}%% #quot; fa:fa-car",
    "1. end direction LR",
    "a\nb\x00\x1b\u202e",
    "卷积 é",
]
SHOWN = [*NAMES[:-2], r"a\nb\x00\x1b\u202e", NAMES[-1]]


def named():
    """Each name is that of a layer, of its type and of one of its tops."""
    layers = [LayerParameter(name=name, type=name, top=[name, "b"]) for name in NAMES]
    return make_diagram(NAMES[0], layers, [[None, None]] * len(layers))


EXPECTED = sorted([*SHOWN * 3, *["b"] * len(NAMES)])


def test_names_stay_text_in_svg():
    svg = as_svg(named())
    assert sorted(texts(svg)[1:]) == EXPECTED
    tags = {element.tag.removeprefix(SVG) for element in ElementTree.fromstring(svg).iter()}
    assert tags == {"svg", "marker", "path", "rect", "g", "title", "text"}


def test_names_stay_text_in_dot():
    labels = re.findall(r'^  n\d+ \[label="((?:[^"\\]|\\.)*)", color', as_dot(named()), re.M)
    lines = (re.sub(r"\\(.)", lambda m: m[1].replace("n", "\n"), label) for label in labels)
    assert sorted(html.unescape("\n".join(lines)).split("\n")) == EXPECTED


@pytest.mark.skipif(not shutil.which("dot"), reason="needs Graphviz")
def test_graphviz_shows_the_names_as_written():
    svg = subprocess.check_output(["dot", "-Tsvg"], input=as_dot(named()).encode())
    assert sorted(texts(svg)) == sorted([*EXPECTED, SHOWN[0]])


def test_names_stay_text_in_mermaid():
    labels = re.findall(r'^  n\d+\(\[?"(.*)"\]?\):::\w+$', as_mermaid(named()), re.M)
    lines = "<br>".join(labels).split("<br>")
    assert all(re.fullmatch(r"([^\W_]|[ /]|#\d+;|\b-\b)*", line) for line in lines)
    decoded = re.sub(r"#(\d+);", lambda m: chr(int(m[1])), "\n".join(lines))
    assert "direction LR" not in "".join(lines)
    assert not re.search(r"\$\$|fa:fa|\\n", decoded)
    assert sorted(decoded.replace("\N{WORD JOINER}", "").split("\n")) == EXPECTED
