"""The update of an arena's rows as one kernel, around whichever rule the solver uses."""

from collections.abc import Sequence

import torch
import triton
import triton.language as tl
from torch import Tensor

from ...graph.parameters import Learnable
from ..arena import BLOCK, Arena
from ..update import Update
from .portable import device_function


@triton.jit(do_not_specialize_on_alignment=["ROWS"])
def update_rows(
    ROWS, W, G, H, V, SHADOW, MULTIPLIERS, RATE, FACTOR, FINITE, FRESH, fresh_count,
    weight_decay, constants, RULE: tl.constexpr, SLOTS: tl.constexpr, REGULARIZED: tl.constexpr,
    L1: tl.constexpr, KEEP_STEPS: tl.constexpr, BLOCK: tl.constexpr,
):  # fmt: skip
    """The gradients come from FRESH if that is given; otherwise from G, which is cleared."""
    row = tl.load(ROWS + tl.program_id(0))
    i = row * BLOCK + tl.arange(0, BLOCK)
    if FRESH is None:
        g = tl.load(G + i)
    else:
        j = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
        g = tl.load(FRESH + j, j < fresh_count, 0.0).to(tl.float32)
    w, h = tl.load(W + i), tl.load(H + i)
    v = tl.load(V + i) if SLOTS == 2 else h
    if FACTOR is not None:
        g *= tl.load(FACTOR)
    rate = tl.load(MULTIPLIERS + 2 * row) * tl.load(RATE)
    decay = tl.load(MULTIPLIERS + 2 * row + 1) * weight_decay
    if REGULARIZED:
        g += decay * (tl.where(w > 0, 1.0, 0.0) - tl.where(w < 0, 1.0, 0.0) if L1 else w)
    step, new_h, new_v = RULE(w, g, h, v, rate, decay, constants)
    if FINITE is not None:
        finite = tl.load(FINITE)
        step = tl.where(finite, step, 0.0)
        new_h, new_v = tl.where(finite, new_h, h), tl.where(finite, new_v, v)
    tl.store(W + i, w - step)
    tl.store(H + i, new_h)
    if SLOTS == 2:
        tl.store(V + i, new_v)
    if SHADOW is not None:
        tl.store(SHADOW + i, w - step)
    if KEEP_STEPS:
        tl.store(G + i, step)
    elif FRESH is None:
        tl.store(G + i, tl.zeros_like(step))


@triton.jit
def add_values(TOTAL, VALUES, count, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(TOTAL + i, tl.load(TOTAL + i, i < count) + tl.load(VALUES + i, i < count), i < count)


def add_gradient(blob: Tensor, gradient: Tensor) -> None:
    """blob.grad += gradient, which torch does slowly when the two differ in precision."""
    add_values[triton.cdiv(blob.numel(), BLOCK),](blob.grad, gradient, blob.numel(), BLOCK)


class FusedUpdate:
    """`update_blob` updates single blobs during the backward pass; a call then does the rest."""

    def __init__(
        self, update: Update, arena: Arena, rate: Tensor, learnables: Sequence[Learnable]
    ) -> None:
        self._update, self._arena, self._rate = update, arena, rate
        self._rows = torch.arange(len(arena.weights), device=rate.device)
        self._done: list[Tensor] = []
        self._rest: dict[tuple[int, ...], Tensor] = {}

    def update_blob(self, blob: Tensor, gradient: Tensor) -> None:
        self._launch(self._rows[self._arena.rows(blob)], None, None, gradient)
        self._done.append(blob)

    def __call__(self, factor: Tensor | None, finite: Tensor | None) -> None:
        done, self._done = self._done, []
        key = tuple(map(id, done))
        if key not in self._rest:  # first met while warming up, where the host may wait
            left = torch.ones_like(self._rows, dtype=torch.bool)
            for blob in done:
                left[self._arena.rows(blob)] = False
            self._rest[key] = self._rows[left]
        self._launch(self._rest[key], factor, finite, None)

    def _launch(
        self, rows: Tensor, factor: Tensor | None, finite: Tensor | None, fresh: Tensor | None
    ) -> None:
        update, arena = self._update, self._arena
        if len(rows):
            update_rows[len(rows),](
                rows, arena.weights, arena.gradients, arena.history[0], arena.history[-1],
                arena.shadow, arena.multipliers, self._rate, factor, finite,
                fresh, 0 if fresh is None else fresh.numel(),
                update.weight_decay, update.constants, device_function(update.rule),
                update.history_slots, update.regularized, update.l1, update.keep_steps, BLOCK,
            )  # fmt: skip
