"""pycaffe's `io`: arrays to and from messages, and preparing images."""

import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

from ..files import StrPath
from ..proto import caffe_pb2  # noqa: F401  (scripts reach it as caffe.io.caffe_pb2)
from ..proto.binary import array_to_blob, blob_shape
from ..proto.schema import BlobProto, Datum, message_class


def blobproto_to_array(blob: BlobProto, return_diff: bool = False) -> np.ndarray:
    values = blob.diff if return_diff else blob.double_data or blob.data
    return np.array(values, float).reshape(blob_shape(blob))


def array_to_blobproto(arr: np.ndarray, diff: np.ndarray | None = None) -> BlobProto:
    return array_to_blob(arr, diff)


def arraylist_to_blobprotovector_str(arraylist: Sequence[np.ndarray]) -> bytes:
    vector = message_class("BlobProtoVector")(blobs=map(array_to_blobproto, arraylist))
    return bytes(vector.SerializeToString())


def blobprotovector_str_to_arraylist(serialised: bytes) -> list[np.ndarray]:
    vector = message_class("BlobProtoVector").FromString(serialised)
    return list(map(blobproto_to_array, vector.blobs))


def array_to_datum(arr: np.ndarray, label: int | None = None) -> Datum:
    if arr.ndim != 3:
        raise ValueError(f"a Datum is channels x height x width, not {arr.shape}")
    label = None if label is None else operator.index(np.asarray(label).item())
    datum = Datum(channels=arr.shape[0], height=arr.shape[1], width=arr.shape[2], label=label)
    if arr.dtype == np.uint8:
        datum.data = arr.tobytes()
    else:
        datum.float_data.extend(arr.ravel().tolist())
    return datum


def datum_to_array(datum: Datum) -> np.ndarray:
    shape = datum.channels, datum.height, datum.width
    if datum.data:
        return np.frombuffer(datum.data, np.uint8).reshape(shape).copy()
    return np.array(datum.float_data, float).reshape(shape)


def load_image(filename: StrPath, color: bool = True) -> np.ndarray:
    """Height x width x channels, RGB, from 0 to 1. As in Caffe, alpha and EXIF are ignored."""
    from skimage.color import rgb2gray  # slow to import
    from skimage.util import img_as_float

    image = np.atleast_3d(img_as_float(_first_frame(filename)))
    if image.shape[2] < 3:
        image = image[..., :1].repeat(3 if color else 1, 2)
    else:
        image = image[..., :3] if color else rgb2gray(image[..., :3])[..., None]
    return image.astype(np.float32)


def _first_frame(filename: Any) -> np.ndarray:
    from imageio.v3 import imopen
    from skimage.io import imread

    if str(filename).lower().endswith((".tif", ".tiff")):  # Pillow lacks their deeper kinds
        return imread(filename)
    with imopen(filename, "r", plugin="pillow") as file:
        return file.read(index=0, mode="RGB" if file.metadata()["mode"] == "CMYK" else None)


def resize_image(im: np.ndarray, new_dims: Iterable[int], interp_order: int = 1) -> np.ndarray:
    """Height x width x channels, resized by scikit-image or, unless grey or colour, by SciPy."""
    from scipy.ndimage import zoom
    from skimage.transform import resize

    size = tuple(map(int, new_dims))
    if im.shape[-1] in (1, 3):
        resized = resize(im.astype(float), size, order=interp_order, preserve_range=True)
    else:
        resized = zoom(im, (size[0] / im.shape[0], size[1] / im.shape[1], 1), order=interp_order)
    return np.asarray(resized, np.float32)


def oversample(images: Sequence[np.ndarray] | np.ndarray, crop_dims: Sequence[int]) -> np.ndarray:
    """Ten crops of each image: the corners and the centre, and then those mirrored."""
    height, width = crop_dims
    down, across = images[0].shape[0] - height, images[0].shape[1] - width
    corners = [(0, 0), (0, across), (down, 0), (down, across), (down // 2, across // 2)]
    crops = [
        image[y : y + height, x : x + width][:, ::direction]
        for image in images
        for direction in (1, -1)
        for y, x in corners
    ]
    return np.array(crops, np.float32)


class Transformer:
    """Resizes, transposes, swaps channels, scales, subtracts the mean and scales again."""

    def __init__(self, inputs: dict[str, Sequence[int]]) -> None:
        self.inputs = inputs
        self.transpose: dict[str, Sequence[int]] = {}
        self.channel_swap: dict[str, Sequence[int]] = {}
        self.raw_scale: dict[str, float] = {}
        self.mean: dict[str, np.ndarray] = {}
        self.input_scale: dict[str, float] = {}

    def _shape(self, name: str) -> tuple[int, ...]:
        if name not in self.inputs:
            raise ValueError(f'"{name}" is not among the inputs, {", ".join(self.inputs)}')
        return tuple(self.inputs[name])

    def preprocess(self, in_: str, data: np.ndarray) -> np.ndarray:
        image, size = data.astype(np.float32), self._shape(in_)[2:]
        if image.shape[:2] != size:
            image = resize_image(image, size)
        if in_ in self.transpose:
            image = image.transpose(self.transpose[in_])
        if in_ in self.channel_swap:
            image = image[list(self.channel_swap[in_])]
        image *= self.raw_scale.get(in_, 1)
        image -= self.mean.get(in_, 0)
        image *= self.input_scale.get(in_, 1)
        return image

    def deprocess(self, in_: str, data: np.ndarray) -> np.ndarray:
        image: Any = data.reshape(-1, *data.shape[-2:]) if len(self._shape(in_)) == 4 else data
        image = image / self.input_scale.get(in_, 1) + self.mean.get(in_, 0)
        image = image / self.raw_scale.get(in_, 1)
        if in_ in self.channel_swap:
            image = image[np.argsort(self.channel_swap[in_])]
        if in_ in self.transpose:
            image = image.transpose(np.argsort(self.transpose[in_]))
        return np.asarray(image, data.dtype).squeeze()

    def set_transpose(self, in_: str, order: Sequence[int]) -> None:
        if len(order) != len(shape := self._shape(in_)) - 1:
            raise ValueError(f"{order} is not an order of the axes of one item of {shape}")
        self.transpose[in_] = order

    def set_channel_swap(self, in_: str, order: Sequence[int]) -> None:
        if len(order) != self._shape(in_)[1]:
            raise ValueError(f"{order} is not an order of the channels of {self._shape(in_)}")
        self.channel_swap[in_] = order

    def set_raw_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.raw_scale[in_] = scale

    def set_input_scale(self, in_: str, scale: float) -> None:
        self._shape(in_)
        self.input_scale[in_] = scale

    def set_mean(self, in_: str, mean: np.ndarray) -> None:
        """One value for each channel, or an image, which is resized to fit as in Caffe's master."""
        channels, *size = self._shape(in_)[1:]
        image = mean[:, None, None] if mean.ndim == 1 else mean[None] if mean.ndim == 2 else mean
        if image.ndim != 3 or len(image) != channels:
            raise ValueError(f"a mean of {mean.shape} does not fit an input of {self._shape(in_)}")
        if mean.ndim > 1 and list(image.shape[1:]) != size:
            image = resize_image(image.transpose(1, 2, 0), size).transpose(2, 0, 1)
        self.mean[in_] = image
