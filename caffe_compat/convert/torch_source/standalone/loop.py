"""Caffe's training loop."""

import argparse
import math
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import fmean
from typing import Any

import torch
from torch import Tensor, nn

from ....files import set_aside
from ....solver.policies import policy_rate  # noqa: F401 (scripts name it)

Outcome = tuple[Tensor, dict[str, Tensor]]  # the loss, and the outputs by name


@dataclass
class Phase:
    """How to run one batch, where batches come from, and how many make an iteration or a test."""

    run: Callable[..., Outcome]
    batches: Callable[[int], Iterable[Sequence[Tensor]]]  # given how many were read before
    passes: int = 1
    read: int = 0
    reader: Iterator[Sequence[Tensor]] = field(default_factory=lambda: iter(()))

    def next_pass(self, device: torch.device | str) -> Outcome:
        if (batch := next(self.reader, None)) is None:  # at the start, or after an epoch
            self.reader = iter(self.batches(self.read))
            batch = next(self.reader)
        self.read += 1
        return self.run(*(tensor.to(device) for tensor in batch))


def report(kind: str, outputs: dict[str, Tensor]) -> None:
    values = ((name, value) for name, top in outputs.items() for value in top.flatten().tolist())
    for i, (name, value) in enumerate(values):
        print(f"    {kind} net output #{i}: {name} = {value:g}", flush=True)


def save_whole(contents: Any, path: Path) -> None:
    """Never leaves half a file under that name, nor replaces a link."""
    path = path.resolve()
    partial = path.with_name(f"{path.name}.partial")
    torch.save(contents, partial)
    partial.replace(path)


@dataclass
class Solver:
    """The training loop. Its settings have the names and meanings of a solver file's."""

    net: nn.Module
    optimizer: torch.optim.Optimizer
    learning_rate: Callable[[int], float]
    device: torch.device | str
    train: Phase
    max_iter: int
    snapshot_prefix: str
    tests: Sequence[Phase] = ()
    clip_gradients: float = -1
    display: int = 0
    average_loss: int = 1
    test_interval: int = 0
    test_initialization: bool = True
    test_compute_loss: bool = False
    snapshot: int = 0
    snapshot_after_train: bool = True
    iteration: int = 0

    def __post_init__(self) -> None:
        self.losses: deque[float] = deque(maxlen=self.average_loss)

    def due(self, interval: int) -> bool:
        return interval != 0 and self.iteration % interval == 0

    def solve(self, stopped: Callable[[], bool] = lambda: False) -> None:
        Path(f"{self.snapshot_prefix}_iter").parent.mkdir(parents=True, exist_ok=True)
        while self.iteration < self.max_iter and not stopped():
            if self.due(self.test_interval) and (self.iteration or self.test_initialization):
                self.test()
            now, shown = self.iteration, self.due(self.display)
            loss, outputs = self.step()
            self.losses.append(float(loss))
            if not math.isfinite(loss):
                sys.exit(f"The loss is {loss} at iteration {now}: training has diverged.")
            if shown:
                print(f"Iteration {now}, loss = {fmean(self.losses):g}")
                report("Train", outputs)
                print(f"Iteration {now}, lr = {self.learning_rate(now):g}", flush=True)
            if self.due(self.snapshot):
                self.save()
        if (self.snapshot_after_train or stopped()) and not self.due(self.snapshot):
            self.save()
        if self.due(self.display) and not stopped():
            self.net.train()
            self.losses.append(self.train.next_pass(self.device)[0].item())
            print(f"Iteration {self.iteration}, loss = {fmean(self.losses):g}")
        if self.due(self.test_interval) and not stopped():
            self.test()
        print("Optimization stopped early." if stopped() else "Optimization Done.")

    def step(self) -> Outcome:
        """One update. Gives the mean loss of its passes, and the outputs of the last."""
        self.net.train().zero_grad()
        losses = []
        for _ in range(self.train.passes):
            loss, outputs = self.train.next_pass(self.device)
            if loss.requires_grad:
                (loss / self.train.passes).backward()
            losses.append(loss.detach())
        if self.clip_gradients >= 0:  # a limit on the sum of the passes, not their mean
            nn.utils.clip_grad_norm_(self.net.parameters(), self.clip_gradients / len(losses))
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate(self.iteration)
        self.optimizer.step()
        self.iteration += 1
        return torch.stack(losses).mean(), outputs

    @torch.no_grad()
    def test(self) -> None:
        self.net.eval()
        for index, test in enumerate(self.tests):
            print(f"Iteration {self.iteration}, Testing net (#{index})")
            mean_loss, means = torch.zeros(()), dict[str, Tensor]()
            for _ in range(test.passes):
                loss, outputs = test.next_pass(self.device)
                mean_loss = mean_loss + loss / test.passes
                means = {k: means.get(k, 0) + top / test.passes for k, top in outputs.items()}
            if self.test_compute_loss:
                print(f"Test loss: {mean_loss:g}")
            report("Test", means)

    def save(self) -> None:
        """Write the weights, and beside them all else that `restore` needs."""
        stem = f"{self.snapshot_prefix}_iter_{self.iteration}"
        print(f"Snapshotting to {stem}.pt and {stem}.state.pt", flush=True)
        state = {
            "iteration": self.iteration,
            "optimizer": self.optimizer.state_dict(),
            "read": [phase.read for phase in (self.train, *self.tests)],
            "losses": list(self.losses),
            "random": torch.get_rng_state(),
            "cuda_random": torch.cuda.get_rng_state_all() if torch.cuda.is_initialized() else [],
        }
        weights_file, state_file = Path(f"{stem}.pt"), Path(f"{stem}.state.pt")
        earlier = [path.resolve() for path in (weights_file, state_file) if path.exists()]
        for path, place in set_aside(*earlier).items():
            print(f"The earlier {path.name} is set aside as {place}")
        save_whole(self.net.state_dict(), weights_file)
        save_whole(state, state_file)

    def restore(self, path: str) -> None:
        """Go on from a snapshot, named by either of its files."""
        stem = path.removesuffix(".pt").removesuffix(".state")
        self.net.load_state_dict(torch.load(f"{stem}.pt", "cpu", weights_only=True))
        state = torch.load(f"{stem}.state.pt", "cpu", weights_only=True)
        self.iteration = state["iteration"]
        self.losses = deque(state.get("losses", ()), self.average_loss)
        self.optimizer.load_state_dict(state["optimizer"])
        for phase, read in zip((self.train, *self.tests), state["read"], strict=True):
            phase.read, phase.reader = read, iter(())
        torch.set_rng_state(state["random"])
        torch.cuda.set_rng_state_all(state["cuda_random"][: torch.cuda.device_count()])


def command_line(make_solver: Callable[..., Solver]) -> None:
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--weights", type=Path, help="a state dict to start from")
    start.add_argument("--snapshot", help="a snapshot to resume")
    parser.add_argument("--device", help="such as cpu or cuda:0")
    given = {name: value for name, value in vars(parser.parse_args()).items() if value}
    snapshot, stop = given.pop("snapshot", None), threading.Event()
    solver = make_solver(**given)
    if snapshot:
        solver.restore(snapshot)

    def interrupt(*_: object) -> None:
        """The first Ctrl-C ends training with a snapshot, and a second at once."""
        stop.set()
        signal.signal(signal.SIGINT, signal.default_int_handler)

    signal.signal(signal.SIGINT, interrupt)
    solver.solve(stop.is_set)
