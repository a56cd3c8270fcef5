import copy
import io
import runpy
import shutil
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

from caffe_compat import TEST, TRAIN, CaffeError, from_torch, to_torch
from caffe_compat.convert import convert

from ..compare import layer_net, seeded
from ..engine.sweeps import geometry
from ..engine.test_sweeps import HARD
from ..nets import (
    REPOSITORY,
    SMALL_NET,
    chain,
    conv,
    dims,
    inputs,
    layer,
    linear,
    loaded,
    make_database,
    pool,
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
        *("layers.batchnorm_a.weight", "layers.batchnorm_a.bias"),
        *("layers.batchnorm_a.running_mean", "layers.batchnorm_a.running_var"),
        *("layers.batchnorm_a.num_batches_tracked", "layers.scale_a.joined_to_batchnorm_a"),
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
    net = load(SMALL_NET, TRAIN, seed=1)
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
    assert net.layers["data_data"].position.records_read == 0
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


def pickled(net):
    torch.save(net, "whole.pt")
    return torch.load("whole.pt", weights_only=False)


def test_a_converted_model_comes_back_as_torchs_own_modules():
    model = nn.Sequential(
        *(nn.Conv2d(3, 4, 3), nn.BatchNorm2d(4), nn.ReLU6(), nn.MaxPool2d(2, ceil_mode=True)),
        *(nn.Conv2d(4, 4, 1), nn.ReLU(), nn.AdaptiveAvgPool2d(1), nn.Dropout(), nn.Linear(1, 2)),
    ).eval()
    from_torch(model, x := torch.randn(2, 3, 6, 6) * 20).save("net.prototxt", "net.caffemodel")
    net = to_torch("net.prototxt", "net.caffemodel")
    traced = torch.fx.symbolic_trace(net)
    called = [traced.get_submodule(n.target) for n in traced.graph.nodes if n.op == "call_module"]
    assert list(map(type, called)) == list(map(type, model))
    assert called[2].inplace and called[5].inplace
    torch.testing.assert_close(traced(data=x), model(x))


def test_a_joined_scale_keeps_its_names():
    net, x = load(DEPLOY), torch.randn(2, 3, 4, 4)
    norm, scale = net.layers["batchnorm_a"], net.layers["scale_a"]
    assert scale.weight is norm.weight is scale.blobs[0] and scale.bias is scale.blobs[1]
    scale.weight, scale.bias = nn.Parameter(torch.zeros(2)), nn.Parameter(torch.zeros(2))
    torch.testing.assert_close(net(x), net.layers["innerproduct_y"].bias.expand(2, 3))
    assert [len(each.blobs) for each in net.double().layers.values()] == [2, 3, 2, 0, 0, 2]
    assert norm.blobs[0] is norm.running_mean


def test_caffes_blobs_can_be_written_to_it():
    net, reference, x = load(DEPLOY), loaded("net.prototxt"), torch.randn(2, 3, 4, 4)
    for key, each in net.layers.items():
        for ours, theirs in zip(each.blobs, reference.layers[key].blobs, strict=True):
            ours.data.copy_(theirs.data.uniform_(2, 3))
    with pytest.raises(RuntimeError, match="after writing to blobs"):
        torch.export.export(net, (x,)).module()(x)
    torch.testing.assert_close(net(x), reference(x))
    torch.testing.assert_close(torch.export.export(net, (x,)).module()(x), reference(x))


def test_statistics_follow_caffes_from_the_first_batch():
    net = load(inputs(x=(4, 3, 2, 2)) + layer("BatchNorm", "x -> y"), TRAIN)
    reference = loaded("net.prototxt", phase=TRAIN)
    for x in torch.randn(5, 4, 3, 2, 2) + 2:
        torch.testing.assert_close(net(x), reference(x))
    torch.testing.assert_close(net.eval()(x), reference.eval()(x))


def test_hooks_see_values_that_no_relu_has_overwritten():
    net, x, seen = load(DEPLOY, TRAIN, seed=1), torch.randn(8, 3, 4, 4), []
    assert net.layers["relu_a"].inplace
    for key in "scale_a", "relu_a":
        net.layers[key].register_forward_hook(lambda _, bottoms, top: seen.append(top))
        net.layers[key].register_full_backward_hook(lambda _, __, diffs: seen.append(diffs[0]))
    net(x).sum().backward()
    before, after, diff_after, diff_before = seen
    assert before.min() < 0 and after.equal(before.relu())
    assert diff_before.equal(diff_after * (before > 0))


def test_a_sum_works_in_place_only_while_nothing_watches():
    text = (
        inputs(x=(2, 3)) + linear("x -> a", 3) + layer("Eltwise", "x a -> y") + chain("y", "relu")
    )
    net, x, seen = load(text, seed=1), torch.randn(2, 3), []
    reference, given = loaded("net.prototxt", seed=1), x.clone()
    for each in net, reference:
        each(given).square().sum().backward()
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (net, reference)))
    net.layers["innerproduct_a"].register_forward_hook(lambda _, __, top: seen.append(top))
    assert net(given).equal((x + seen[0]).relu())


