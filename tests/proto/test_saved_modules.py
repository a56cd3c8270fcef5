"""Modules that earlier releases saved whole, with torch.save, open as a net and its weights."""

import os
import shutil
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch

import caffe_compat as caffe
from caffe_compat.convert.recover import stored_model
from caffe_compat.proto.definitions import read_net
from caffe_compat.proto.schema import LayerParameter
from caffe_compat.proto.weights.files import read_weights
from caffe_compat.proto.weights.pickled import load_inert, module_weights

from ..nets import REPOSITORY, make_database, refusal, run

MODULES = REPOSITORY / "tests/formats/modules"


@pytest.fixture(params=["0.1.0", "0.2.0"])
def recorded(request):
    """What the release's module held and gave. The module is in whole.pt."""
    shutil.copy(MODULES / f"{request.param}.pt", "whole.pt")
    return dict(np.load(MODULES / f"{request.param}.npz"))


def blobs_in(path):
    layers = read_weights(path).layers
    return {
        f"{x.name} {i}": blob.array("").tolist() for x in layers for i, blob in enumerate(x.blobs)
    }


@pytest.mark.parametrize("extension", ["caffemodel", "h5", "safetensors", "npz", "pt"])
def test_every_blob_is_converted(recorded, extension):
    run(f"convert whole.pt out.{extension}")
    assert blobs_in(f"out.{extension}") == {k: x.tolist() for k, x in recorded.items() if " " in k}


def test_the_recovered_net_gives_what_the_module_gave(recorded):
    run("convert whole.pt net.prototxt")
    ours, original = read_net("net.prototxt").param, read_net(MODULES / "net.prototxt").param
    assert [(x.name, x.bottom, x.top) for x in ours.layer] == [(x.name, x.bottom, x.top) for x in original.layer]  # fmt: skip
    assert ours.layer[0].transform_param == original.layer[0].transform_param
    make_database(shape=(2, 5, 5))
    net = caffe.to_torch("net.prototxt", "whole.pt").eval()
    outputs = net(**{name: torch.from_numpy(recorded[name]) for name in ("data", "label")})
    for name in "prob", "loss":
        np.testing.assert_allclose(outputs[name].detach(), recorded[name], rtol=1e-5)


def test_it_is_deployed(recorded):
    run("convert whole.pt deploy.prototxt --deploy --input-shape 4,2,4,4")
    net = caffe.Net("deploy.prototxt", "whole.pt", caffe.TEST)
    np.testing.assert_allclose(net.forward(data=recorded["data"])["prob"], recorded["prob"], 1e-5)


def test_it_is_found_in_a_checkpoint_or_a_wrapper(recorded, caplog):
    torch.save(torch.nn.Sequential(), "wrapper.pt")
    net, wrapper = load_inert("whole.pt"), load_inert("wrapper.pt")
    wrapper.state["_modules"] |= {"module": net, "itself": wrapper}
    assert module_weights({"epoch": 3, "model": wrapper}, "f").holders()[0].name == "conv.1"
    assert "only that net is read" in caplog.text
    with pytest.raises(caffe.CaffeError, match="2 nets"):
        module_weights({"model": net, "average": load_inert("whole.pt")}, "f")
    net.state["sequence"][1].state["_parameters"]["bias"] = torch.zeros(7)
    with pytest.raises(caffe.CaffeError, match=r'"conv\.1" was pruned or resized'):
        module_weights(net, "f")


def rewritten(old, new):
    with zipfile.ZipFile("whole.pt") as source, zipfile.ZipFile("other.pt", "w") as target:
        assert any(old in source.read(name) for name in source.namelist())
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(old, new))
    return "other.pt"


class Planted:
    def __reduce__(self):
        return exec, ("open('ran', 'w')",)


def test_nothing_that_it_names_is_imported_or_run(recorded, monkeypatch):
    Path("planted.py").write_text("open('ran', 'w')")
    monkeypatch.syspath_prepend(Path.cwd())
    trusted = torch.serialization.get_safe_globals()
    assert blobs_in(rewritten(b"caffe_compat.rng.noise\n", b"planted\n")) == blobs_in("whole.pt")
    torch.save(Planted(), "code.pt")
    assert "pickled objects" in refusal("convert code.pt out.npz")
    assert not os.path.lexists("ran") and "planted" not in sys.modules
    assert set(torch.serialization.get_safe_globals()) == set(trusted)


def test_a_damaged_module_is_refused(recorded):
    assert "damaged" in refusal(f"convert {rewritten(b'blob_specs', b'blob_spe_s')} out.npz")


def test_the_modes_that_it_stated_are_recovered(recorded):
    module = load_inert("whole.pt")
    layers = [each.state for each in module.state["sequence"]]
    params = [LayerParameter.FromString(each["param"].args[1]) for each in layers]
    norm = next(i for i, param in enumerate(params) if param.type == "BatchNorm")
    params[norm].batch_norm_param.use_global_stats = False  # as its phase would have it
    layers[norm]["param"].args = None, params[norm].SerializeToString()
    layers[1]["phase_is_fixed"] = True
    found = [x.param for x in stored_model(module_weights(module, "f")).definition.layers]
    assert [i for i, param in enumerate(found) if param.HasField("phase")] == [1]
    assert found[norm].batch_norm_param.HasField("use_global_stats")
