"""The size options that several layers share: kernel, stride, pad and num_output."""

from ..proto.binary import Shape
from ..proto.schema import is_repeated
from .base import MAX_BLOB_SIZE, Layer

SHRUNK = "; use a smaller kernel, more pad, or less stride before it"


def per_axis(layer: Layer, options: str, field: str, axes: int, default: int | None) -> Shape:
    """A size for each spatial axis, given once, once per axis, or as a pair like pad_h, pad_w."""
    param = getattr(layer.param, options)
    if is_repeated(param, field):
        sizes = list(getattr(param, field))
    else:
        sizes = [getattr(param, field)] if param.HasField(field) else []
    stem = field.removesuffix("_size")
    pair = [name for name in (f"{stem}_h", f"{stem}_w") if name in param.DESCRIPTOR.fields_by_name]
    if any(map(param.HasField, pair)):
        if sizes or axes != 2:
            cause = f"{' and '.join(pair)} need two spatial axes, and exclude {field}"
            raise layer.error(cause, options, field)
        sizes = [getattr(param, name) for name in pair]
    elif not sizes:
        if default is None:
            other = ", or set global_pooling: true" if options == "pooling_param" else ""
            raise layer.error(f"{field} is missing; add it to {options}{other}", options)
        sizes = [default]
    if len(sizes) not in (1, axes):
        raise layer.error(f"give {field} once, or once for each of {axes} axes", options, field)
    if default != 0 and 0 in sizes:
        raise layer.error(f"{stem} must be positive on every axis", options, field)
    if max(sizes) > MAX_BLOB_SIZE:
        raise layer.error(f"{stem} {max(sizes)} is too large", options, field)
    return tuple(sizes * axes)[:axes]


def positive(layer: Layer, options: str, field: str = "num_output") -> int:
    """A count that has no useful default."""
    param = getattr(layer.param, options)
    if not param.HasField(field):
        raise layer.error(f"{field} is missing; add {options} {{ {field}: ... }}", options)
    if (count := int(getattr(param, field))) < 1:
        raise layer.error(f"{field} must be positive", options, field)
    return count
