"""Running generated code beside the net that it came from."""

from pathlib import Path

import torch
from torch import nn

from ...graph.net import Net
from ..samples import Arrays
from ..verify import Run, trials, verify
from .steps import Steps

_BATCH = 4


def forward_run(module: nn.Module, net: Net) -> Run:
    _turn_off_chance(module)

    @torch.no_grad()
    def run(inputs: Arrays) -> Arrays:
        tops = module(*(torch.tensor(inputs[name]) for name in net.inputs))
        tops = tops if isinstance(tops, dict) else dict.fromkeys(net.outputs, tops)
        return {name: top.numpy() for name, top in tops.items()}

    return run


def pass_difference(module: nn.Module, phase: str, net: Net, path: Path) -> float:
    """Between one of a script's passes and its net."""
    net.inputs = {net.names[value]: value for value in Steps(net, for_solver=True).inputs}
    _turn_off_chance(module)
    module.train(phase == "train")

    @torch.no_grad()
    def run(inputs: Arrays) -> Arrays:
        _, tops = getattr(module, f"{phase}_pass")(*map(torch.tensor, inputs.values()))
        return {name: top.numpy() for name, top in tops.items()}

    return verify(trials(net, [_BATCH]), run, path)


def _turn_off_chance(module: nn.Module) -> None:
    """Dropout and stochastic pooling act as in TEST from now on, as they do in a trial."""
    for each in module.children():
        if not (hasattr(each, "running_mean") or hasattr(each, "variance")):
            vars(each.eval())["train"] = lambda mode=True, each=each: each
