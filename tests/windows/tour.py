"""Every command and the Python API, on a tiny net, as if on Windows."""

from .pretence import pretend

pretend()

from pathlib import Path

import cv2
import numpy as np
import torch

import caffe_compat as caffe
from caffe_compat.cli import COMMANDS, main
from caffe_compat.papers.experiments import Experiment, experiments

from ..nets import SMALL_NET, conv, inputs, layer, make_database, write_solver

TOUR = """
init shipped
data digits
new photos --out project --from net.prototxt
new photos --out project --size 8
device_query
train -solver solver.prototxt -log_dir logs --keep 1
train -solver solver.prototxt --set snapshot_format=HDF5
train -solver solver.prototxt
train -solver solver.prototxt -snapshot run_iter_4.solverstate --set max_iter=6
train -solver solver.prototxt -snapshot latest --set max_iter=8 -sighup_effect stop
test -model net.prototxt -weights run_iter_4.caffemodel -iterations 1
time -model net.prototxt -iterations 1
leap-out -solver solver.prototxt -snapshot run_iter_4.solverstate --out leap --widen convolution_a=7
reproduce --list
reproduce tiny
check solver.prototxt -weights run_iter_4.caffemodel
summary net.prototxt
summary net.prototxt --csv
draw net.prototxt net.svg
draw net.prototxt net.svg --rankdir LR
plot LOG -o curves.csv
convert net.prototxt net.yaml
convert net.prototxt deploy.prototxt --deploy -weights run_iter_4.caffemodel
convert deploy.prototxt net.py -weights run_iter_4.caffemodel
convert solver.prototxt train.py
convert run_iter_4.caffemodel w.safetensors
convert w.safetensors w.pt
convert w.pt w.npz
convert w.npz w.h5
convert db.binaryproto mean.npy
convert mean.npy mean.binaryproto
classify 猫.png -model deploy.prototxt -weights w.h5 --labels labels.txt
evaluate -model net.prototxt -weights w.h5 --labels labels.txt
convert_imageset ./ list.txt images
convert_annoset ./ list.txt annotated
detect 猫.png -model ssd.prototxt -weights w.h5 --threshold 0 --out drawn
convert_imageset -backend leveldb ./ list.txt levels
compute_image_mean images mean.binaryproto
extract_features run_iter_4.caffemodel net.prototxt score features 1 lmdb
convert_mnist_data images.idx labels.idx mnist
convert_mnist_siamese_data images.idx labels.idx pairs
convert_cifar_data . . lmdb
upgrade_net_proto_text net.prototxt new.prototxt
upgrade_net_proto_binary run_iter_4.caffemodel new.caffemodel
upgrade_solver_proto_text solver.prototxt new_solver.prototxt
link checkout
python script.py
"""

make_database()
write_solver("max_iter: 4 snapshot: 2 test_iter: 4 test_interval: 2")
Path("net.prototxt").write_text(SMALL_NET.replace('"small"', '"猫: é"'), "utf-8")
Path("猫.png").write_bytes(cv2.imencode(".png", np.ones((6, 6, 3), np.uint8))[1])
for name in "猫", "é":
    Path("photos", name).mkdir(parents=True)
    Path("photos", name, "猫.png").write_bytes(Path("猫.png").read_bytes())
Path("ssd.prototxt").write_text(
    inputs(data=(1, 3, 6, 6))
    + conv("data -> a", 5, "kernel_size: 3 pad: 1 bias_term: false")
    + layer("Slice", "a -> offsets scores", "slice_param { slice_point: 4 }")
    + layer("PriorBox", "a data -> priors", "prior_box_param { min_size: 2 }")
    + layer(
        "DetectionOutput",
        "offsets scores priors -> found",
        "detection_output_param { num_classes: 1 background_label_id: 1 }",
    ),
    "utf-8",
)
Path("list.txt").write_text("猫.png 1\n", "utf-8")
Path("labels.txt").write_text("猫\né\nc\nd\n", "utf-8")
Path("script.py").write_text("import caffe\ncaffe.Net('deploy.prototxt', caffe.TEST)", "utf-8")
Path("images.idx").write_bytes(np.array([0x803, 1, 2, 2, 0], ">u4").tobytes())
Path("labels.idx").write_bytes(np.array([0x801, 1], ">u4").tobytes() + b"\7")
experiments()["tiny"] = Experiment("tiny", "", "solver.prototxt", "digits", published=50)

commands = [line.split() for line in TOUR.strip().splitlines()]
assert {words[0] for words in commands} == set(COMMANDS)
for words in commands:
    words = [str(next(Path("logs").iterdir())) if word == "LOG" else word for word in words]
    # There is no GPU, and no CIFAR.
    assert main(words) == 0 or words[0] in ("device_query", "convert_cifar_data"), words

solver = caffe.get_solver("solver.prototxt")
solver.step(2)
solver.snapshot()
solver.restore("run_iter_2.solverstate")
net = caffe.Net("deploy.prototxt", caffe.TEST, weights="w.safetensors")
net.save("w.safetensors")
net.save("run_iter_2.caffemodel")
module = caffe.to_torch("deploy.prototxt", "run_iter_2.caffemodel")
net.save("run_iter_2.caffemodel")
net.blobs["data"].data[...] = 1
(expected,) = net.forward().values()
np.testing.assert_allclose(module(torch.ones(1, 3, 6, 6)).detach(), expected, atol=1e-5)
caffe.from_torch(torch.nn.Linear(2, 3), torch.ones(1, 2)).save("a.prototxt", "a.caffemodel")
print("The tour is over.")
