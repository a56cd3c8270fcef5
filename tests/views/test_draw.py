import html
import re
from itertools import combinations
from pathlib import Path
from xml.etree import ElementTree

import cv2
import numpy as np
import pygraphviz
import pytest
from hypothesis import given
from hypothesis import strategies as st

from caffe_compat import CaffeError
from caffe_compat.proto.schema import LayerParameter
from caffe_compat.views.draw import render as rendering
from caffe_compat.views.draw.diagram import Box, Diagram, make_diagram
from caffe_compat.views.draw.drawing import diagram_of, draw_net
from caffe_compat.views.draw.languages import as_dot, as_mermaid
from caffe_compat.views.draw.render import render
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
        " | ".join(box.lines()).replace("\N{MULTIPLICATION SIGN}", "x") for box in diagram.boxes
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
    assert {(x.place.file, x.place.line) for x in warnings} == {("net.prototxt", n) for n in (2, 4)}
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
        width, height = (int(root.get(side).removesuffix("pt")) for side in ("width", "height"))
        assert (width > height) == (direction == "LR")


def test_pictures(capfd):
    Path("net.prototxt").write_text(RESIDUAL)
    for name in "a.png", "a.jpg":
        run(f"draw net.prototxt {name}")
        assert np.abs(cv2.imread(name).astype(int) - [0xFE, 0xEA, 0xDB]).max(2).min() < 3  # conv
    assert draw_net(read_subject("net.prototxt"), "pdf").startswith(b"%PDF")
    assert not capfd.readouterr().err


def boxes_joined(count, edges):
    return Diagram("", [Box("b", [LayerParameter(type="ReLU")])] * count, sorted(edges, key=max))


def test_a_tangled_net_is_drawn_in_haste_or_refused(monkeypatch):
    monkeypatch.setattr(rendering, "MAX_SECONDS", 30)
    assert texts(render(boxes_joined(30, combinations(range(30), 2)), "svg")).count("ReLU") == 30
    tangled = boxes_joined(60, combinations(range(60), 2))
    with pytest.raises(CaffeError, match="may have 20,000 boxes, edges and bends"):
        render(tangled, "svg")
    assert render(tangled, "dot").count(b"->") == len(tangled.edges)
    monkeypatch.setattr(rendering, "MAX_SECONDS", 0.001)
    with pytest.raises(CaffeError, match="did not finish"):
        render(boxes_joined(1, []), "svg")


def test_refusals():
    Path("net.svg").write_text(RESIDUAL)
    assert "must end in .svg, .pdf, .png" in refusal("draw net.svg net.doc")
    assert "is an input too" in refusal("draw net.svg ./net.svg")
    assert [path.read_text() for path in Path().iterdir()] == [RESIDUAL]


def laid_out(diagram):
    """Each box's corners, and points along each edge, with y downwards."""
    graph = pygraphviz.AGraph().from_string(as_dot(diagram))
    graph.layout("dot")
    boxes, routes = [], []
    for node in map(graph.get_node, (f"n{i}" for i in range(len(diagram.boxes)))):
        centre = np.array(node.attr["pos"].split(","), float) * [1, -1]
        half = np.array([node.attr["width"], node.attr["height"]], float) * 36
        boxes.append((centre - half, centre + half))
    t = np.linspace(0, 1, 9)[:, None]
    bezier = np.hstack([(1 - t) ** 3, 3 * t * (1 - t) ** 2, 3 * t**2 * (1 - t), t**3])
    for a, b in diagram.edges:
        points = graph.get_edge(f"n{a}", f"n{b}").attr["pos"].split()[1:]
        points = np.array([point.split(",") for point in points], float) * [1, -1]
        routes.append(np.vstack([bezier @ points[i : i + 4] for i in range(0, len(points) - 1, 3)]))
    return boxes, routes


@st.composite
def diagrams(draw):
    pairs = list(combinations(range(count := draw(st.integers(2, 10))), 2))
    return boxes_joined(count, draw(st.lists(st.sampled_from(pairs), unique=True, max_size=15)))


@given(diagrams())
def test_boxes_stay_apart_and_edges_go_down_round_them(diagram):
    boxes, routes = laid_out(diagram)
    assert not any((a[0] < b[1]).all() and (b[0] < a[1]).all() for a, b in combinations(boxes, 2))
    for (source, target), route in zip(diagram.edges, routes, strict=True):
        assert boxes[source][1][1] < boxes[target][0][1]
        for low, high in boxes:  # less their rounded corners
            assert not ((route > low + 4) & (route < high - 4)).all(1).any()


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
    assert crossings(diagram) == has_accuracy


def test_crossings_are_undone_where_they_can_be():
    assert crossings(boxes_joined(6, [(0, 5), (1, 4), (2, 3), (0, 4)])) == 0
    assert crossings(boxes_joined(4, [(0, 2), (0, 3), (1, 2), (1, 3)])) == 1


def crossings(diagram):
    routes = [np.transpose(route) for route in laid_out(diagram)[1]]
    found = 0
    for (xs, ys), (other_xs, other_ys) in combinations(routes, 2):
        levels = np.arange(max(ys[0], other_ys[0]), min(ys[-1], other_ys[-1]))
        gaps = np.interp(levels, ys, xs) - np.interp(levels, other_ys, other_xs)
        found += gaps.min(initial=0) < -0.01 and gaps.max(initial=0) > 0.01
    return found


NAMES = [
    '"]; x -> y [label="',
    "</text><script>alert(1)</script>",
    '=1+1 &x; charset="z"',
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
    svg = render(named(), "svg")
    assert sorted(texts(svg)) == sorted([*EXPECTED, SHOWN[0]])
    elements = list(ElementTree.fromstring(svg).iter())
    tags = {element.tag.removeprefix(SVG) for element in elements}
    assert tags == {"svg", "g", "a", "path", "polygon", "ellipse", "title", "text"}
    links = [element.attrib for element in elements if element.tag == f"{SVG}a"]
    title = "{http://www.w3.org/1999/xlink}title"
    assert all(list(link) == [title] for link in links)
    tooltips = sorted(link[title].replace("\xa0", " ") for link in links)
    assert tooltips == sorted(box.tooltip()[0] for box in named().boxes)


def test_names_stay_text_in_dot():
    labels = re.findall(r'^  n\d+ \[label="((?:[^"\\]|\\.)*)", color', as_dot(named()), re.M)
    lines = (re.sub(r"\\(.)", lambda m: m[1].replace("n", "\n"), label) for label in labels)
    assert sorted(html.unescape("\n".join(lines)).split("\n")) == EXPECTED


def test_names_stay_text_in_mermaid():
    labels = re.findall(r'^  n\d+\(\[?"(.*)"\]?\):::\w+$', as_mermaid(named()), re.M)
    lines = "<br>".join(labels).split("<br>")
    assert all(re.fullmatch(r"([^\W_]|[ /]|#\d+;|\b-\b)*", line) for line in lines)
    decoded = re.sub(r"#(\d+);", lambda m: chr(int(m[1])), "\n".join(lines))
    assert "direction LR" not in "".join(lines)
    assert not re.search(r"\$\$|fa:fa|\\n", decoded)
    assert sorted(decoded.replace("\N{WORD JOINER}", "").split("\n")) == EXPECTED
