import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from google.protobuf import descriptor_pb2, descriptor_pool
from hypothesis import given
from hypothesis.extra import numpy as arrays

from caffe_compat import CaffeError
from caffe_compat.proto import schema
from caffe_compat.proto.binary import array_to_blob, blob_fits, blob_to_array
from caffe_compat.proto.definitions import read_net, read_solver
from caffe_compat.proto.merge import merge_forks
from caffe_compat.proto.origin import Origin, Source
from caffe_compat.proto.weights.files import read_weights
from caffe_compat.proto.weights.wire import embed

from .. import judge
from ..nets import SHARED, needs_corpus

FOLDER = Path(schema.__file__).parent


def facts(serialised):
    """Everything in a schema that can change how a file is read."""
    proto = descriptor_pb2.FileDescriptorProto.FromString(serialised)
    pool = descriptor_pool.DescriptorPool()
    pool.Add(proto)
    found = {}
    for message in proto.message_type:
        for field in message.field:
            live = pool.FindFieldByName(f"caffe.{message.name}.{field.name}")
            values = live.enum_type and {
                v.name: v.number
                for v in live.enum_type.values
                if f"{live.enum_type.full_name}.{v.name}" not in schema.ADDED.owners
            }
            found[f"{message.name}.{field.name}"] = (
                field.number,
                field.label,
                field.type,
                field.type_name,
                field.options.packed,
                live.default_value,
                values,
            )
    return found


def test_the_schema_is_caffes_plus_what_master_forks_and_we_add():
    ours, theirs = (
        facts(schema.FILE.serialized_pb),
        facts(judge.ask("schema")["descriptor"].tobytes()),
    )
    assert {name: ours.get(name) for name in theirs} == theirs
    known = {name.partition(".")[0] for name in theirs}
    added = {
        name: ours[name][0]
        for name in ours.keys() - theirs.keys()
        if name.partition(".")[0] in known
    }
    master = {
        "LayerParameter.swish_param": 147,
        "LayerParameter.clip_param": 148,
        "PoolingParameter.round_mode": 13,
        "SolverParameter.weights": 42,
    }
    assert master.items() <= added.items()
    assert added["SolverState.resume"] == 70001


def test_the_compiled_schema_is_current():
    pytest.importorskip("grpc_tools")
    subprocess.run(
        [
            sys.executable,
            "-m",
            "grpc_tools.protoc",
            f"-I{FOLDER}",
            "--descriptor_set_out=fresh",
            "caffe.proto",
        ],
        check=True,
    )
    fresh = descriptor_pb2.FileDescriptorSet.FromString(Path("fresh").read_bytes()).file[0]
    merge_forks(fresh)
    assert facts(fresh.SerializeToString()) == facts(schema.FILE.serialized_pb)


@given(arrays.arrays(np.float32, arrays.array_shapes(min_dims=0, max_dims=5, max_side=6)))
def test_arrays_survive_a_blob(array):
    array = array.T
    blob = array_to_blob(array, -array)
    np.testing.assert_array_equal(np.array(blob.diff, np.float32), -array.ravel())
    np.testing.assert_array_equal(blob_to_array(blob, ""), array, strict=True)


def test_old_and_double_blobs():
    blob = schema.BlobProto(num=1, channels=1, height=2, width=3, double_data=range(6))
    assert blob_to_array(blob, "").ravel().tolist() == [0, 1, 2, 3, 4, 5]
    assert blob_fits(blob, (2, 3))
    assert not blob_fits(blob, (2, 3, 1, 1))
    assert not blob_fits(schema.BlobProto(shape={"dim": [1, 1, 2, 3]}), (2, 3))
    del blob.double_data[0]
    with pytest.raises(CaffeError, match="here: a blob of shape 1 x 1 x 2 x 3 holds 5 values"):
        blob_to_array(blob, "here")


def test_lines_are_found_past_comments_strings_and_both_kinds_of_bracket():
    text = '# layer {\nname: "} # {"\nlayer { top: "a" }\nlayer:\n<\n top: \'b\'\n top: "c" param { }\n param {\n  lr_mult: 2#1\n }>'
    second = Origin(Source("f", text)).at("layer", 1)
    places = (
        second,
        second.at("top", 1),
        second.at("param", 1).at("lr_mult"),
        second.at("param", 1).at("name"),
    )
    assert list(map(str, places)) == ["f:4", "f:7", "f:9", "f:8"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (
            b'\nlayer { botom: "a" }',
            'f:2: LayerParameter has no field "botom" in BVLC Caffe; did you mean "bottom"?',
        ),
        (
            b"layer {\n\n zzz_extra { } }",
            'f:3: LayerParameter has no field "zzz_extra" in BVLC Caffe',
        ),
        (b'name: "a"\nname: "b"', "f:2: "),
        (b"layer {\n pooling_param { pool: max } }", "f:2: "),
        (b'layer {\n name: "a"\n', "f:1: layer is never closed"),
        (b"base_lr: 1", 'f:1: "base_lr" is a solver\'s field'),
        (
            "layer { }".encode("utf-16"),
            "f: the file was saved as UTF-16",
        ),
        (b'input: "a"\ninput_dim: 1', "f:1: each `input` needs"),
    ],
)
def test_bad_text(content, message):
    Path("f").write_bytes(content)
    with pytest.raises(CaffeError) as caught:
        read_net("f")
    assert str(caught.value).startswith(message)


def test_settings_replace_fields():
    Path("f").write_text(
        'base_lr: 1 stepvalue: [1, 2] test_iter: 3 solver_type: ADAM snapshot_prefix: "a" display: 5'
    )
    settings = [
        "base_lr=2",
        "base_lr = 0.5",
        "stepvalue=5,6",
        "stepvalue=7",
        "test_iter=",
        "type=SGD",
        'snapshot_prefix=b\\c "d"',
        "solver_mode=CPU",
        "train_state={ level: 1 }",
    ]
    assert read_solver("f", settings).param == schema.SolverParameter(
        base_lr=0.5,
        stepvalue=[5, 6, 7],
        type="SGD",
        snapshot_prefix='b\\c "d"',
        solver_mode="CPU",
        train_state={"level": 1},
        display=5,
    )


@pytest.mark.parametrize(
    ("setting", "cause"),
    [("base_rl=1", 'did you mean "base_lr"'), ("display", "key=value"), ("display=often", "often")],
)
def test_bad_setting(setting, cause):
    Path("f").write_text("max_iter: 1")
    with pytest.raises(CaffeError, match=f"^--set {setting}: .*{cause}"):
        read_solver("f", [setting])


@needs_corpus
def test_public_caffemodels_load():
    models = [read_weights(path) for path in SHARED.glob("corpus/*/*.caffemodel")]
    sizes = [
        sum(blob_to_array(b, "").size for layer in m.layers for b in layer.blobs) for m in models
    ]
    assert len(sizes) >= 7
    assert min(sizes) > 5000


def test_a_forks_caffemodel_gives_its_weights_whatever_its_other_fields_hold():
    layer = schema.LayerParameter(
        name="a", blobs=[{"shape": {"dim": [1]}, "data": [2]}]
    ).SerializeToString()
    clash = embed(
        schema.LayerParameter, "embed_param", [b"\x22\x01\xff"]
    )  # no filler, as Embed would have it
    Path("f").write_bytes(b"".join(embed(schema.NetParameter, "layer", [layer, *clash])))
    assert [(each.name, each.blobs[0].data) for each in read_weights("f").layers] == [("a", [2])]