SURGERIES = {
    "a new head": lambda layers: layers.update({"innerproduct_y": nn.Linear(32, 7)}),
    "no scale": lambda layers: setattr(layers, "scale_a", nn.Identity()),
    "a wrapped scale": lambda layers: layers.update({"scale_a": nn.Sequential(layers["scale_a"], nn.Tanh())}),
    "another norm": lambda layers: layers.update({"batchnorm_a": nn.GroupNorm(1, 2)}),
    "an option": lambda layers: setattr(layers["batchnorm_a"], "eps", 2),
}  # fmt: skip


@pytest.mark.parametrize("name", SURGERIES)
def test_surgery_is_run_copied_and_saved(name):
    net, x = load(DEPLOY), torch.randn(2, 3, 4, 4)
    net.layers["batchnorm_a"].running_var.fill_(3)
    before = net(x)
    SURGERIES[name](net.layers)
    y = x
    for each in list(net.layers.values())[:-1]:
        y = each(y)
    y = net.layers["innerproduct_y"](y.flatten(1))
    assert y.shape != before.shape or not y.equal(before)
    for each in net, copy.deepcopy(net), pickled(pickled(net)), torch.fx.symbolic_trace(net):
        torch.testing.assert_close(each(x), y)
    with pytest.raises(CaffeError, match="was replaced, changed or given hooks"):
        convert("whole.pt", "out.caffemodel")


def test_a_replaced_scale_is_no_longer_applied():
    net, x = load(DEPLOY, seed=1), torch.randn(2, 3, 4, 4)
    plain = copy.deepcopy(net)
    net.layers["scale_a"] = nn.Identity()
    plain.layers["scale_a"].weight.data.fill_(1), plain.layers["scale_a"].bias.data.zero_()
    torch.testing.assert_close(net(x), plain(x))


def test_a_relu_after_a_replaced_layer_leaves_the_input_alone():
    net, x = load(inputs(x=(1, 3)) + linear("x -> a", 3) + chain("a", "relu")), -torch.ones(1, 3)
    net.layers["innerproduct_a"] = nn.Identity()
    assert (net(x).max(), x.max()) == (0, -1)


TOOLS = {
    "fx": lambda net, x: torch.fx.symbolic_trace(net),
    "export": lambda net, x: torch.export.export(net, (x,)).module(),
    "compile": lambda net, x: torch.compile(net, fullgraph=True, backend="aot_eager"),
}


@pytest.mark.parametrize("seed", [None, 1])
@pytest.mark.parametrize("tool", TOOLS)
def test_torchs_tools_keep_both_modes(tool, seed):
    torch.compiler.reset()
    net, x = load(DEPLOY + pool("x -> z", "pool: AVE kernel_size: 3 pad: 1"), TRAIN, seed=seed), torch.randn(8, 3, 4, 4)  # fmt: skip
    reference, trained = copy.deepcopy(net), TOOLS[tool](net, x)
    first, y, again = (trained(each)["y"] for each in (x, x + 1, x))
    assert not first.equal(again)
    y.sum().backward()
    assert all(blob.grad is not None for blob in trained.parameters())
    for each in x, x + 1, x:
        reference(each)
    torch.testing.assert_close(net.state_dict(), reference.state_dict())
    torch.testing.assert_close(TOOLS[tool](net.eval(), x)(x), reference.eval()(x))


def test_an_export_can_leave_the_batch_free():
    net, x = load(DEPLOY), torch.randn(5, 3, 4, 4)
    program = torch.export.export(net, (x[:2],), dynamic_shapes={"x": {0: torch.export.Dim("n")}})
    torch.testing.assert_close(program.module()(x), net(x))


def test_a_stated_mode_holds_when_traced_or_saved():
    text = inputs(x=(4, 2)) + chain("x", "frozen") + layer("Dropout", "x -> y", "phase: TRAIN")
    for net in load(text), torch.fx.symbolic_trace(load(text)), pickled(load(text)):
        for mode in True, False:
            modes = [each.training for each in net.train(mode).layers.children()]
            assert modes == [False, True]


