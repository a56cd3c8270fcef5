"""Prototxt, JSON and YAML hold the same messages, and lose nothing on the way round."""

import json
import math
import random
import struct
from dataclasses import make_dataclass
from pathlib import Path

import pytest
import yaml
from google.protobuf import descriptor_pb2, json_format, text_format
from hypothesis import given
from hypothesis import strategies as st

from caffe_compat import CaffeError
from caffe_compat.proto.definitions import (
    NetDefinition,
    SolverDefinition,
    read_definition,
    read_net,
    read_solver,
)
from caffe_compat.proto.extensions import add_layer_options, arguments_of
from caffe_compat.proto.schema import NetParameter, SolverParameter, repeats
from caffe_compat.proto.text.files import read_net_or_solver, read_text, write_text

from .. import judge
from ..nets import SHARED, SMALL_NET, needs_corpus, run, stored, write_solver
from .speller import Speller

FORMS = ["prototxt", "json", "yaml"]
STRINGS = [
    *("", " ", "1", "1e-5", "0x1F", "010", "1_0", "null", "~", "no", "on", "true", "<<", "=", "-"),
    *("a: b", "a #b", "#", "- a", "[a]", "{", "*a", "&a", "!a", "%a", "'", '"', "a\\", "\\n", "//"),
    *("a\n- b\n", "\t", "\r", "\x001", "\x1b[0m", "\x7f", "\x85", "\u2028", "\ufeff", "\ufffd"),
    *("é网😀", "\u201ca\u201d", " a ", "a\\1", "C:\\new\\x64\\10", "2001-01-01", "---", "a " * 90),
]
FLOATS = [0, -0.0, 1, 0.1, 1e-5, 1e-45, 1e10, 3.4028234663852886e38, math.inf, -math.inf, math.nan]


def random_message(message, rng, only=None):
    fields = [f for f in message.DESCRIPTOR.fields if only is None or f.full_name in only]
    for field in fields:
        if field.name != "layer" and rng.random() > 3 / max(6, len(fields) / 3):
            continue
        for _ in range(rng.randint(1, 3) if repeats(field) else 1):
            target = getattr(message, field.name)
            if field.message_type:
                inner = target.add() if repeats(field) else target
                inner.SetInParent()
                random_message(inner, rng, only)
            elif repeats(field):
                target.append(random_value(field, rng, only))
            else:
                setattr(message, field.name, random_value(field, rng, only))
    return message


def random_value(field, rng, only):
    if field.enum_type:
        values = {f"{field.enum_type.full_name}.{v.name}": v.number for v in field.enum_type.values}
        return rng.choice([n for name, n in values.items() if only is None or name in only])
    any_float = struct.unpack("<f", rng.randbytes(4))[0]
    floats = [rng.choice(FLOATS), any_float if math.isfinite(any_float) else 1]
    return rng.choice(
        {
            field.TYPE_STRING: STRINGS,
            field.TYPE_BOOL: [False, True],
            field.TYPE_FLOAT: floats,
            field.TYPE_DOUBLE: [*floats, rng.random()],
            field.TYPE_INT32: [0, 7, -1, -(2**31), 2**31 - 1],
            field.TYPE_UINT32: [0, 7, 2**32 - 1],
            field.TYPE_INT64: [0, -(2**63), 2**63 - 1],
        }[field.type]
    )


def parsed(text, kind=NetParameter):
    Path("parsed").write_text(text + "\n", "utf-8")
    read_text("parsed", message := kind())
    return message


def way_round(message):
    """Ends in f.prototxt."""
    for form in *FORMS, "prototxt":
        write_text(f"f.{form}", message)
        read_text(f"f.{form}", back := type(message)())
        assert back.SerializePartialToString() == message.SerializePartialToString(), form
        message = back


@pytest.mark.parametrize("kind", [NetParameter, SolverParameter])
def test_random_messages_survive(kind):
    way_round(kind())
    for seed in range(60):
        way_round(random_message(kind(), random.Random(seed)))


@given(st.text(), st.floats(width=32, allow_nan=False))
def test_any_string_and_float_survive(text, number):
    way_round(SolverParameter(net=text, test_net=[text], type=text, base_lr=number))


def as_caffe_reads(path):
    judge.tool(f"upgrade_net_proto_text {path} read.txt", [path], ["read.txt"])
    return text_format.Parse(
        Path("read.txt").read_bytes(), NetParameter()
    ).SerializePartialToString()


