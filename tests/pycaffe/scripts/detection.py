"""Detector, coord_map and load_image."""

import random

import caffe
import numpy as np
from caffe import coord_map
from caffe import layers as L


class Lenient(np.ndarray):
    """Caffe's Detector slices by floats, which NumPy once allowed."""

    def __getitem__(self, index):
        if isinstance(index, tuple) and all(isinstance(x, slice) and x.stop for x in index):
            index = tuple(slice(int(x.start), int(x.stop)) for x in index)
        return np.asarray(self)[index]


def show(name, array):
    weights = np.cos(np.arange(array.size))
    print(name, array.shape, f"{array.mean():.5f} {(array.ravel() * weights).mean() + 1:.5f}")


caffe.set_random_seed(1)
caffe.Net("deploy.prototxt", caffe.TEST).save("net.caffemodel")
settings = {"mean": np.array([1.0, 2.0, 0.5]), "raw_scale": 3, "channel_swap": [2, 0, 1]}
detector = caffe.Detector("deploy.prototxt", "net.caffemodel", **settings)
windows = np.array([[0, 0, 8, 8], [3, 9, 11, 17], [8, 16, 16, 24]])
for found in detector.detect_windows([("plain.png", windows), ("still.gif", windows[:1])]):
    print(found["filename"], found["window"].tolist(), found["prediction"].tolist())

# The image is flat, since scikit-image's releases resize differently. Its place is what counts.
detector.configure_crop(2)
for window in [0, 0, 8, 8], [3, 9, 12, 13], [9, 14, 15, 23], [0, 0, 15, 23]:
    show("crop", detector.crop(np.full((16, 24, 3), 0.9).view(Lenient), np.array(window)))

pngs = [f"{name}.png" for name in ("plain", "alpha", "grey-alpha", "deep", "exif")]
for name in [*pngs, "still.gif", "cmyk.jpg", "exif.jpg"]:
    for color in True, False:
        image = caffe.io.load_image(name, color)
        show(name, image.round() if name.endswith("jpg") else image)

draw = random.Random(0)


def pick(*choices):
    return choices[int(draw.random() * len(choices))]


for _ in range(40):
    data = L.Input()
    top = L.Convolution(data, kernel_size=1)
    for _ in range(4):
        kind = pick("Convolution", "Deconvolution", "Pooling", "ReLU", "Crop")
        window = {"kernel_size": pick(1, 2, [3, 4]), "stride": pick(1, 1, 2), "pad": pick(0, 1, 9)}
        if kind == "Crop":
            top = L.Crop(top, data, offset=pick(0, 2))
        else:
            top = getattr(L, kind)(top, dilation=pick(1, 2), **window)
    axis, scale, shift = coord_map.coord_map_from_to(top, data)
    print(axis, np.ravel(scale + 0.0).tolist(), np.ravel(shift + 0.0).tolist())
    try:
        options = coord_map.crop(top, data).fn.params["crop_param"]
        print("crop", options["axis"], list(map(int, options["offset"])))
    except AssertionError:
        print("refused")