def test_a_trace_refuses_a_size_that_would_be_cut_off():
    size = layer("DummyData", "-> size", f"dummy_data_param {{ {dims((1, 1, 2, 2))} }}")
    net = load(inputs(x=(1, 1, 4, 4)) + size + layer("Crop", "x size -> y"))
    with pytest.raises(ValueError, match="axis 2 of the input must be 4"):
        torch.fx.symbolic_trace(net)(torch.zeros(1, 1, 5, 4))


def test_inputs_of_any_name_are_taken():
    net = load(inputs(**{"a/b": (1,), "self": (1,)}) + layer("Eltwise", "a/b self -> y"))
    assert net(torch.ones(1), torch.ones(1)) == 2
    net = load(inputs(**{"a/b": (1,), "c": (1,)}) + layer("Eltwise", "a/b c -> y"))
    assert net(**{"a/b": torch.ones(1)}, c=torch.ones(1)) == 2
    with pytest.raises(CaffeError, match="must have one shape"):
        net(torch.ones(1), torch.ones(2))


def test_it_trains_under_autocast_and_ddp():
    net, x = load(DEPLOY, TRAIN, seed=1), torch.randn(8, 3, 4, 4)
    reference, store = copy.deepcopy(net), torch.distributed.HashStore()
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        for each in nn.parallel.DistributedDataParallel(net), reference:
            for _ in range(2):
                with torch.autocast("cpu", torch.bfloat16):
                    y = each(x)
                y.square().mean().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert y.dtype == torch.bfloat16
    torch.testing.assert_close(*([p.grad for p in each.parameters()] for each in (net, reference)))


def test_a_pickle_holds_none_of_our_classes_and_needs_no_data():
    make_database()
    net, given = load(SMALL_NET, TRAIN), {"data": torch.randn(2, 3, 6, 6), "label": torch.ones(2)}
    net()
    net.note = "kept"
    torch.save(net.eval(), "whole.pt")
    unsafe = torch.serialization.get_unsafe_globals_in_checkpoint("whole.pt")
    assert unsafe == ["caffe_compat.graph.module.restored"]
    convert("whole.pt", "back.prototxt")
    torch.testing.assert_close(to_torch("back.prototxt", "whole.pt")(**given), net(**given))
    shutil.rmtree("db")
    back = torch.load("whole.pt", weights_only=False)
    torch.testing.assert_close(back(**given), net(**given))
    assert back.note == "kept"


MODULES = REPOSITORY / "tests/formats/modules"
runpy.run_path(str(MODULES / "make_state.py"))  # registers its layer


@pytest.mark.parametrize("release", ["0.1.0", "0.2.0", "0.3.0"])
def test_state_dicts_of_each_release_load(release):
    path, prototxt = MODULES / f"state-{release}.pt", MODULES / "state.prototxt"
    saved, net = torch.load(path), to_torch(prototxt)
    net.load_state_dict(saved["state_dict"])
    safetensors.torch.save_file(saved["state_dict"], "w.safetensors")
    for each in net, to_torch(prototxt, path), loaded(prototxt, "w.safetensors"):
        torch.testing.assert_close(each(saved["x"]), saved["y"])
    assert net.layers["norm"].num_batches_tracked == 3


def test_a_module_that_0_3_0_saved_whole_loads():
    saved, path = torch.load(MODULES / "state-0.3.0.pt"), MODULES / "whole-0.3.0.pt"
    for net in torch.load(path, weights_only=False), to_torch(MODULES / "state.prototxt", path):
        torch.testing.assert_close(net(saved["x"]), saved["y"])
    with pytest.raises(CaffeError, match="only a net can tell"):
        convert(MODULES / "state-0.3.0.pt", "out.caffemodel")


@pytest.mark.parametrize(
    ("kind", "options", "shape", "precision"),
    [*((k, f"convolution_param {{ {o} }}", *rest) for k, o, *rest in HARD), *map(geometry, range(120))],
)  # fmt: skip
def test_geometries_agree_with_float64(kind, options, shape, precision):
    Path("net.prototxt").write_text(layer_net(kind, options, shape)[0])
    results = []
    for exact, net in (False, to_torch("net.prototxt")), (True, loaded("net.prototxt").double()):
        x = (
            torch.tensor(seeded("x", shape))
            .bfloat16()
            .to(torch.float64 if exact else torch.float32)
        )
        for i, blob in enumerate(net.parameters()):
            blob.data.copy_(torch.tensor(seeded(str(i), blob.shape)).bfloat16())
        with torch.autocast("cpu", torch.bfloat16, precision != "fp32" and not exact):
            y = net(x.requires_grad_())
        y.backward(torch.tensor(seeded("y", y.shape)).bfloat16().to(y.dtype))
        results.append([y, x.grad, *(blob.grad for blob in net.parameters())])
    for ours, right in zip(*results, strict=True):
        most = float(right.detach().nan_to_num().abs().max()) * (
            1e-4 if precision == "fp32" else 3e-2
        )
        torch.testing.assert_close(ours.double(), right, rtol=0, atol=most, equal_nan=True)


