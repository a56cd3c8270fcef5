"""What old projects call besides nets and solvers: Caffe's other modules, its tools, its images."""

import os
import runpy
import shutil
import subprocess
import sys
import time
from pathlib import Path

import lmdb
import numpy as np
import pytest
from google.protobuf import text_format
from PIL import Image

import caffe_compat as caffe
from caffe_compat.alias import answer_to_caffe
from caffe_compat.cli import main
from caffe_compat.data.database import open_database
from caffe_compat.data.datum import decode_datum, decode_image
from caffe_compat.proto.schema import NetParameter, SolverParameter

from .. import judge
from ..nets import SMALL_NET, data, inputs, layer, linear, make_database, refusal, run, write_solver
from .test_pycaffe import DEPLOY, assert_printed_as_in_caffe

OLD_NET = """name: "old" input: "x" input_dim: [1, 3, 8, 8]
layers { name: "d" type: DATA top: "d" data_param { source: "db" scale: 0.5 mirror: true } }
layers { name: "c" type: CONVOLUTION bottom: "x" top: "c" blobs_lr: [1, 2] weight_decay: [1, 0]
  convolution_param { num_output: 1 kernel_size: 1 }
  blobs { num: 1 channels: 3 height: 1 width: 1 data: [1, 2, 0.1] } }"""
OLDEST_NET = """input: "x" input_dim: [1, 3, 8, 8]
layers { layer { name: "p" type: "padding" pad: 2 } bottom: "x" top: "p" }
layers { layer { name: "c" type: "conv" num_output: 2 kernelsize: 3 } bottom: "p" top: "c" }"""


