"""What a user states in place of parts of a net's record of its preprocessing."""

from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from ..errors import CaffeError
from ..files import StrPath, read_lines
from ..proto.binary import describe, read_mean
from ..proto.origin import Origin
from .folders import class_name
from .preprocessing import Preprocessing


@dataclass(frozen=True)
class Overrides:
    """As the flags of these names give them."""

    labels: StrPath | None = None
    resize: int | None = None
    mean: str | None = None
    scale: str | None = None
    channels: str | None = None

    def applied(self, record: Preprocessing | None, channels: int) -> Preprocessing:
        """For a net of so many channels. Without a record, it takes pixels as they are."""
        record = record or Preprocessing("grey" if channels == 1 else "BGR")
        if self.labels:
            names = (class_name(line) for _, line in read_lines(self.labels))
            record = replace(record, labels=tuple(names))
        if self.resize:
            record = replace(record, resize=(self.resize, self.resize))
        if self.mean is not None:
            mean = _checked(f"--mean {self.mean}", _parse_mean(self.mean), channels)
            values, image = ((0,), mean) if mean[0].size > 1 else (mean.ravel().tolist(), None)
            record = replace(record, mean=tuple(values), mean_file="", mean_image=image)
        if self.scale is not None:
            scale = _checked(f"--scale {self.scale}", _parse_scale(self.scale), channels)
            record = replace(record, scale=tuple(scale.tolist()))
        if self.channels and channels != 1:
            record = replace(record, channels=self.channels)
        return record

    def check_labels(self, record: Preprocessing, count: int, net: Origin) -> None:
        """Against the net's number of scores. A lone score is that of the second of two classes."""
        if len(record.labels) not in (0, count, max(count, 2)):
            cause = f"it has {len(record.labels)} names, for {count} classes"
            if self.labels:
                raise CaffeError(f"{self.labels}: {cause}")
            raise net.error(f"{cause}; correct the labels of its preprocessing, or give --labels")


def _checked(flag: str, values: np.ndarray, channels: int) -> np.ndarray:
    if len(values) not in (1, channels):
        raise CaffeError(f"{flag}: it is {describe(values.shape)}, for {channels} channel(s)")
    if not values.size or not np.isfinite(values).all():
        raise CaffeError(f"{flag}: expected finite numbers")
    return values


def _parse_mean(text: str) -> np.ndarray:
    """Channels x height x width, from a file's name or from values separated by commas."""
    try:
        if text.endswith(".npy"):
            mean = np.load(text).astype(np.float32)
            return mean[:, None, None] if mean.ndim == 1 else mean.reshape(-1, *mean.shape[-2:])
        if Path(text).is_file():
            return read_mean(text)
        return np.array((text or "0").split(","), np.float32)[:, None, None]
    except (ValueError, EOFError):
        cause = "expected a mean file, or numbers with commas between"
        raise CaffeError(f"--mean {text}: {cause}") from None


def _parse_scale(text: str) -> np.ndarray:
    try:
        return np.array(text.split(","), np.float32)
    except ValueError:
        raise CaffeError(f"--scale {text}: expected a number, or one for each channel") from None