def random_net_that_caffe_knows():
    schema = descriptor_pb2.FileDescriptorProto.FromString(
        judge.ask("schema")["descriptor"].tobytes()
    )
    known = {f"caffe.{kind.name}.{f.name}" for kind in schema.message_type for f in kind.field}
    for kind in schema, *schema.message_type:
        scope = "caffe" if kind is schema else f"caffe.{kind.name}"
        known |= {f"{scope}.{e.name}.{v.name}" for e in kind.enum_type for v in e.value}
    known -= {
        f"caffe.NetParameter.{old}" for old in ("layers", "input", "input_dim", "input_shape")
    }
    net = NetParameter()
    for seed in range(10):
        net.MergeFrom(random_message(NetParameter(), random.Random(seed), known))
    net.layer.add(top=STRINGS, loss_weight=FLOATS)
    return net


def test_caffe_reads_what_we_write():
    way_round(net := random_net_that_caffe_knows())
    assert as_caffe_reads("f.prototxt") == net.SerializePartialToString()


def test_we_read_any_spelling_as_caffe_does():
    net = random_net_that_caffe_knows()
    Path("f").write_text(Speller(0).message(net), "utf-8")
    read_text("f", ours := NetParameter())
    assert ours.SerializePartialToString() == as_caffe_reads("f") == net.SerializePartialToString()


@pytest.mark.parametrize("kind", [NetParameter, SolverParameter])
def test_any_spelling_gives_the_message(kind):
    for seed in range(60):
        message = random_message(kind(), random.Random(seed))
        ours = parsed(Speller(seed).message(message), kind)
        assert ours.SerializePartialToString() == message.SerializePartialToString(), seed


def test_we_read_odd_syntax_as_caffe_does():
    Path("f").write_text(
        r"""name: 'a' "b" # joined
          '\'\"\?\a\101\x41\7\u00e9\303\251';
        layer: < top: ["a", 'b'], bottom: [] loss_weight: [1f, .5, 2., 1E+2, - 1, -inf, Infinity, 1e39]
          propagate_down: [t, f, True, 0, 1] phase: 1 param [{ }, < lr_mult:2#1
        >] convolution_param: { pad: 010 pad: 0x1f axis: -1 } >"""
    )
    assert read_net("f").param.SerializePartialToString() == as_caffe_reads("f")


def test_an_idle_field_in_the_format_of_2013_is_ignored(caplog):
    Path("f").write_text('layers { layer { name: "a" type: "relu" } }')
    expected = as_caffe_reads("f")
    Path("f").write_text('layers { layer { name: "a" type: "relu"\n det_fg_threshold: 0.5 } }')
    assert read_net("f").param.SerializePartialToString() == expected
    assert caplog.messages == ["f:2: a relu layer ignores det_fg_threshold"]


@needs_corpus
def test_public_files_survive():
    refused = []
    for path in sorted(SHARED.glob("corpus/*/*.prototxt"))[::3]:
        try:
            message, _ = read_net_or_solver(path)
        except CaffeError as error:
            refused.append(str(error))
            continue
        assert message == text_format.Parse(path.read_text("utf-8-sig", "replace"), type(message)())
        way_round(message)
    assert len(refused) <= 5
    assert all("in BVLC Caffe" in error for error in refused)


def test_the_options_of_users_layers_survive():
    travel = make_dataclass("Travel", [("rates", list[float]), ("source", str), ("nUp", int)])
    options = add_layer_options("travel_param", arguments_of(travel))
    text = 'layer { name: "travel_param" travel_param { rates: [0.1, 1e-300] source: "a" nUp: 2 } }'
    net = parsed(text + " layer { travel_param { } }")
    assert net.layer[0].Extensions[options].rates == [0.1, 1e-300]
    way_round(net)
    assert "\n  travel_param {\n" in Path("f.prototxt").read_text()


