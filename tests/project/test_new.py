"""`new`: from a folder of images to files that train."""

import os
import shlex
import shutil
import unicodedata
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from caffe_compat import TEST, Net, to_torch
from caffe_compat.cli import main
from caffe_compat.data.database import open_database
from caffe_compat.data.preprocessing import read_preprocessing
from caffe_compat.project.photos import Photo, divide
from caffe_compat.proto.definitions import read_net, read_solver

from .. import judge
from ..nets import (
    assert_close,
    chain,
    conv,
    data,
    inputs,
    layer,
    linear,
    pool,
    refusal,
    run,
    stored,
)

BODY = conv("data -> a", 4, name="first") + chain("a", "norm scale relu") + pool("a -> b")
HEAD = linear("b -> out", 7, name="score")
PROB = layer("Softmax", "out -> prob")
IMAGE = inputs(data=(1, 3, 8, 8))
AVERAGE = "pool: AVE kernel_size: 4"


@pytest.fixture(autouse=True)
def on_the_cpu(monkeypatch):
    monkeypatch.setattr("caffe_compat.project.texts.has_gpu", lambda: False)


def save(path, image):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(cv2.imencode(Path(path).suffix.lower(), image)[1])


def make_photos(root="photos", classes=("blue", "red"), count=6, seed=0):
    """Noise of many sizes, in which each class has its own bright channel."""
    random = np.random.RandomState(seed)
    for number, name in enumerate(classes):
        for i in range(count):
            image = random.randint(100, size=(*random.randint(10, 30, 2), 3)).astype(np.uint8)
            image[..., 2 * number % 3] += 150
            save(f"{root}/{name}/{i}.png", image)


def make_base(text=IMAGE + BODY + HEAD + PROB):
    """With its fillers' weights, and statistics that are not zero."""
    Path("base.prototxt").write_text(text)
    module = to_torch("base.prototxt", seed=1).train()
    module(torch.randn(4, 3, 8, 8, generator=torch.Generator().manual_seed(0)))
    torch.save(module.state_dict(), "base.pt")
    run("convert base.prototxt base.caffemodel -weights base.pt")


def new(flags="--from base.prototxt -weights base.caffemodel", folder="photos"):
    return "\n".join(run(f"new {folder} --out out {flags}"))


def layers(name="train_val"):
    return {each.param.name: each.param for each in read_net(f"out/{name}.prototxt").layers}


def record():
    return read_preprocessing(read_net("out/deploy.prototxt").layers[0])


def records(name):
    database = open_database(Path(f"out/{name}_lmdb"))
    found = ((key, database.decode((key, x), "as stored")) for key, x in database.records())
    return {os.fsdecode(key[9:]): result for key, result in found}


def test_the_printed_commands_work_as_they_stand(capsys):
    make_photos()
    make_base()
    Path("base.caffemodel").rename("old.caffemodel")
    base = ["--from", "base.prototxt", "-weights", "old.caffemodel", "--scale", "0.02"]
    assert main(["new", "photos", "--out", "it's mine", *base]) == 0
    lines = capsys.readouterr().out.splitlines()
    commands = [shlex.split(line)[1:] for line in lines if line.startswith("  ")]
    assert [words[0] for words in commands] == ["train", "evaluate", "convert"]
    for words in commands[:2]:
        assert main(words) == 0
    log = capsys.readouterr().err
    assert "Finetuning from it's mine/base.caffemodel" in log
    assert log.rpartition("accuracy = ")[2].startswith("1\n")
    assert Path(commands[2][-1]).is_file()


def test_caffe_trains_it_alike(monkeypatch):
    make_photos()
    make_base()
    new("--from base.prototxt -weights base.caffemodel --mean 90 --scale .01,.02,.03 --rgb")
    monkeypatch.chdir("out")
    solver = Path("solver.prototxt")
    solver.write_text(solver.read_text().replace("max_iter: 60", "max_iter: 3"))
    reads = ["solver.prototxt", "train_val.prototxt"]
    writes = ["_iter_3.caffemodel", "_iter_3.solverstate"]
    judge.tool("caffe train -solver solver.prototxt -weights base.caffemodel", reads, writes)
    run("train -solver solver.prototxt")
    assert_close(stored("solver_iter_3"), stored("_iter_3"), 1e-3)
    judge.tool("caffe time -model deploy.prototxt -iterations 1", ["deploy.prototxt"])


