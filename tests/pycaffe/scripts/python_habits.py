"""Python layers that lean on their blobs being Caffe's own memory, stepped and run by hand."""

import caffe
import numpy as np


class Loss(caffe.Layer):
    def setup(self, bottom, top):
        self.passes = self.reshapes = 0

    def reshape(self, bottom, top):
        self.reshapes += 1
        top[0].reshape(1)

    def forward(self, bottom, top):
        self.passes += 1
        top[0].data[0] = (bottom[0].data ** 2).sum()

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = bottom[0].data


class GradientInForward(Loss):
    def forward(self, bottom, top):
        bottom[0].diff[...] = bottom[0].data * top[0].diff[0]

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] /= 4


class SkipsBatches(Loss):
    def backward(self, top, propagate_down, bottom):
        if self.passes % 2:
            bottom[0].diff[...] = bottom[0].data


class NeverClears(Loss):
    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] += bottom[0].data


class WorksInItsBottom(Loss):
    def forward(self, bottom, top):
        bottom[0].data[...] -= 1


class MovesItsBlob(Loss):
    def setup(self, bottom, top):
        Loss.setup(self, bottom, top)
        self.blobs.add_blob(2)
        self.blobs[0].data[...] = 0

    def forward(self, bottom, top):
        self.blobs[0].diff[...] += bottom[0].data[0]

    def backward(self, top, propagate_down, bottom):
        bottom[0].diff[...] = bottom[0].data - self.blobs[0].data
        self.blobs[0].data[...] += bottom[0].data.mean(0)


NET = """
layer { name: "x" type: "DummyData" top: "x" dummy_data_param { shape { dim: [3, 4] } data_filler { type: "gaussian" } } }
layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc" inner_product_param { num_output: 2 weight_filler { type: "xavier" } } }
layer { name: "loss" type: "Python" bottom: "fc" top: "loss" python_param { module: "__main__" layer: "%s" } %s
"""


def show(net, part):
    print([getattr(blob, part).ravel().tolist() for each in net.params.values() for blob in each])


cases = [(kind.__name__, "loss_weight: 2 }") for kind in Loss.__subclasses__()]
for case in [*cases, ("Loss", "} force_backward: true")]:
    with open("net.prototxt", "w") as file:
        file.write(NET % case)
    with open("solver.prototxt", "w") as file:
        file.write('net: "net.prototxt" base_lr: 0.05 lr_policy: "fixed" random_seed: 1')
    solver = caffe.get_solver(b"solver.prototxt")
    solver.step(3)
    solver.step(1)
    solver.net.blobs["fc"].diff[...] = 0
    solver.step(1)
    show(solver.net, "data")

    solver.net.save(b"weights.caffemodel")
    net = caffe.Net(b"net.prototxt", b"weights.caffemodel", caffe.TRAIN)
    for _ in range(2):
        net.forward()
        net.backward()
    net.reshape()
    show(net, "data")
    show(net, "diff")
    print(case[0], net.layers[-1].reshapes, isinstance(solver, caffe.SGDSolver))

spec = caffe.NetSpec()
spec.update = caffe.layers.Pooling(pad=True, global_pooling=True)
print(spec.update.to_proto(), caffe.io.array_to_datum(np.ones((1, 1, 1)), np.array([3])).label)