def test_a_pickle_keeps_the_fork_that_was_chosen():
    text = inputs(x=(1, 1, 3, 3), t=(1, 1, 3, 3)) + layer("SigmoidCrossEntropyLoss", "x t -> y")
    net, given = load(text, fork="hed"), (torch.randn(1, 1, 3, 3), torch.eye(3)[None, None])
    assert pickled(pickled(net))(*given) == net(*given) != load(text)(*given)


def test_a_scale_that_is_put_back_is_applied_again():
    net, x = load(DEPLOY), torch.randn(2, 3, 4, 4)
    scale, before = net.layers["scale_a"], net(x)
    net.layers["scale_a"] = nn.Identity()
    assert not net(x).equal(before)
    net.layers["scale_a"] = scale
    for each in net, pickled(net), torch.fx.symbolic_trace(net):
        torch.testing.assert_close(each(x), before)


def test_statistics_written_to_its_blobs_go_on_as_caffes():
    net = load(inputs(x=(4, 3)) + layer("BatchNorm", "x -> y"), TRAIN)
    reference, batches = loaded("net.prototxt", phase=TRAIN), torch.randn(5, 4, 3) + 2
    for x in batches[:4]:
        reference(x)
    for ours, theirs in zip(*(x.layers["batchnorm_y"].blobs for x in (net, reference)), strict=True):  # fmt: skip
        ours.copy_(theirs)
    net(batches[4]), reference(batches[4])
    torch.testing.assert_close(net.eval()(x), reference.eval()(x))


def test_a_hook_for_all_modules_sees_no_overwritten_value():
    net, seen = load(DEPLOY), {}
    with nn.modules.module.register_module_forward_hook(lambda m, _, top: seen.update({m: top})):
        net(torch.randn(8, 3, 4, 4))
    assert seen[net.layers["batchnorm_a"]].min() < 0


def test_an_image_without_its_batch_axis_is_refused():
    net = load(inputs(x=(1, 3, 4, 4)) + conv("x -> a", 2) + layer("Softmax", "a -> y"))
    with pytest.raises(CaffeError, match="its bottom is 3 x 4 x 4"):
        net(torch.zeros(3, 4, 4))


def recurrent(kind, wiring):
    return layer(kind, wiring, 'recurrent_param { num_output: 2 weight_filler { type: "xavier" } }')


def test_it_runs_in_16_bits_after_layers_that_give_32():
    text = inputs(x=(2, 2, 3), cont=(2, 2)) + layer("Exp", "x -> a") + chain("a", "norm")
    text += layer("MVN", "a -> b") + recurrent("LSTM", "b cont -> c") + recurrent("RNN", "c cont -> d")  # fmt: skip
    net, x = load(text + layer("Exp", "d -> e") + linear("e -> y", 2), seed=1), torch.randn(2, 2, 3)
    net.layers["batchnorm_a"].running_var.fill_(1)
    y = net(x, cont := torch.tensor([[0.0, 0], [1, 1]]))
    torch.testing.assert_close(net.half()(x.half(), cont.half()), y.half(), rtol=0, atol=0.01)


def test_an_embedding_is_traced():
    text = inputs(x=(3,)) + layer("Embed", "x -> y", "embed_param { input_dim: 4 num_output: 2 weight_filler { type: 'xavier' } }")  # fmt: skip
    net, x = load(text), torch.tensor([3.0, 0, 1])
    assert torch.fx.symbolic_trace(net)(x).equal(net(x))


def test_a_blob_shared_in_two_shapes_is_traced_and_stored():
    shared = 'param { name: "w" share_mode: PERMISSIVE }'
    text = inputs(x=(1, 2))
    for wiring, size in ("x -> a", 3), ("a -> y", 2):
        options = f"inner_product_param {{ num_output: {size} weight_filler {{ type: 'xavier' }} }}"
        text += layer("InnerProduct", wiring, f"{shared} {options}")
    net, x = load(text), torch.randn(4, 2)
    torch.save(net.state_dict(), "state.pt")
    for each in torch.fx.symbolic_trace(net), to_torch("net.prototxt", "state.pt"):
        torch.testing.assert_close(each(x), net(x))
