"""Choosing a fused form of the update, and comparing it with the rule as it is written."""

import copy
from collections.abc import Callable, Sequence
from functools import partial
from typing import Protocol

import torch
from torch import Tensor

from ..glog import fallback_log
from ..graph.parameters import Learnable
from .arena import Arena
from .cpu.update import CpuUpdate, suits_cpu_update
from .proof import persisting, values_agree
from .runner import Runner
from .stand_ins import Draws, stand_in_layers
from .update import Update, apply_update


class Fused(Protocol):
    def update_blob(self, blob: Tensor, gradient: Tensor) -> None: ...

    def __call__(self, factor: Tensor | None, finite: Tensor | None) -> None: ...


Builder = Callable[[Update, Arena, Tensor, Sequence[Learnable]], Fused]


def fused_update(
    update: Update, runner: Runner, arena: Arena, rate: Tensor, early: bool
) -> Fused | None:
    """`early` says that single blobs will be updated during the backward pass."""
    engine = runner.engine
    on_tuned_cpu = engine.tuned and not engine.on_gpu
    build: Builder
    if engine.kernels:
        from .kernels.update import FusedUpdate

        build = FusedUpdate
    elif on_tuned_cpu and engine.precision != "fp16" and suits_cpu_update(update):
        build = CpuUpdate
    else:
        return None
    if fault := persisting(partial(_compare, build, update, runner, early)):
        fallback_log.warning(f"The fast form of the update {fault}, so the plain one is used.")
        return None
    return build(update, arena, rate, runner.net.learnables)


def _compare(build: Builder, update: Update, runner: Runner, early: bool, seed: int) -> str | None:
    """Update random copies of the smallest layer's blobs both ways. Returns the fault, if any."""
    engine, net, results = runner.engine, copy.copy(runner.net), []
    layers = [layer for layer in net.sequence if layer.storage]
    if not layers:
        return None
    layer = min(layers, key=lambda each: sum(blob.numel() for blob in each.storage))
    rate, factor = torch.tensor([0.3, 0.7], device=engine.device).split(1)
    finite = rate > 0 if engine.precision == "fp16" else None
    fresh_type = engine.dtype if engine.kernels else torch.float32  # of a product's gradient
    for fast in True, False:
        draws = Draws(seed, engine.device)
        ((twin,), _) = stand_in_layers([layer], draws)
        net.learnables = [
            Learnable([(twin, i)], {"lr_mult": 1 + i, "decay_mult": 3 - i})
            for i in range(len(twin.storage))
        ]
        arena, first = Arena(net, engine, update.history_slots), twin.storage[0]
        for flat in arena.gradients, *arena.history:
            for blob in twin.storage:
                values = draws.like(blob).to(fresh_type)
                arena.view(flat, blob).copy_(values if flat is arena.gradients else values.abs())
        if fast:
            fused = build(update, arena, rate[0].clone(), net.learnables)
            if early:
                gradient = arena.gradients[arena.rows(first)]
                fresh = gradient.flatten()[: first.numel()]
                fused.update_blob(first, fresh.to(fresh_type, copy=True))
                if not update.keep_steps:
                    gradient.zero_()
            fused(None if early else factor.clone()[0], finite)
        else:
            apply_update(update, arena, rate, None if early else factor, finite)
        results.append([arena.weights, arena.gradients, *arena.history])
    if all(values_agree(ours, theirs, 1e-4) for ours, theirs in zip(*results, strict=True)):
        return None
    return f"gives wrong values on {engine.device_name}"