def test_files_are_written_as_people_write_them():
    text = """layer { convolution_param { weight_filler { std: 1e-5 } pad: 1 num_output: 8 }
        param { lr_mult: 0.1 } top: "1" bottom: "x" include { phase: TEST } type: "Convolution" name: "no" }
        layer { relu_param { } } name: "é" """
    net = parsed(text)
    way_round(net)
    assert Path("f.prototxt").read_text("utf-8").split("\n")[:10] == [
        *('name: "é"', "layer {", '  name: "no"', '  type: "Convolution"', '  bottom: "x"'),
        *('  top: "1"', "  include {", "    phase: TEST", "  }", "  param {"),
    ]
    written = Path("f.yaml").read_text("utf-8")
    assert written.split("\n") == [
        *("name: é", "layer:", "- name: 'no'", "  type: Convolution", "  bottom: [x]"),
        *('  top: ["1"]', "  include:", "  - phase: TEST", "  param:", "  - lr_mult: 0.1"),
        *("  convolution_param:", "    num_output: 8", "    pad: [1]", "    weight_filler:"),
        *("      std: 1.0e-05", "", "- relu_param: {}", ""),
    ]
    assert yaml.safe_load(written) == json.loads(Path("f.json").read_bytes())


def test_json_is_protobufs_json():
    net = random_message(NetParameter(), random.Random(1))
    net.layer.add(loss_weight=[math.inf, math.nan], input_param={"shape": [{"dim": [2]}]})
    write_text("ours.json", net)
    theirs = json_format.ParseDict(json.loads(Path("ours.json").read_bytes()), NetParameter())
    Path("theirs.json").write_text(json_format.MessageToJson(net))
    origin = read_text("theirs.json", ours := NetParameter())
    assert (
        ours.SerializePartialToString()
        == theirs.SerializePartialToString()
        == net.SerializePartialToString()
    )
    last = origin.at("layer", len(net.layer) - 1)
    assert str(last.at("input_param")) != str(last)


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("base_lr: 1e-5\ngamma: .5\ndelta: -.inf", "base_lr: 1e-5 gamma: .5 delta: -inf"),
        ("max_iter: 10_000\nstepsize: 1e3\ndisplay: 2#1", "max_iter: 10000 stepsize: 1000 display: 2"),
        ("snapshot_diff: on\ndebug_info: No", "snapshot_diff: true debug_info: false"),
        ("layer:\n- {name: no, top: [1, null, 1.10, 010]}", 'layer { name: "no" top: ["1", "null", "1.10", "010"] }'),
        ("layer:\n  top: a\n  param: {lr_mult: 2}", 'layer { top: "a" param { lr_mult: 2 } }'),
        ("---\nlayer:\n- relu_param:\n  top: []\n---\n", "layer { relu_param { } }"),
        (
            "x-a: &a {type: ReLU, top: a}\nx-b: &b {type: TanH, name: b}\nlayer:\n- *a\n- {top: c, <<: [*a, *b]}",
            'layer { type: "ReLU" top: "a" } layer { name: "b" type: "ReLU" top: "c" }',
        ),
    ],
)  # fmt: skip
def test_yaml_means_what_it_says(written, meant):
    Path("f.yml").write_text(written)
    Path("f").write_text(meant)
    assert read_definition("f.yml").param == read_definition("f").param


@pytest.mark.parametrize("form", FORMS)
def test_a_net_is_told_from_a_solver_and_upgraded(form):
    write_text(f"a.{form}", NetParameter(debug_info=True, layers=[{"type": "RELU"}]))
    write_text(f"b.{form}", SolverParameter(debug_info=True, solver_type="ADAM"))
    net, solver = read_definition(f"a.{form}"), read_definition(f"b.{form}")
    assert (type(net), net.param.layer[0].type) == (NetDefinition, "ReLU")
    assert (type(solver), solver.param.type) == (SolverDefinition, "Adam")


@pytest.mark.parametrize("form", FORMS)
def test_every_field_knows_its_line(form):
    net = parsed(SMALL_NET)
    write_text(f"f.{form}", net)
    lines, layer = Path(f"f.{form}").read_text().split("\n"), read_net(f"f.{form}").layers[-3]
    for field, word in (
        (["type"], "InnerProduct"),
        (["inner_product_param"], "inner_product_param"),
        (["inner_product_param", "num_output"], "4"),
        ([("param", 1), "lr_mult"], ": 2"),
    ):
        assert word in lines[layer.describe("", *field).place.line - 1]


def test_training_takes_all_three():
    run(f"train -solver {write_solver('max_iter: 2')}")
    expected = stored("run_iter_2")
    write_text("net.json", read_net("net.prototxt").param)
    write_text(
        "solver.yaml", read_solver("solver.prototxt", ["net=net.json", "snapshot_prefix=y"]).param
    )
    run("train -solver solver.yaml")
    assert {k: v.tolist() for k, v in stored("y_iter_2").items()} == {
        k: v.tolist() for k, v in expected.items()
    }