def test_without_a_base_it_is_a_simplenet_of_any_size():
    make_photos(classes="012")
    assert new("--size 70") == ""
    assert run("check out/solver.prototxt") == []
    assert sum(each.type == "Convolution" for each in layers().values()) == 13
    assert to_torch("out/deploy.prototxt")(torch.zeros(2, 3, 70, 70)).shape == (2, 3)
    assert "mirror: true" not in Path("out/train_val.prototxt").read_text()  # they are digits
    assert not read_solver("out/solver.prototxt").weights()


@pytest.mark.parametrize("first", [BODY, pool("data -> p") + BODY.replace('"data"', '"p"')])
def test_order_and_scales_go_into_the_net_exactly(first):
    make_photos()
    make_base(IMAGE + first + HEAD)
    new("--from base.prototxt -weights base.caffemodel --mean 9,50,90 --scale .01,.02,.07 --rgb")
    text = Path("out/deploy.prototxt").read_text()
    Path("ours.prototxt").write_text(text.partition("# The new head")[0])
    Path("theirs.prototxt").write_text(IMAGE + first)
    bgr = 255 * torch.rand(2, 3, 8, 8, generator=torch.Generator().manual_seed(0))

    def prepared(pixels, mean, scale):
        return (pixels - torch.tensor(mean)[:, None, None]) * torch.tensor(scale)[:, None, None]

    ours = to_torch("ours.prototxt", "out/base.caffemodel")
    theirs = to_torch("theirs.prototxt", "base.caffemodel")
    with torch.no_grad():
        expected = theirs(prepared(bgr.flip(1), [9, 50, 90], [0.01, 0.02, 0.07]))
        assert_close(ours(prepared(bgr, record().mean, record().scale)), expected, 1e-5)


def loss(bottom, weight=1):
    return layer("SoftmaxWithLoss", f"{bottom} label -> {bottom}_loss", f"loss_weight: {weight}")


CONVOLUTIONAL = conv("b -> c", 7, "kernel_size: 1") + chain("c", "relu") + pool("c -> out", AVERAGE)
AUXILIARY = linear("a -> side", 7) + loss("side", 0.3)
OLD = """input: "data" input_dim: 10 input_dim: 1 input_dim: 9 input_dim: 7
layers { name: "ip" type: INNER_PRODUCT bottom: "data" top: "b" inner_product_param { num_output: 3 } }
layers { name: "ip2" type: INNER_PRODUCT bottom: "b" top: "c" inner_product_param { num_output: 9 } }
"""


@pytest.mark.parametrize(
    ("base", "kinds"),
    [
        (IMAGE + BODY + CONVOLUTIONAL + PROB, "Pooling Pooling InnerProduct"),
        (data("crop_size: 8") + BODY + AUXILIARY + HEAD + loss("out"), "ReLU Pooling InnerProduct"),
        (IMAGE + BODY + HEAD + PROB + linear("b -> box", 4), "ReLU Pooling InnerProduct"),
        (IMAGE + BODY + HEAD + chain("out", "norm scale") + PROB, "ReLU Pooling InnerProduct"),
        (IMAGE + BODY + pool("b -> c", AVERAGE), "Pooling Pooling InnerProduct"),
        (IMAGE + conv("data -> a", 5) + pool("a -> b"), "Pooling Pooling InnerProduct"),
        (OLD, "Input InnerProduct InnerProduct"),
    ],
)
def test_heads(base, kinds):
    make_photos()
    Path("base.prototxt").write_text(base)
    new("--from base.prototxt")
    assert [each.type for each in layers("deploy").values()][-4:] == [*kinds.split(), "Softmax"]
    assert run("check out/solver.prototxt") == []


def test_a_pytorch_base_is_fed_as_its_authors_fed_it():
    from torchvision.models import squeezenet1_1

    make_photos()
    torch.manual_seed(0)
    original = squeezenet1_1().eval()
    torch.save(original.state_dict(), "state.pt")
    new("--from torchvision:squeezenet1_1 -weights state.pt --size 40")
    Path("body.prototxt").write_text(Path("out/deploy.prototxt").read_text().split("# The new")[0])
    bgr = 255 * torch.rand(1, 3, 40, 40)
    mean, std = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]
    prepared = (bgr - torch.tensor(record().mean)[:, None, None]) * record().scale[0]
    with torch.no_grad():
        ours = to_torch("body.prototxt", "out/base.caffemodel")(prepared)
        assert_close(ours, original.features((bgr.flip(1) / 255 - mean) / std), 1e-5)


