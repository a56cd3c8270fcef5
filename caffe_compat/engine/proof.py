"""Fast nodes that are compared with the layers they replace before they are first used.

Some faults lie in libraries and drivers, where no test of ours can reach them. The comparison runs
on stand-ins, so it changes nothing in the net. It looks for gross faults, and allows for rounding.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from ..errors import CaffeError, summary
from ..glog import fallback_log
from ..graph.graph import Operation
from ..layers.base import Layer, as_tuple
from ..ops.tensors import row_major
from ..proto.binary import Shape
from .arena import Arena
from .engine import Engine
from .stand_ins import Draws, stand_in_bottoms, stand_in_layers

Builder = Callable[[Sequence[Layer], Engine, Arena | None], Operation]

# For values, as a share of the largest; and for gradients, as a share of their norm. The second is
# wider, since rounding can move a maximum to a neighbouring cell, and its gradient with it.
_TOLERANCES = {"fp32": (1e-3, 1e-2), "tf32": (0.02, 0.1), "fp16": (0.02, 0.1), "bf16": (0.06, 0.25)}
_ATTEMPTS = 3  # rounding can break a tie in one attempt, but a real fault shows in all
_COMPARED = 2**20  # of a larger tensor, about this many values are compared


def run_plain(layers: Sequence[Layer], *bottoms: Tensor) -> tuple[Tensor, ...]:
    """Layers in turn, as `--plain` runs them. Each takes the last one's top, then more bottoms."""
    waiting = tuple(map(row_major, bottoms))
    for layer in layers:
        count = len(layer.param.bottom)
        with layer.using(row_major):
            waiting = as_tuple(layer(*waiting[:count])) + waiting[count:]
    return waiting


class Proven:
    """A run of layers, done by the operation that `build` makes of them unless that is wrong.

    `share` is the part of the time for a net's comparisons that this one may take. `before_check`
    is called before each of its comparisons. `by_size` picks a builder in place of `build` for each
    shape of the first bottom. The operation cannot pick, since a comparison may cut shapes down.
    """

    def __init__(
        self,
        layers: Sequence[Layer],
        build: Builder,
        engine: Engine,
        arena: Arena | None,
        bottom: Shape,
        share: float,
        before_check: Callable[[], None] = lambda: None,
        by_size: Callable[[Shape], Builder] | None = None,
    ) -> None:
        self.layers, self._build, self._engine, self._share = layers, build, engine, share
        self.fault: str | None = None
        self._arena, self._before_check, self._by_size = arena, before_check, by_size
        self.fast, self._plain = build(layers, engine, arena), partial(run_plain, layers)
        self._bottom = bottom  # the shape of the first, as it was set up
        self._tried: set[object] = set()
        self._latest: object = None
        self._operation: Operation = self._plain

    def __call__(self, *bottoms: Tensor) -> Tensor | Sequence[Tensor]:
        case = torch.is_grad_enabled(), bottoms and bottoms[0].shape
        if case != self._latest:
            self._operation, self._latest = self._choose(bottoms), case
        return self._operation(*bottoms)

    def _choose(self, bottoms: Sequence[Tensor]) -> Operation:
        shape = bottoms[0].shape if bottoms else ()
        fits = len(shape) == len(self._bottom) and shape[1:2] == self._bottom[1:2] and all(shape)
        if self.fault or not fits:  # the plain layers take any shape, or refuse it clearly
            return self._plain
        if self._by_size and (build := self._by_size(shape)) is not self._build:
            self._build, self.fast = build, build(self.layers, self._engine, self._arena)
        # Kernels tend to go wrong at small sizes, so those are compared anew. All sizes from 8 up
        # count as one, so that inputs of varying sizes are not compared again and again.
        kind = self._build, torch.is_grad_enabled(), *(min(size, 8).bit_length() for size in shape)
        if kind not in self._tried:
            try:
                self.fault = self._verdict(bottoms)
            except CaffeError:  # it would cite the random shapes; let the plain layers raise
                return self._plain
            self._tried.add(kind)
        if self.fault:
            names = ", ".join(f'"{layer.name}"' for layer in self.layers)
            cause = f"the fast form of {names} {self.fault}, so the plain one is used"
            fallback_log.warning(self.layers[0].definition.describe(cause))
            return self._plain
        return self.fast

    def _verdict(self, bottoms: Sequence[Tensor]) -> str | None:
        """What a comparison finds wrong. Runs alike in all but names share a verdict."""
        given = tuple((x.shape, x.dtype, x.stride(), x.requires_grad) for x in bottoms)
        key = self._build, torch.is_grad_enabled(), given, *map(_likeness, self.layers)
        if key not in (verdicts := self._engine.verdicts):
            self._before_check()
            verdicts[key] = persisting(partial(self._compare, bottoms))
        return verdicts[key]

    def _compare(self, real: Sequence[Tensor], seed: int) -> str | None:
        engine, draws = self._engine, Draws(seed, self._engine.device)
        bottoms = stand_in_bottoms(self.layers, real, draws, self._share)
        ours, theirs = stand_in_layers(self.layers, draws, bottoms[0].shape if bottoms else ())
        our_bottoms = [x.detach().clone().requires_grad_(x.requires_grad) for x in bottoms]
        with engine.untimed():
            expected = run_plain(theirs, *bottoms)
        tops = as_tuple(self._build(ours, engine, None)(*our_bottoms))
        for_values, for_gradients = _TOLERANCES[engine.precision]
        pairs = zip([*tops, *_buffers(ours)], [*expected, *_buffers(theirs)], strict=True)
        if not all(values_agree(a, b, for_values) for a, b in pairs):
            return f"gives wrong values on {engine.device_name}"
        if not expected[0].requires_grad:
            return None
        # No gradient is sent where rounding has put the two on different sides of a ReLU's corner.
        diff = draws.like(expected[0]) * (tops[0].sign() == expected[0].sign()).detach()
        diff = diff if diff.ndim else diff.sign()  # a loss gets ±1, since near 0 would hide faults
        with torch.autocast(engine.device.type, enabled=False):
            with engine.untimed():
                expected[0].backward(diff)
            tops[0].backward(diff.to(tops[0].dtype))
        engine.side.join()
        size, channels = diff.float().norm().item(), diff.shape[1] if diff.ndim > 1 else 1
        leaves = zip([*our_bottoms, *_blobs(ours)], [*bottoms, *_blobs(theirs)], strict=True)
        for i, (mine, other) in enumerate(leaves):
            # A gradient may be all rounding, as is that of a bias before BatchNorm.
            usual = size / math.sqrt(other.numel() if i < len(bottoms) else channels)
            if not _gradients_agree(mine.grad, other.grad, usual / 10, for_gradients):
                return f"gives wrong gradients on {engine.device_name}"
        return None


