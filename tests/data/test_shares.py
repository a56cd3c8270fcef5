"""Each rank's share of the records."""

import copy
from pathlib import Path

import pytest
import torch

from caffe_compat import TRAIN

from .. import judge
from ..nets import AUGMENTED, data, loaded, make_database
from .test_sources import images, rows, windows, write_hdf5_files, write_images, write_windows

IN_CAFFE = """
import caffe
caffe.set_random_seed(8)
caffe.set_solver_count(3)
caffe.set_solver_rank(2)
net = caffe.Net("net.prototxt", caffe.TRAIN)
for _ in range(6):
    print(net.forward()["data"].reshape(3, -1)[:, 0].tolist())
"""

SOURCES = {
    "database": (make_database, data(AUGMENTED, batch=3)),
    "HDF5": (lambda: write_hdf5_files([5, 2, 6]), rows("shuffle: true")),
    "shuffled images": (write_images, images("shuffle: true")),
    "skipped images": (write_images, images("rand_skip: 6")),
    "windows": (write_windows, windows("", "")),
}


def rank_of(text, rank, count, seed=8):
    Path("net.prototxt").write_text(text)
    net = loaded("net.prototxt", phase=TRAIN, seed=seed)
    net.sequence[0].shard(rank, count)
    return net


@pytest.mark.parametrize("name", SOURCES)
def test_a_rank_reads_what_caffes_does(name):
    write, text = SOURCES[name]
    write()
    net = rank_of(text, 2, 3)
    Path("script.py").write_text(f"# {name}{IN_CAFFE}")
    for line in judge.printed("script.py").splitlines():
        theirs = [float(word) for word in line.strip("[]").split(",")]
        assert net()["data"].reshape(3, -1)[:, 0].tolist() == pytest.approx(theirs, abs=1e-6)


@pytest.mark.parametrize("resident", [False, True])
@pytest.mark.parametrize("text", [data(batch=3), images("new_height: 4 new_width: 4", "")])
def test_ranks_take_turns_and_resume(text, resident):
    make_database()
    write_images()
    whole = rank_of(text.replace("batch_size: 3", "batch_size: 6"), 0, 1)
    ranks = [rank_of(text, rank, 2) for rank in range(2)]
    for net in ranks:
        net.data_layers[0].resident = resident
    for step in range(9):
        if step == 5:
            ranks[1].data_layers[0].seek(copy.copy(ranks[0].data_layers[0].position))
        interleaved = torch.stack([net()["data"] for net in ranks], 1).flatten(0, 1)
        assert torch.equal(interleaved, whole()["data"])
