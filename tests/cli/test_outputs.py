"""What each command and call that writes does with the file that was there."""

import io
import os
import runpy
import stat
from concurrent.futures import ThreadPoolExecutor
from contextlib import redirect_stderr
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import caffe_compat as caffe
from caffe_compat.cli import main
from caffe_compat.errors import CaffeError
from caffe_compat.files import Output, set_aside, write_atomically

from ..nets import (
    SMALL_NET,
    inputs,
    layer,
    linear,
    loaded,
    make_database,
    refusal,
    run,
    write_solver,
)

NET = inputs(x=(2, 3)) + linear("x -> a", 2)
LOG = "I0102 07:01:09.830057 15437 solver.cpp:272] Iteration 0, loss = 2.5\n"


def command(words):
    def write(path):
        with redirect_stderr(io.StringIO()) as said:
            if main(words.format(path).split()):
                raise CaffeError(said.getvalue())

    return write


def hdf5_output(path):
    saver = layer("HDF5Output", "x a ->", f'hdf5_output_param {{ file_name: "{path}" }}')
    Path("saver.prototxt").write_text(NET + saver)
    caffe.Net("saver.prototxt", caffe.TEST).forward()


def from_torch():
    torch.manual_seed(0)
    return caffe.from_torch(torch.nn.Linear(2, 2), torch.ones(1, 2))


WRITERS = {
    "out.yaml": command("convert net.prototxt {}"),
    "out.py": command("convert net.prototxt {}"),
    "out.safetensors": command("convert w.caffemodel {}"),
    "out.npy": command("convert mean.binaryproto {}"),
    "out.dot": command("draw net.prototxt {}"),
    "out.csv": command("plot train.log -o {}"),
    "out.binaryproto": command("compute_image_mean db {}"),
    "out.prototxt": lambda path: from_torch().save(path, None),
    "out.caffemodel": lambda path: from_torch().save(None, path),
    "out.h5": hdf5_output,
}
OVERWRITERS = {
    "saved.caffemodel": lambda path: caffe.Net("net.prototxt", caffe.TEST).save(path),
    "saved.h5": lambda path: caffe.Net("net.prototxt", caffe.TEST).save_hdf5(path),
}


@pytest.fixture
def sources():
    Path("net.prototxt").write_text(NET)
    Path("train.log").write_text(LOG)
    caffe.Net("net.prototxt", caffe.TEST).save("w.caffemodel")
    make_database(count=2)
    run("compute_image_mean db mean.binaryproto")


@pytest.fixture
def marks():
    try:
        os.setxattr(".", "user.test", b"")
    except (OSError, AttributeError):
        pytest.skip("needs extended attributes")


def contents(folder="."):
    return {str(p): p.read_bytes() for p in Path(folder).rglob("*") if p.is_file()}


@pytest.mark.parametrize("name", WRITERS | OVERWRITERS)
def test_a_link_is_written_through_and_its_file_kept_with_its_mode(sources, name):
    Path("store").mkdir()
    (real := Path("store/real")).write_text("mine")
    real.chmod(0o640)
    Path(name).symlink_to(real)
    (WRITERS | OVERWRITERS)[name](name)
    assert Path(name).readlink() == real
    assert len(real.read_bytes()) > 4 and stat.S_IMODE(real.stat().st_mode) == 0o640
    kept = {"store/set-aside/1/real": b"mine"} if name in WRITERS else {}
    assert contents("store/set-aside") == kept
    assert not list(Path().rglob(".*"))


@pytest.mark.parametrize("name", WRITERS | OVERWRITERS)
def test_a_read_only_file_is_refused(sources, name):
    Path(name).write_text("mine")
    Path(name).chmod(0o444)
    with pytest.raises(CaffeError, match=f"cannot write {name}: it is read-only"):
        (WRITERS | OVERWRITERS)[name](name)
    assert Path(name).read_text() == "mine" and not Path("set-aside").exists()


@pytest.mark.parametrize("name", [name for name in WRITERS if name != "out.h5"])
def test_a_second_run_leaves_the_same_files(sources, name, monkeypatch):
    monkeypatch.delattr(os, "setxattr", raising=False)  # as on Windows
    monkeypatch.delattr(os, "getxattr", raising=False)
    monkeypatch.delattr(os, "chown", raising=False)
    WRITERS[name](name)
    before = contents()
    WRITERS[name](name)
    assert contents() == before


def test_a_script_and_the_file_beside_it_are_set_aside_together():
    run(f"train -solver {write_solver('max_iter: 1')}")
    Path("train.py").write_text("# my own script")
    Path("train.pt").write_text("mine")
    said = run("convert solver.prototxt train.py -weights run_iter_1.caffemodel")
    assert "The earlier train.py is set aside as set-aside/1/train.py" in said
    assert contents("set-aside") == {
        "set-aside/1/train.py": b"# my own script",
        "set-aside/1/train.pt": b"mine",
    }


