"""Two cases where Caffe goes wrong by what it keeps in a blob's diff."""

import json
from pathlib import Path

import numpy as np
import pytest

from .. import judge
from ..nets import inputs, layer, run

SCRIPT = """
import json
import caffe
with open("net.prototxt", "w") as file:
    file.write({net!r})
net = caffe.Net("net.prototxt", caffe.TRAIN)
net.blobs["x"].reshape({batch}, 2)
net.reshape()
net.blobs["x"].data[...] = 3
net.forward()
net.backward()
print(json.dumps(net.params["fc"][0].diff.tolist()))
"""
ONES = 'inner_product_param { num_output: 2 bias_term: false weight_filler { type: "constant" value: 1 } }'
START = inputs(x=(2, 2)) + layer("InnerProduct", "x -> a", ONES, "fc")


@pytest.fixture
def gradients(capsys):
    """Of each weight of "fc", here and in Caffe. With inputs of 3, each value of "a" is 6."""

    def both(net, batch):
        Path("script.py").write_text(SCRIPT.format(net=net, batch=batch))
        run("python script.py")
        printed = capsys.readouterr().out, judge.printed("script.py")
        return [np.unique(json.loads(text)).item() for text in printed]

    return both


def test_an_inner_loss_weight_outlives_a_reshape(gradients):
    net = START + layer("ReLU", "a -> b", "loss_weight: 0.5")
    assert gradients(net, batch=2) == [0.5 * 3 * 2] * 2
    assert gradients(net, batch=5) == [0.5 * 3 * 5, 0]


def test_a_scale_that_does_not_propagate_down_adds_nothing_to_a_gradient(gradients, caplog):
    net = START + layer("ReLU", "a -> b", "loss_weight: 1")
    stopped = "propagate_down: false loss_weight: 1"
    assert gradients(net + layer("Bias", "a -> c", stopped), batch=2) == [3 * 2] * 2
    assert "Caffe" not in caplog.text
    assert gradients(net + layer("Scale", "a -> c", stopped), batch=2) == [3 * 2, 3 * 2 * (1 + 6)]
    assert 'layer "scale_c": despite propagate_down: false' in caplog.text
