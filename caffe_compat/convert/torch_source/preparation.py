"""A net's record of its preprocessing, as the `prepare` and `LABELS` of a generated file."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from ...data.preprocessing import Preprocessing
from ...proto.binary import Shape
from .syntax import function, literal


def preparation_parts(record: Preprocessing, size: Shape, path: Path) -> list[str]:
    """A mean image is saved beside the source."""
    mean, scale = record.mean_and_scale(size)
    body = list(_reading(record, size))
    if mean[0].size > 1:
        torch.save(torch.tensor(mean), path.with_suffix(".mean.pt"))
        body.append(
            'image -= torch.load(Path(__file__).with_suffix(".mean.pt"), weights_only=True)'
        )
    elif mean.any():
        body.append(f"image -= {_per_channel(mean)}")
    if (scale != 1).any():
        body.append(f"image *= {_per_channel(scale)}")
    about = "An image file as the net takes it, in a batch of one."
    prepare = function("prepare(path: str | Path) -> Tensor", [*body, "return image[None]"], about)
    labels = "".join(f"    {literal(name)},\n" for name in record.labels)
    return [prepare, f"LABELS = [\n{labels}]"] if labels else [prepare]


def _reading(record: Preprocessing, size: Shape) -> Iterator[str]:
    """What `Preprocessing.pixels` does. Imports are local, so that the rest needs only torch."""
    resize, is_grey = record.resize or size, record.channels == "grey"
    yield from ("import cv2", "import numpy as np", "")
    yield "encoded = np.fromfile(path, np.uint8)"
    yield f"mode = cv2.IMREAD_{'GRAYSCALE' if is_grey else 'COLOR'}"
    yield "if list(encoded[:2]) != [0xFF, 0xD8]:  # Caffe turns only a JPEG upright"
    yield "    mode |= cv2.IMREAD_IGNORE_ORIENTATION"
    yield "pixels = cv2.imdecode(encoded, mode)"
    if len(resize) == 1:
        yield "sides = pixels.shape[:2]"
        yield f"height, width = ({resize[0]} * side // min(sides) for side in sides)"
    else:
        yield f"height, width = {resize[0]}, {resize[1]}"
    method = f"cv2.INTER_{record.interpolation.upper()}"
    yield f"pixels = cv2.resize(pixels, (width, height), interpolation={method})"
    if resize != size:
        yield f"top, left = (height - {size[0]}) // 2, (width - {size[1]}) // 2"
        yield f"pixels = pixels[top : top + {size[0]}, left : left + {size[1]}]"
    order = {"grey": "[None]", "BGR": ".permute(2, 0, 1)", "RGB": ".permute(2, 0, 1).flip(0)"}
    yield f"image = torch.from_numpy(pixels){order[record.channels]}.float()"


def _per_channel(values: np.ndarray) -> str:
    numbers = ", ".join(map(str, values.ravel()))
    return numbers if values.size == 1 else f"torch.tensor([{numbers}]).view(-1, 1, 1)"
