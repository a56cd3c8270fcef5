import copy
import io
from pathlib import Path

import pytest
import torch

from caffe_compat import TEST, TRAIN, CaffeError, to_torch

from ..nets import (
    SMALL_NET,
    chain,
    conv,
    inputs,
    layer,
    linear,
    make_database,
)

DEPLOY = inputs(x=(1, 3, 4, 4)) + conv("x -> a", 2) + chain("a") + linear("a -> y", 3)


def load(text, phase=TEST, **options):
    Path("net.prototxt").write_text(text)
    return to_torch("net.prototxt", phase=phase, **options)


def test_it_takes_any_batch_and_names_its_parameters():
    net = load(DEPLOY)
    assert net(torch.randn(5, 3, 4, 4)).shape == (5, 3)
    assert [name for name in net.state_dict() if "_a" in name] == [
        *("layers.convolution_a.weight", "layers.convolution_a.bias"),
        *("layers.batchnorm_a.mean", "layers.batchnorm_a.variance", "layers.batchnorm_a.factor"),
        *("layers.scale_a.weight", "layers.scale_a.bias"),
    ]


def test_torch_optim_trains_it_and_eval_switches_phase():
    torch.manual_seed(0)
    net, x, target = load(DEPLOY, TRAIN), torch.randn(8, 3, 4, 4), torch.arange(8) % 3
    optimizer = torch.optim.Adam(net.parameters(), 0.05)
    assert net.training
    assert not torch.equal(net(x), net(x))
    for _ in range(80):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(net(x), target).backward()
        optimizer.step()
    net.eval()
    assert torch.equal(net(x), net(x))
    assert torch.equal(net(x).argmax(1), target)


def test_once_exported_it_compiles_as_one_graph():
    Path("net.prototxt").write_text(
        inputs(data=(2, 3, 6, 6)) + conv("data -> a", 4) + chain("a", "norm scale relu")
    )
    net, x = to_torch("net.prototxt"), torch.randn(2, 3, 6, 6)
    compiled = torch.compile(
        torch.export.export(net, (x,)).module(), fullgraph=True, backend="eager"
    )
    torch.testing.assert_close(compiled(x), net(x))


def test_torchs_seed_governs_the_fillers():
    weights = []
    for seed in 1, 1, 2:
        torch.manual_seed(seed)
        weights.append(next(load(DEPLOY).parameters()))
    assert torch.equal(weights[0], weights[1])
    assert not torch.equal(weights[0], weights[2])


def test_copies_carry_on_where_the_original_is():
    make_database()
    net = load(SMALL_NET, TRAIN)
    net()
    torch.save(net, saved := io.BytesIO())
    copies = copy.deepcopy(net), torch.load(io.BytesIO(saved.getvalue()), weights_only=False)
    expected = net()
    for each in copies:
        torch.testing.assert_close(each(), expected, rtol=0, atol=0)


def test_named_tops_stand_in_for_a_data_layer():
    make_database()
    net = load(SMALL_NET)
    assert net(data=torch.zeros(2, 3, 6, 6), label=torch.tensor([0, 1])).keys() == {
        "accuracy",
        "loss",
    }
    assert net.data_layers[0].position.records_read == 0
    with pytest.raises(CaffeError, match="The tops are: data, label"):
        net(data=torch.zeros(2, 3, 6, 6))


def test_shared_statistics_stay_shared_when_converted():
    names = 'param { name: "m" } param { name: "v" } param { name: "f" }'
    net = load(
        inputs(x=(2, 3)) + layer("BatchNorm", "x -> a", names) + layer("BatchNorm", "a -> b", names)
    ).double()
    assert net.layers["batchnorm_a"].mean is net.layers["batchnorm_b"].mean


@pytest.mark.parametrize(
    ("shape", "cause"),
    [((1, 2, 4, 4), "weights are for 3 channels"), ((1, 3, 5, 5), "weights take 32 values")],
)
def test_an_input_that_does_not_fit_names_the_layer(shape, cause):
    with pytest.raises(CaffeError, match=cause):
        load(DEPLOY)(torch.zeros(shape))
