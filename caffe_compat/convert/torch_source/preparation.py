"""A net's record of its preprocessing, as the `LABELS` and `prepare` of a generated file."""

from pathlib import Path

import numpy as np

from ...data.preprocessing import Preprocessing
from ...proto.binary import Shape
from .syntax import Code, call, function, literal


def preparation_parts(record: Preprocessing, size: Shape, path: Path) -> list[str]:
    """They call `read_pixels`. A mean image is saved beside the source."""
    mean, scale = record.mean_and_scale(size)
    resize = record.resize or size
    contents = Code("Path(path).read_bytes()")
    pixels = call("read_pixels", contents, record.channels, resize, record.interpolation, size)
    result = "torch.from_numpy(pixels.astype(np.float32))"
    body = [f"pixels = {pixels}", f"image = {result}"]
    if mean[0].size > 1:
        np.save(path.with_suffix(".mean.npy"), mean)
        body.append('image -= torch.from_numpy(np.load(Path(__file__).with_suffix(".mean.npy")))')
    elif mean.any():
        body.append(f"image -= {_per_channel(mean)}")
    if (scale != 1).any():
        body.append(f"image *= {_per_channel(scale)}")
    about = "An image file as a batch of one, for the net. This needs OpenCV."
    prepare = function("prepare(path: str | Path) -> Tensor", [*body, "return image[None]"], about)
    labels = "".join(f"    {literal(name)},\n" for name in record.labels)
    return [prepare, f"LABELS = [\n{labels}]"] if labels else [prepare]


def _per_channel(values: np.ndarray) -> str:
    numbers = ", ".join(map(str, values.ravel()))
    return numbers if values.size == 1 else f"torch.tensor([{numbers}]).view(-1, 1, 1)"