def make_images():
    rows, columns = np.mgrid[:16, :24]
    image = Image.fromarray(
        np.dstack([rows * 15, columns * 10, rows * columns % 4 * 80]).astype("u1")
    )
    flat, turned = Image.new("RGB", (24, 16), (250, 20, 200)), Image.Exif()
    turned[0x0112] = 6
    image.save("plain.png")
    image.convert("LA").save("grey-alpha.png")
    Image.merge("RGBA", [*image.split(), image.split()[0]]).save("alpha.png")
    Image.fromarray((rows * 4000).astype("u2")).save("deep.png")
    Image.fromarray(np.array(image) // 64 * 64).save("still.gif")
    flat.convert("CMYK").save("cmyk.jpg")
    flat.save("exif.jpg", exif=turned)
    for suffix in "png", "tif", "webp":
        image.save(f"exif.{suffix}", exif=turned, lossless=True)
    for name, progressive in ("cut.jpg", False), ("cut-progressive.jpg", True):
        image.convert("L").resize((48, 64)).save(name, progressive=progressive)
        Path(name).write_bytes(Path(name).read_bytes()[:-150])


def make_idx(count=30):
    """Every pixel of an image is its number, and its label that number's last digit."""
    numbers = np.arange(count, dtype="u1")
    header = np.array([0x803, count, 2, 3], ">u4").tobytes()
    Path("images").write_bytes(header + numbers.repeat(6).tobytes())
    Path("labels").write_bytes(np.array([0x801, count], ">u4").tobytes() + (numbers % 10).tobytes())


def records(path, backend="LMDB"):
    return list(open_database(Path(path), backend).records())


def caffes_records(command):
    if not judge.ROOT:  # Caffe makes the folder itself
        Path("theirs").mkdir()
    judge.tool(f"{command} theirs", writes=["theirs/data.mdb"])
    return records("theirs")


def test_detector_coord_map_and_load_image_are_caffes(capsys):
    make_images()
    Path("deploy.prototxt").write_text(inputs(data=(2, 3, 8, 8)) + linear("data -> fc", 3))
    script = shutil.copy(Path(__file__).parent / "scripts/detection.py", "script.py")
    answer_to_caffe()
    runpy.run_path(script)
    assert_printed_as_in_caffe(capsys.readouterr().out, script)


def test_coord_map_takes_options_however_they_are_given():
    top = source = caffe.layers.Input()
    top = caffe.layers.Pooling(top, pooling_param={"kernel_h": 3, "kernel_w": 5, "pad": 4})
    assert caffe.coord_map.crop(top, source).fn.params["crop_param"]["offset"] == [3, 2]
    with pytest.raises(RuntimeError, match="not joined"):
        caffe.coord_map.crop(caffe.layers.Pooling(top, global_pooling=True), source)


def test_data_layers_decode_odd_images_as_caffe_does():
    make_images()
    names = [
        "exif.png",
        "exif.jpg",
        "exif.webp",
        "exif.tif",
        "cmyk.jpg",
        "cut.jpg",
        "cut-progressive.jpg",
    ]
    Path("list.txt").write_text("".join(f"{name} 0\n" for name in names))
    for name, (_, value) in zip(names, caffes_records("convert_imageset ./ list.txt"), strict=True):
        ours, theirs = (
            decode_image(Path(name).read_bytes(), "colour"),
            decode_datum(value, "colour")[0],
        )
        assert ours.shape == theirs.shape, name
        # Builds of libjpeg round, and smooth what is missing, differently.
        assert np.abs(ours.astype(int) - theirs).mean() <= name.endswith("jpg"), name


def test_convert_mnist_data_writes_caffes_records():
    make_idx()
    run("convert_mnist_data images labels ours --backend=lmdb")
    assert records("ours") == caffes_records("convert_mnist_data images labels")
    assert "labels: not an idx file" in refusal("convert_mnist_data labels images swapped")


def test_siamese_pairs_are_labelled_by_whether_their_digits_agree():
    make_idx(200)
    run("convert_mnist_siamese_data images labels pairs")
    keys, values = zip(*records("pairs", "LEVELDB"), strict=True)
    assert list(keys) == [b"%08d" % i for i in range(200)]
    pairs, labels = map(np.array, zip(*(decode_datum(x, "as stored") for x in values), strict=True))
    assert pairs.shape == (200, 2, 2, 3)
    first, second = pairs[:, :, 0, 0].T
    assert (labels == (first % 10 == second % 10)).all()
    assert len(set(first)) > 90 and (first != second).mean() > 0.9


@pytest.mark.parametrize(
    ("tool", "text"),
    [
        ("net_proto_text", OLD_NET),
        ("net_proto_text", OLDEST_NET),
        ("net_proto_text", DEPLOY),
        ("net_proto_binary", OLD_NET),
        ("net_proto_binary", OLDEST_NET),
        ("solver_proto_text", 'net: "n" solver_type: ADAGRAD base_lr: 1e-5'),
    ],
)
def test_upgrades_are_caffes_and_keep_the_old_file(tool, text):
    kind = SolverParameter if "solver" in tool else NetParameter
    Path("text").write_text(text)
    old = text_format.Parse(text, kind()).SerializeToString() if "binary" in tool else text.encode()
    Path("ours").write_bytes(old)
    judge.tool(f"upgrade_{tool} ours theirs", ["text"], ["theirs"])
    run(f"upgrade_{tool} ours ours")
    ours, theirs = (Path(name).read_bytes() for name in ("ours", "theirs"))
    if "text" in tool:
        ours, theirs = (text_format.Parse(each, kind()) for each in (ours, theirs))
    assert ours == theirs
    assert Path("set-aside/1/ours").read_bytes() == old


def test_link_lays_out_programs_that_run_and_replaces_nothing(capsys):
    Path("a b/build/tools").mkdir(parents=True)
    Path("a b/build/tools/caffe.bin").write_text("mine")
    Path("a b/build/tools/extract_features").symlink_to("nowhere")
    assert main(["link", "a b"]) == 0
    assert capsys.readouterr().out.count("kept ") == 2
    assert Path("a b/build/tools/caffe.bin").read_text() == "mine"
    assert not Path("a b/build/tools/nowhere").exists()
    make_idx()
    program = "a b/build/examples/mnist/convert_mnist_data.bin"
    subprocess.run([program, "images", "labels", "my db"], check=True)
    assert len(records("my db")) == 30
    code = "import caffe.proto.caffe_pb2; assert caffe.__name__ == 'caffe_compat'"
    subprocess.run([sys.executable, "-c", code], cwd="a b/python", check=True)


def test_only_a_net_without_weights_is_tested_with_an_empty_file():
    source = "dummy_data_param { shape { dim: 1 } data_filler { value: 2 } }"
    Path("net.prototxt").write_text(layer("DummyData", "-> x", source) + layer("TanH", "x -> y"))
    command = f"test -model net.prototxt -weights {os.devnull} -iterations 1"
    assert run(command)[-1] == "y = 0.964028"
    Path("net.prototxt").write_text(DEPLOY)
    assert "the file is empty" in refusal(command)


def test_an_hdf5_snapshot_is_found_without_its_last_extension():
    command = f"train -solver {write_solver('max_iter: 1 snapshot_format: HDF5')}"
    run(command)
    log = run(f"{command} -snapshot run_iter_1.solverstate --set max_iter=2")
    assert "Resuming from run_iter_1.solverstate.h5" in log


def test_a_net_says_so_when_the_script_has_its_lmdb_open():
    make_database()
    Path("net.prototxt").write_text(data())
    with lmdb.open("db", readonly=True), pytest.raises(caffe.CaffeError, match="has it open"):
        caffe.Net("net.prototxt", caffe.TEST)
    assert caffe.Net("net.prototxt", caffe.TEST).forward()


@pytest.fixture
def script(monkeypatch):
    """Runs this text with `caffe-compat python`, and undoes what that does to the process."""
    monkeypatch.setenv("CAFFE_COMPAT_FIRST", "")
    monkeypatch.setattr(sys, "argv", [])
    monkeypatch.setattr(sys, "path", list(sys.path))
    return lambda text: Path("s.py").write_text(text) and main(["python", "s.py"])


@pytest.mark.parametrize(
    "text", ["print 'a'", "try: 1\nexcept OSError, e: 2", "x = 0755", "if 1:\n        a\n\tb"]
)
def test_python_2_syntax_gets_one_line(script, text):
    with pytest.raises(SystemExit, match=r"^error: s.py:\d: This is Python 2.*fissix -w s.py"):
        script(text)


@pytest.mark.parametrize(
    "text", ["xrange(1)", "{}.iteritems()", "import cPickle", "x = (", "1 / 0"]
)
def test_python_2_names_get_a_note_and_other_faults_none(script, text):
    with pytest.raises(
        (NameError, AttributeError, ImportError, SyntaxError, ArithmeticError)
    ) as raised:
        script(text)
    assert ("Python 2" in str(getattr(raised.value, "__notes__", ""))) == (text[1] != " ")


def test_a_python_layer_in_python_2_is_named():
    Path("layer_in_2.py").write_text("print 'a'")
    Path("net.prototxt").write_text(
        layer("Python", "-> x", 'python_param { module: "layer_in_2" }')
    )
    with pytest.raises(caffe.CaffeError, match="This is Python 2"):
        caffe.Net("net.prototxt", caffe.TEST)


def test_draw_shows_every_layer_or_those_of_a_phase():
    only_test = layer("TanH", "x -> y", "include { phase: TEST }", name="late")
    rated = layer("Bias", "x -> z", "param { lr_mult: 2 }")
    net = text_format.Parse(inputs(x=(1, 2)) + only_test + rated, NetParameter())
    before = str(net)
    assert b"late" in caffe.draw.draw_net(net, "LR", "raw")
    train = caffe.draw.draw_net(net, "LR", "raw", caffe.TRAIN, display_lrm=True)
    assert b"late" not in train and b"lr_mult 2" in train
    caffe.draw.draw_net_to_file(net, "net.png")
    assert Path("net.png").read_bytes().startswith(b"\x89PNG")
    assert str(net) == before


def test_summary_shows_as_the_commands_table(capsys):
    make_database()
    Path("net.prototxt").write_text(SMALL_NET)
    run("summary net.prototxt -phase TEST")
    assert repr(caffe.summary("net.prototxt", caffe.TEST)) == capsys.readouterr().out.rstrip()


def test_reading_a_timer_stops_it():
    timer = caffe.Timer()
    assert timer.ms == 0
    timer.start()
    time.sleep(0.01)
    assert 10 <= timer.ms == timer.ms
