"""Reading and writing .flo files: "PIEH", the width and height, and each pixel's u and v."""

import struct
from pathlib import Path

import numpy as np
from torch import Tensor

from ...data.image_list import read_listed
from ...data.pairs import Line
from ...files import Output
from ...layers.base import register_layer
from ...layers.pairs import PairSource
from ...layers.writers import Writer
from ...proto.binary import Shape, describe

_HEADER = struct.Struct("<4sii")


@register_layer("FloData")
class FloData(PairSource):
    """The flows of a list of .flo files, as they are."""

    options_name, has_judge = "image_data_param", False
    tops = (1, 1)

    @property
    def columns(self) -> list[str]:
        return ["a .flo file's path"]

    def item_shapes(self, height: int, width: int) -> list[Shape]:
        return [(2, height, width)]

    def item(self, line: Line, words: list[int]) -> list[np.ndarray]:
        content = read_listed(self.listing.root + line.words[0], self.listing.path)
        tag, width, height = _HEADER.unpack_from(content.ljust(_HEADER.size))
        if tag != b"PIEH" or not 0 < 8 * width * max(height, 0) <= len(content) - _HEADER.size:
            raise ValueError("it is not a .flo file, or is cut short")
        flow = np.frombuffer(content, "<f4", 2 * width * height, _HEADER.size)
        return [flow.reshape(height, width, 2).transpose(2, 0, 1)]


@register_layer("FLOWriter")
class FLOWriter(Writer):
    """Writes each flow to `file`, or else to a name with the number of the forward pass."""

    honours, has_judge = ("writer_param",), False

    def check_bottoms(self, *shapes: Shape) -> None:
        if len(shapes[0]) != 4 or shapes[0][1] != 2:
            raise self.error(f"a flow is N x 2 x height x width, not {describe(shapes[0])}")

    def forward(self, flows: Tensor) -> tuple[Tensor, ...]:
        options = self.param.writer_param
        for i, flow in enumerate(flows.detach().float().cpu().numpy()):
            item = f"({i:03})" * (len(flows) > 1)
            name = f"{options.prefix}{self.written:07}{item}{options.suffix}.flo"
            path = Path(options.file or Path(options.folder, name))
            path.parent.mkdir(parents=True, exist_ok=True)
            header = _HEADER.pack(b"PIEH", flow.shape[2], flow.shape[1])
            Output(path).write([header, flow.transpose(1, 2, 0).astype("<f4").tobytes()])
        self.written += 1
        return ()
