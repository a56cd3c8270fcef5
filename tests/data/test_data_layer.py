"""The Data layer's batches against real Caffe's, and its faults."""

import gc
from pathlib import Path

import pytest
import torch

from caffe_compat import TEST, TRAIN, CaffeError
from caffe_compat.data.database import open_database, write_database
from caffe_compat.data.feed import Position

from ..compare import net_matches_caffe, solver_matches_caffe
from ..nets import AUGMENTED, conv, data, layer, loaded, make_database, pool


def load(text):
    Path("net.prototxt").write_text(text)
    return loaded("net.prototxt", phase=TRAIN, seed=3)


@pytest.mark.parametrize("phase", [TRAIN, TEST])
@pytest.mark.parametrize("form", ["raw", "float", "png"])
@pytest.mark.parametrize(
    "transform",
    [
        "",
        AUGMENTED,
        "mirror: true mean_value: 100",
        "crop_size: 5 mean_value: [1, 20, 30] scale: -2",
    ],
)
def test_transform(transform, form, phase):
    make_database(form=form, count=3)
    net_matches_caffe(f"# {form}\n" + data(transform, batch=4), phase)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("force", ["", "force_color: true", "force_gray: true"])
def test_colour_of_encoded_records(channels, force):
    make_database(form="png", shape=(channels, 4, 4))
    net_matches_caffe(f"# {channels} channels\n" + data(force, batch=2, tops="data"))


@pytest.mark.parametrize("form", ["raw", "png"])
def test_images_of_many_sizes_are_cropped_alike(form):
    make_database(form=form, growth=3)
    net_matches_caffe(f"# {form}, many sizes\n" + data("crop_size: 7 mirror: true"))


def test_batches_may_differ_in_shape():
    make_database(growth=3)
    head = pool("a -> score", "pool: AVE global_pooling: true") + layer(
        "SoftmaxWithLoss", "score label -> loss"
    )
    solver_matches_caffe(
        "max_iter: 30", data("scale: 0.01", batch=1) + conv("data -> a", 4) + head, end=30
    )


def test_transform_fields_in_data_param_do_nothing_but_warn(caplog):
    make_database()
    net_matches_caffe(
        data(batch=2).replace("batch_size", "scale: 0.5 mirror: true rand_skip: 9 batch_size")
    )
    assert "scale has no effect here" in caplog.text


def test_transform_fields_in_a_v1_data_param_work():
    make_database()
    net_matches_caffe(
        'layers { name: "d" type: DATA top: "data" data_param { source: "db" backend: LMDB batch_size: 2 scale: 0.5 crop_size: 3 } }'
    )


@pytest.mark.parametrize("form", ["raw", "float", "png"])
def test_resident_streamed_and_resumed_batches_are_the_same(form):
    make_database(form=form)
    streamed, resident, resumed = (load(data(AUGMENTED, batch=5000)) for _ in range(3))
    resident.data_layers[0].resident = True
    for i in range(5):
        resumed.data_layers[0].seek(Position(streamed.data_layers[0].position.seed, 5000 * i))
        expected = streamed()
        torch.testing.assert_close(resident(), expected, rtol=0, atol=0)
        torch.testing.assert_close(resumed(), expected, rtol=0, atol=0)
    assert len(resident.data_layers[0].batch.images) == 23


def test_a_large_batch_that_threads_share_stays_in_order():
    make_database(count=5, shape=(3, 200, 201))
    large, small = (load(data("crop_size: 190 mirror: true", batch)) for batch in (90, 30))
    batch, thirds = large(), [small() for _ in range(3)]
    for top in "data", "label":
        assert torch.equal(batch[top], torch.cat([third[top] for third in thirds]))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (data("crop_size: 9"), 'record "00000": it is 8 x 9, smaller than crop_size 9'),
        (data("mean_value: [1, 2]"), "3 channel.*2 mean values"),
        (data('mean_file: "small.binaryproto"'), "it is 3 x 8 x 9, but the mean 3 x 2 x 2"),
        (data('mean_file: "db.binaryproto" mean_value: 1'), "not both"),
        (data('mean_file: "net.prototxt"'), "not a mean file"),
        (data(source="mixed"), 'record "00001": it is .*, in a batch of'),
        (data(source="junk"), 'record "b": it is not a Datum'),
        (data(source="empty"), "no records"),
        (data(source="cut"), "cut short"),
        (data(source="."), "not a database"),
        (data().replace("backend: LMDB", ""), "its backend is LMDB, but LEVELDB was asked for"),
        (
            data(source="examples/mnist/mnist_test_lmdb"),
            "net.prototxt:1: .*run: caffe-compat data mnist\n",
        ),
        (
            data(source="my data/cifar10_train_pad4_lmdb"),
            "run: caffe-compat data cifar10 --pad 4 --out 'my data'\n",
        ),
        (
            data('mean_file: "examples/cifar100/mean.binaryproto"'),
            "run: caffe-compat data cifar100\n",
        ),
    ],
)
def test_refusal(text, cause):
    make_database()
    make_database("small", shape=(3, 2, 2))
    make_database("mixed", growth=5)
    make_database("cut", count=500)
    Path("cut/data.mdb").write_bytes(Path("cut/data.mdb").read_bytes()[:50_000])
    write_database(Path("junk"), [(b"b", b"\xff\xff")])
    write_database(Path("empty"), [])
    with pytest.raises(CaffeError, match=cause):
        load(text)()


def test_a_database_reopens_while_its_last_handle_is_still_garbage():
    make_database()
    gc.disable()
    try:
        garbage = [open_database(Path("db")).handle]
        garbage.append(garbage)
        del garbage
        assert open_database(Path("db")).size == 23
    finally:
        gc.enable()