def test_a_caffemodel_is_a_base_and_tells_how_it_was_fed():
    make_photos()
    make_base()
    new("--from base.prototxt -weights base.caffemodel --mean 1,2,3 --scale 0.5")
    run("train -solver out/solver.prototxt --set max_iter=1")
    shutil.move("out", "first")
    weights = "first/solver_iter_1.caffemodel"
    for flags in f"--from {weights}", f"--from base.prototxt -weights {weights}":
        assert "Neither" not in new(flags)
        assert (record().mean, record().scale) == ((1, 2, 3), (0.5,))
        assert layers()["batchnorm_a"].batch_norm_param.use_global_stats


def test_the_size_of_absent_data_can_be_given():
    make_photos()
    make_base()
    Path("train.prototxt").write_text(data() + BODY + HEAD + loss("out"))
    base = "--from train.prototxt -weights base.caffemodel"
    assert "give --size" in refusal(f"new photos --out out {base}")
    new(f"{base} --size 8")
    assert layers("deploy")["data"].input_param.shape[0].dim == [1, 3, 8, 8]


def test_statistics_are_free_when_the_preprocessing_is_a_guess():
    make_photos()
    make_base()
    assert "Neither the net nor its weights say" in new()
    assert not layers()["batchnorm_a"].batch_norm_param.HasField("use_global_stats")
    assert layers()["new_score"].param[0].lr_mult > 1


def test_old_statistics_weigh_as_one_batch_when_the_mean_file_is_absent():
    make_photos(count=2)
    make_base()
    net = Net("base.prototxt", "base.caffemodel", TEST)
    for blob, value in zip(net.params["batchnorm_a"], (2000, 3000, 1000), strict=True):
        blob.data[...] = value
    net.save("base.caffemodel")
    Path("base.prototxt").write_text(data('crop_size: 8 mean_file: "m"') + BODY + HEAD)
    assert 'The mean file "m" is absent' in new()
    blobs = Net("out/deploy.prototxt", "out/base.caffemodel", TEST).params["batchnorm_a"]
    assert [blob.data.flat[0] for blob in blobs] == [2, 3, 1]


def test_the_lists_name_the_files_as_they_are():
    make_photos(classes=["10\u202fAM", "می\u200cروم"], count=2)
    Path("base.prototxt").write_text(IMAGE + HEAD.replace('"b"', '"data"'))
    new("--from base.prototxt")
    lines = Path("out/val.txt").read_text("utf-8").splitlines()
    assert [Path("photos", line.rpartition(" ")[0]).is_file() for line in lines] == [True] * 2


def test_a_net_that_is_not_square_sees_whole_images_at_any_size():
    make_photos(count=2)
    Path("base.prototxt").write_text(inputs(data=(1, 3, 8, 6)) + BODY + HEAD)
    new("--from base.prototxt")
    run("convert out/train_val.prototxt out/deploy.prototxt --input-shape 1,3,4,3")
    assert record().resize == (4, 3)


def test_images_as_people_keep_them():
    make_photos(classes=["a b", unicodedata.normalize("NFD", "crème")])
    Path("base.prototxt").write_text(IMAGE + BODY + HEAD)
    ramp = np.tile(np.arange(0, 200, 20, np.uint8), (10, 1))
    save("photos/a b/2020/grey.PNG", ramp)
    save("photos/a b/deep.tiff", ramp.astype(np.uint16) * 257)
    save("photos/a b/alpha.png", np.dstack([ramp] * 4))
    save("photos/a b/clear.png", np.dstack([0 * ramp] * 3 + [ramp]))
    # A JPEG whose EXIF says to turn it a quarter clockwise.
    exif = b"Exif\0\0MM\0*\0\0\0\x08\0\x01\x01\x12\0\x03\0\0\0\x01\0\x06\0\0\0\0\0\0"
    jpeg = cv2.imencode(".jpg", np.rot90(ramp))[1].tobytes()
    Path("photos/a b/turned.JPG").write_bytes(jpeg[:2] + b"\xff\xe1\0\x22" + exif + jpeg[2:])
    for name in "broken.jpg", "phone.HEIC", "notes.txt", ".DS_Store":
        Path("photos/a b", name).write_text("<html>")
    Path("photos/a b/half.jpg").write_bytes(jpeg[:-20])
    Path("photos/empty").mkdir()
    notes = new("--from base.prototxt")
    for said in "broken.jpg: its", "cannot read HEIC", ": a b/notes.txt", ": empty", ": a b/clear":
        assert said in notes
    assert "half.jpg: the JPEG is cut short" in notes
    assert Path("out/labels.txt").read_text("utf-8") == "a b\ncrème\n"
    assert record().labels == ("a b", "crème")
    found = records("train") | records("val")
    for name in "2020/grey.PNG", "deep.tiff", "alpha.png", "turned.JPG":
        assert_close(found[f"a b/{name}"][0], np.stack([ramp] * 3), 0.02, name)


