"""The record of a net's preprocessing and labels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from caffe_compat.data.preprocessing import KEY, Preprocessing, read_preprocessing
from caffe_compat.errors import CaffeError
from caffe_compat.proto.definitions import read_net
from caffe_compat.proto.schema import NetParameter
from caffe_compat.proto.text.files import write_text

NAMES = ("no", "007", "crème brûlée", "猫", "$x$", "=1+1", "a: b, [c]", 'it\'s "so"', "\\n", "~")


@pytest.mark.parametrize("suffix", ["prototxt", "json", "yaml"])
def test_a_net_carries_it_in_each_form(tmp_path, suffix):
    record = Preprocessing("RGB", (40,), "area", (1, 2.5, 3), scale=(0.5,), labels=NAMES)
    net = NetParameter()
    record.write(net.layer.add(name="data", type="Input", top=["data"]))
    write_text(tmp_path / f"net.{suffix}", net)
    assert read_preprocessing(read_net(tmp_path / f"net.{suffix}").layers[0]) == record


def test_defaults_are_left_out():
    assert Preprocessing().text() == "preprocessing: 1\nchannels: BGR\n"


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.lists(st.text(), max_size=4), st.floats(-1e6, 1e6, width=32))
def test_any_labels_and_numbers_read_back(labels, value):
    image = np.full((3, 2, 2), value, np.float32)
    record = Preprocessing(resize=(2, 2), mean_image=image, scale=(value,), labels=tuple(labels))
    for text in record.text(), record.metadata((2, 2))[KEY]:
        read = Preprocessing.parse(text)
        assert read.labels == record.labels
        assert np.float32(read.scale[0]) == value
        assert np.array_equal(read.mean_image, image)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("2", "of version 2, and this release reads 1; upgrade"),
        (r"1\nmeen: 3", 'no field "meen"; did you mean "mean"'),
        (r"1\nmean: [1, 2]", "mean takes one number, or one for each channel"),
        (r"1\nscale: nan", "scale takes one number"),
        (r"1\nresize: 0", "resize takes up to 2 whole numbers"),
        (r"1\nchannels: GBR", "channels takes one of BGR, RGB, grey"),
        (r"1\nlabels: [[a]]", "labels takes a value or a list of values"),
        (r"1\nmean: 1\nmean_file: m", "give only one of"),
        (r"1\nmean_image: AAAA", "mean_image does not hold"),
        ("1 mean: [", "expected lines such as"),
    ],
)
def test_a_faulty_record_is_named_with_its_line(tmp_path, text, cause):
    path = tmp_path / "net.prototxt"
    path.write_text(f'layer {{ type: "Input"\n python_param {{ param_str: "{KEY}: {text}" }} }}')
    with pytest.raises(CaffeError, match=f"net.prototxt:2: .*{cause}"):
        read_preprocessing(read_net(path).layers[0])