def persisting(compare: Callable[[int], str | None]) -> str | None:
    """The fault that a comparison finds with each of a few seeds, or why it could not be made."""
    fault = None
    for seed in range(_ATTEMPTS):
        try:
            if not (fault := compare(seed)):
                break
        except (CaffeError, MemoryError, torch.OutOfMemoryError):
            raise
        except Exception as error:  # compilers and drivers raise all kinds
            return f"cannot run ({summary(error)})"
    return fault


def values_agree(ours: Tensor, theirs: Tensor, tolerance: float) -> bool:
    if ours.shape != theirs.shape:
        return False
    ours, theirs = _sample(ours), _sample(theirs)
    # Max pooling gives the lowest float for a window that holds no cell.
    usual = theirs.abs() < torch.finfo(torch.float16).max
    scale = torch.where(usual, theirs.abs(), 0).max().clamp(min=1)
    return bool(((ours - theirs).abs() <= tolerance * scale.where(usual, theirs.abs())).all())


def _gradients_agree(
    ours: Tensor | None, theirs: Tensor | None, least: float, tolerance: float
) -> bool:
    """`least` is the root mean square below which a gradient counts as rounding."""
    if ours is None or theirs is None:
        return theirs is None
    ours, theirs = _sample(ours), _sample(theirs)
    scale = theirs.norm().clamp(min=least * math.sqrt(theirs.numel()))
    return bool(torch.dist(ours, theirs) <= tolerance * scale)


def _sample(x: Tensor) -> Tensor:
    """Rows evenly spread, and the last, where a kernel's remainder falls."""
    x = x.detach()
    if (step := x.numel() // _COMPARED) > 1 and len(x) > step:
        x = x[(len(x) - 1) % (step | 1) :: step | 1]
    return x.float()


def _blobs(layers: Sequence[Layer]) -> Iterator[Tensor]:
    return (blob for layer in layers for blob in layer.parameters())


def _buffers(layers: Sequence[Layer]) -> Iterator[Tensor]:
    return (b for layer in layers for b in layer.storage if not isinstance(b, torch.nn.Parameter))


def _likeness(layer: Layer) -> object:
    fields = layer.param.ListFields()
    options = (value.SerializeToString() for field, value in fields if "_param" in field.name)
    blobs = ((blob.shape, blob.requires_grad) for blob in layer.storage)
    return type(layer), layer.training, len(layer.param.top), *options, *blobs