def test_a_split_is_kept_but_not_its_copies():
    make_photos("photos/train")
    make_photos("photos/valid", ("blue", "red", "green"), count=2, seed=1)
    save("photos/train/red/copy.bmp", cv2.imread("photos/valid/red/0.png"))
    notes = new("")
    assert "also held out: train/red/copy.bmp" in notes
    assert "no image to train on: green" in notes
    assert (len(records("train")), len(records("val"))) == (12, 4)
    assert all(label == ("red" in name) for name, (_, label) in records("val").items())


@given(st.lists(st.tuples(st.sampled_from("abc"), st.binary(min_size=1, max_size=1)), max_size=40))
def test_no_picture_is_on_both_sides_and_every_class_trains(pairs):
    pairs += ("a", b"one"), ("a", b"two"), ("b", b"three")
    photos = [Photo(str(i), label, digest, 0, None) for i, (label, digest) in enumerate(pairs)]
    division = divide(Path(), "abc", {"train": photos}, [])
    assert {*division.train, *division.val} == set(photos)
    assert {x.digest for x in division.train}.isdisjoint(x.digest for x in division.val)
    assert {x.label for x in division.train} == {label for label, _ in pairs}


def test_a_rerun_loses_nothing():
    make_photos()
    make_base()
    new()
    Path("out/solver_iter_9.caffemodel").write_text("trained")
    assert "set aside" not in new()
    Path("out/solver.prototxt").write_text("edited")
    assert "out/set-aside/1" in new()
    assert [path.read_text() for path in Path("out/set-aside/1").iterdir()] == ["edited"]
    make_photos(classes=["green"], seed=1)
    new()
    assert Path("out/set-aside/2/solver_iter_9.caffemodel").read_text() == "trained"
    assert Path("out/set-aside/2/labels.txt").read_text() == "blue\nred\n"
    assert len(records("val")) == 3
    assert "is an input too" in refusal("new photos --out out --from out/deploy.prototxt")


def test_snapshots_do_not_outlive_their_split():
    make_photos()
    Path("base.prototxt").write_text(IMAGE + HEAD.replace('"b"', '"data"'))
    new("--from base.prototxt --mean 0")
    Path("out/solver_iter_9.caffemodel").touch()
    make_photos(count=12)
    assert "solver_iter_9.caffemodel are set aside" in new("--from base.prototxt --mean 0")


def test_no_comma_reaches_the_printed_weights(capsys):
    make_photos(count=2)
    Path("base.prototxt").write_text(IMAGE + HEAD.replace('"b"', '"data"'))
    run("new photos --out cats,dogs --from base.prototxt")
    assert "  cd cats,dogs\n" in capsys.readouterr().out


@pytest.mark.parametrize("out", ["photos", "photos/red"])
def test_a_project_may_not_hide_images(out):
    make_photos(count=1)
    assert "holds images of photos" in refusal(f"new photos --out {out}")


def test_files_of_the_same_names_in_the_working_directory(capsys):
    make_photos()
    Path("train_val.prototxt").write_text(IMAGE + BODY + HEAD)
    new("--from train_val.prototxt")
    assert "  cd out\n" in capsys.readouterr().out
    main(["check", "out/solver.prototxt"])
    assert "working directory, not out/train_val.prototxt" in capsys.readouterr().out


FIXED_BATCH = layer("Reshape", "b -> c", "reshape_param { shape { dim: 1 dim: -1 } }")


@pytest.mark.parametrize(
    ("base", "command", "cause"),
    [
        (IMAGE + BODY + HEAD, "photos/red", "in no subfolder"),
        (IMAGE + BODY + HEAD, "one", 'only "blue" has an image'),
        (inputs(data=(1, 5, 8, 8)) + BODY + HEAD, "photos", "grey or colour images"),
        (IMAGE + layer("TanH", "data -> a"), "photos", "not what a classifier gives"),
        (IMAGE + BODY + FIXED_BATCH + linear("c -> d", 2), "photos", "tied to one batch size"),
        (OLD, "photos --mean 1,2,3", "for 1 channel"),
        (OLD, "photos --scale 0", "must be positive"),
    ],
)
def test_refusals_leave_nothing(base, command, cause):
    make_photos(count=2)
    make_photos("one", ["blue"], count=2)
    Path("base.prototxt").write_text(base)
    assert cause in refusal(f"new {command} --out out --from base.prototxt")
    assert not list(Path().glob("out/*"))
