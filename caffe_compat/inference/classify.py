"""Image files through a deploy net."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch

from ..data.datum import decode_image, resize_image
from ..engine.engine import Engine
from ..engine.runner import Runner, place
from ..errors import CaffeError
from ..files import read_bytes
from ..graph.net import Net
from ..layers.sources import Input
from ..proto.binary import Shape, describe, read_mean


def parse_mean(text: str) -> np.ndarray:
    """Channels x height x width, from a file's name or from values separated by commas."""
    try:
        if not text.endswith(".npy"):
            return (
                read_mean(text)
                if Path(text).is_file()
                else np.array(text.split(","), np.float32)[:, None, None]
            )
        mean = np.load(text).astype(np.float32)
        return mean[:, None, None] if mean.ndim == 1 else mean.reshape(-1, *mean.shape[-2:])
    except (ValueError, EOFError):
        raise CaffeError(
            f"--mean {text}: expected a mean file, or numbers with commas between"
        ) from None


@dataclass(frozen=True)
class Preparation:
    mean: np.ndarray
    scale: float
    resize: int | None
    rgb: bool

    def prepare(self, path: Path, shape: Shape) -> np.ndarray:
        channels, height, width = shape
        size = (self.resize, self.resize) if self.resize else (height, width)
        if (
            channels not in (1, 3)
            or len(self.mean) not in (1, channels)
            or size[0] < height
            or size[1] < width
        ):
            given = f"images of {describe(size)} and a mean of {len(self.mean)} channel(s)"
            raise CaffeError(f"the net takes {describe(shape)}, which {given} cannot give")
        try:
            image = decode_image(read_bytes(path), "colour" if channels == 3 else "grey")
        except ValueError as cause:
            raise CaffeError(f"{path}: {cause}") from None
        # A mean image of another size counts by its channels' means, as in Caffe's example.
        mean = self.mean if self.mean.shape[1:] == size else self.mean.mean((1, 2), keepdims=True)
        whole = (resize_image(image, *size)[:: -1 if self.rgb else 1] - mean) * np.float32(
            self.scale
        )
        top, left = (size[0] - height) // 2, (size[1] - width) // 2
        return whole[:, top : top + height, left : left + width]


def scored_batches(
    net: Net, engine: Engine, paths: Sequence[Path], preparation: Preparation
) -> Iterator[tuple[Sequence[Path], dict[str, torch.Tensor]]]:
    """Each batch's paths, and the net's outputs. The last batch may not fill the net's Input."""
    source = next((layer for layer in net.sequence if isinstance(layer, Input)), None)
    if not source or len(net.inputs) != 1 or len(source.shapes[0]) != 4 or not net.outputs:
        raise net.origin.error("this command needs a deploy net, with one Input of four axes")
    place(net, engine)
    runner, (size, *shape) = Runner(net, engine), source.shapes[0]
    for start in range(0, len(paths), size):
        batch = paths[start : start + size]
        images = [preparation.prepare(path, tuple(shape)) for path in batch]
        source.top(0)[: len(batch)] = torch.from_numpy(np.stack(images))
        yield batch, runner.score().outputs


def classify(
    net: Net, engine: Engine, paths: Sequence[Path], preparation: Preparation
) -> Iterator[np.ndarray]:
    """Each image's scores, from the net's last output."""
    for batch, outputs in scored_batches(net, engine, paths, preparation):
        scores = outputs[max(net.outputs, key=net.outputs.__getitem__)]
        size = net.shapes[next(iter(net.inputs.values()))][0]
        yield from scores.reshape(size, -1)[: len(batch)].float().cpu().numpy()
