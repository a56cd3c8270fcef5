"""How the files here were made: run in an empty folder, with that release on the path.

python make.py RELEASE
"""

import shutil
import sys
from pathlib import Path

import numpy as np
import torch

import caffe_compat as caffe
from caffe_compat.data.database import write_database
from caffe_compat.data.datum import encode_datum

HERE = Path(__file__).parent
images = np.random.RandomState(0).randint(256, size=(8, 2, 5, 5)).astype(np.uint8)
write_database(Path("db"), [(b"%d" % i, encode_datum(x, i % 3)) for i, x in enumerate(images)], "LMDB")  # fmt: skip
shutil.copy(HERE / "net.prototxt", ".")
net = caffe.to_torch("net.prototxt", phase=caffe.TRAIN, seed=1)
optimizer = torch.optim.SGD(net.parameters(), 0.1)
for _ in range(3):
    optimizer.zero_grad()
    net()["loss"].backward()
    optimizer.step()
torch.save(net, HERE / f"{sys.argv[1]}.pt")

given = {"data": torch.randn(4, 2, 4, 4), "label": torch.tensor([0.0, 1, 2, 0])}
blobs = {f"{x.name} {i}": blob for x in net.sequence for i, blob in enumerate(x.blobs)}
arrays = given | blobs | net.eval()(**given)
np.savez(HERE / f"{sys.argv[1]}.npz", **{k: x.detach().numpy() for k, x in arrays.items()})
