"""What a snapshot adds to Caffe's, so that resuming equals never stopping."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import torch

from ..data.feed import Position
from ..engine.ranks.group import Ranks
from ..engine.step import LossScale
from ..errors import CaffeError
from ..glog import log
from ..graph.net import Net
from ..layers.base import Layer
from ..proto.schema import ResumeState, SolverParameter
from ..proto.weights.stored import numbered
from .changes import settings_checksum

VERSION = 1

_L = TypeVar("_L", bound=Layer)
_S = TypeVar("_S", ResumeState.Feed, ResumeState.Carried)


class RunState:
    def __init__(
        self,
        solver: SolverParameter,
        nets: Sequence[Net],
        loss_window: deque[float],
        loss_scale: LossScale | None,
        ranks: Ranks,
    ) -> None:
        self._solver_type, self._nets, self._ranks = solver.type, nets, ranks
        self._loss_window, self._loss_scale = loss_window, loss_scale
        self._stream, self._settings = nets[0].noise.stream, settings_checksum(solver, nets[0])
        self.first_weights = 0  # the checksum of the weights that the run started from

    def save(self) -> ResumeState:
        """The state of all the ranks. Each of them must call this."""
        own = ResumeState(random_state=self._stream.state, net=map(_save_net, self._nets))
        root, *others = self._ranks.gather(own)
        return ResumeState(
            version=VERSION,
            solver_type=self._solver_type,
            random_state=root.random_state,
            net=root.net,
            loss_window=self._loss_window,
            loss_scale=self._loss_scale.state.tolist() if self._loss_scale else [],
            other_rank=others,
            first_weights=self.first_weights,
            settings=self._settings,
        )

    def restore(self, saved: ResumeState, where: str) -> None:
        """Nets and data layers that the snapshot does not know start from their beginning."""
        if saved.version > VERSION:
            raise CaffeError(f"{where}: written by a newer caffe-compat; upgrade to resume it")
        if saved.solver_type != self._solver_type:
            log.warning(
                f"{where}: its history is {saved.solver_type}'s, read here as {self._solver_type}'s"
            )
        self.first_weights = saved.first_weights
        self._loss_window.extend(saved.loss_window)
        if self._loss_scale and len(saved.loss_scale) == 2:
            self._loss_scale.state.copy_(torch.tensor(list(saved.loss_scale)))
        states, rank, count = [saved, *saved.other_rank], self._ranks.rank, self._ranks.count
        if any(len(each.random_state) != 625 or each.random_state[-1] > 624 for each in states):
            raise CaffeError(f"{where}: its random state is damaged")
        known = rank < len(states)  # a new rank takes rank 0's position, with seeds of its own
        own = states[rank] if known else saved
        if known:
            self._stream.state = list(own.random_state)
        for net, stored in zip(self._nets, own.net, strict=False):
            _restore_net(net, stored, with_seeds=known)
        if len(states) != count:
            log.warning(
                f"{where}: written by {len(states)} rank(s) and resumed by {count}, "
                "which changes the number of images in an iteration"
            )
            for layer in self._nets[0].data_layers:
                share = layer.position.records_read * len(states) // count
                layer.seek(replace(layer.position, records_read=share))


def _save_net(net: Net) -> ResumeState.Net:
    feeds = [{"layer": layer.name, **vars(layer.position)} for layer in net.data_layers]
    parts = ((layer.name, layer.carried()) for layer in net.sequence)
    carried = [
        {"layer": name, "part": [{"double_data": part} for part in each]}
        for name, each in parts
        if each
    ]
    return ResumeState.Net(noise=net.noise.counter.tolist(), feed=feeds, carried=carried)


def _restore_net(net: Net, stored: ResumeState.Net, with_seeds: bool) -> None:
    if with_seeds and len(stored.noise) == 2:
        net.noise.counter.copy_(torch.tensor(list(stored.noise)))
    for layer, feed in _paired(net.data_layers, stored.feed):
        seeds = feed if with_seeds else layer.position
        layer.seek(Position(seeds.seed, feed.records_read, seeds.order_seed, seeds.skipped))
    for each, carried in _paired([x for x in net.sequence if x.carried()], stored.carried):
        if len(carried.part) == len(each.carried()):
            each.resume([list(part.double_data) for part in carried.part])


def _paired(layers: Sequence[_L], saved: Sequence[_S]) -> Iterator[tuple[_L, _S]]:
    """Each layer with the next saved entry of its name, if there is one."""
    entries = dict(numbered((entry.layer, entry) for entry in saved))
    keyed = numbered((layer.name, layer) for layer in layers)
    return ((layer, entries[key]) for key, layer in keyed if key in entries)