def test_a_training_script_sets_an_earlier_runs_snapshot_aside():
    run(f"convert {write_solver('max_iter: 1')} train.py")
    Path("run_iter_0.pt").write_text("mine")
    solver = runpy.run_path("train.py")["make_solver"]()
    for _ in range(2):
        solver.save()
    kept = contents("set-aside")
    assert kept.pop("set-aside/1/run_iter_0.pt") == b"mine"
    assert kept.keys() == {"set-aside/2/run_iter_0.pt", "set-aside/2/run_iter_0.state.pt"}


def test_checking_a_net_does_not_run_its_hdf5_output():
    saver = layer("HDF5Output", "data label ->", 'hdf5_output_param { file_name: "out.h5" }')
    run(f"train -solver {write_solver('max_iter: 1', SMALL_NET + saver)}")
    hdf5_output("out.h5")
    caffe.Net("saver.prototxt", caffe.TEST).save("w.caffemodel")
    before = contents("set-aside"), Path("out.h5").read_bytes()
    run("convert w.caffemodel recovered.prototxt")
    name = loaded("net.prototxt").learnables[0].users[0][0].name
    run(
        f"leap-out -solver solver.prototxt -snapshot run_iter_1.solverstate --out new --insert {name}"
    )
    assert (contents("set-aside"), Path("out.h5").read_bytes()) == before


def test_a_read_only_file_beside_the_output_stops_all(sources):
    Path("out.py").write_text("mine")
    Path("out.pt").touch(0o444)
    before = contents()
    assert "out.pt: it is read-only" in refusal("convert net.prototxt out.py")
    assert contents() == before


def test_editing_and_converting_again_sets_aside_only_what_was_edited(marks):
    for width in 2, 3, 4:
        Path("net.prototxt").write_text(inputs(x=(2, 3)) + linear("x -> a", width))
        run("convert net.prototxt net.yaml")
    assert "num_output: 4" in Path("net.yaml").read_text() and not Path("set-aside").exists()
    Path("net.yaml").write_text(edited := Path("net.yaml").read_text().replace("4", "5"))
    run("convert net.prototxt net.yaml")
    assert contents("set-aside") == {"set-aside/1/net.yaml": edited.encode()}


def test_what_came_from_another_source_is_set_aside(sources):
    Path("other.prototxt").write_text(inputs(y=(1, 1)))
    run("convert net.prototxt out.yaml")
    first = Path("out.yaml").read_bytes()
    run("convert other.prototxt out.yaml")
    assert contents("set-aside") == {"set-aside/1/out.yaml": first}


@given(st.lists(st.tuples(st.booleans(), st.sampled_from([b"a", b"b", b"cc"])), max_size=6))
def test_whatever_the_user_last_wrote_survives(steps):
    folder = Path(str(len(list(Path().iterdir()))))
    folder.mkdir()
    path, mine = folder / "file", None
    for by_user, content in steps:
        if by_user:
            path.write_bytes(mine := content)
        else:
            Output(path).write([content])
        assert path.read_bytes() == content
        assert mine is None or mine in contents(folder).values()


def test_inputs_are_known_through_links(sources):
    os.link("db/data.mdb", "hard.binaryproto")
    assert "is an input too" in refusal("compute_image_mean db hard.binaryproto")
    Path("loop.json").symlink_to("loop.json")
    assert "leads back to itself" in refusal("convert net.prototxt loop.json")
    with pytest.raises(CaffeError, match="both the net and its weights"):
        from_torch().save("same", "./same")


def test_links_that_lead_nowhere_yet_are_written_through():
    Path("disk").mkdir()
    Path("out").mkdir()
    for name in "digits_train_lmdb", "mean.binaryproto":
        Path("out", name).symlink_to(f"../disk/{name}")
    run("data digits --out out")
    assert {"disk/digits_train_lmdb/data.mdb", "disk/mean.binaryproto"} <= contents("disk").keys()


def test_a_pipe_is_written_to_and_not_replaced():
    os.mkfifo("pipe")
    with ThreadPoolExecutor() as pool:
        received = pool.submit(Path("pipe").read_bytes)
        write_atomically("pipe", [b"weights"])
    assert received.result() == b"weights" and Path("pipe").is_fifo()


def test_the_longest_name_can_be_written():
    write_atomically(name := "n" * 255, [b"x"])
    assert contents() == {name: b"x"}


def test_files_folders_and_links_are_set_aside_under_their_names():
    for number in "12":
        Path("folder").mkdir()
        Path("folder/file").write_text(number)
        Path("kept").write_text("kept")
        Path("link").symlink_to("kept")
        moved = set_aside("folder", "link")
        assert moved == {Path(x): Path("set-aside", number, x) for x in ("folder", "link")}
    assert Path("set-aside/1/folder/file").read_text() == "1"
    assert Path("set-aside/2/link").read_text() == "kept"
