"""A layer as `net.layers` shows it."""

from typing import Any

from ..errors import printable
from ..layers.base import Layer
from ..layers.blob import BlobVec
from ..layers.python import Python, PythonLayer
from ..proto.binary import describe


class LayerView:
    """Its `type` and `blobs`. For the rest, that of a Python layer stands for the user's object."""

    def __init__(self, layer: Layer, blobs: BlobVec) -> None:
        code = layer.code if isinstance(layer, Python) else PythonLayer()
        vars(self).update(type=layer.param.type, blobs=blobs, _param=layer.param, _code=code)

    @property  # type: ignore[misc]
    def __class__(self) -> Any:
        """What `isinstance` goes by."""
        return type(self._code)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._code, name)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._code, name, value)

    def __dir__(self) -> list[str]:
        # A notebook reads each name listed, and reading `param_str_` changes how the phase prints.
        return sorted({"blobs", *dir(self._code)} - {"param_str_"})

    def __repr__(self) -> str:
        wiring = " ".join([*self._param.bottom, "->", *self._param.top])
        shapes = ", ".join(describe(blob.shape) for blob in self.blobs)
        held = f"; blobs {shapes}" if shapes else ""
        return printable(f'<{self.type} layer "{self._param.name}": {wiring}{held}>')
