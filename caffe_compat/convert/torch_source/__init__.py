"""A net or a solver as a Python file that needs torch, and not this package."""

import runpy
from collections.abc import Sequence
from pathlib import Path

import torch

from ...files import StrPath
from ...graph.net import Net
from ...graph.outline import InputShapes
from ...proto.definitions import SolverDefinition
from ..carry import exported_record
from ..samples import scramble
from ..verify import Run
from .checking import forward_run, pass_difference
from .classes import LOAD, WEIGHTS, TrainingClass, inference_class
from .library import assemble
from .preparation import preparation_parts
from .script import script_text
from .solver_nets import solver_nets
from .submodules import Submodules
from .syntax import docstring, escaped


def write_torch_source(net: Net, path: Path) -> Run:
    """Write the source, and its weights as a .pt of the same stem. Returns a way to run them."""
    submodules, recorded = Submodules(), exported_record(net)
    takes = "what `prepare(path)` gives" if recorded else "inputs prepared as they were for Caffe"
    about = docstring(
        f"A net converted from Caffe's {escaped(Path(net.origin.source.name).name)}.\n\n"
        f"`load()` gives it with its weights. It takes {takes}."
    )
    parts = [WEIGHTS, inference_class(net, submodules), LOAD]
    parts += preparation_parts(*recorded, path) if recorded else []
    path.write_text(assemble(about, parts, submodules.calls.uses), "utf-8")
    torch.save(submodules.state, path.with_suffix(".pt"))
    return forward_run(runpy.run_path(str(path))["load"](), net)


def write_training_script(
    solver: SolverDefinition, weights: Sequence[StrPath], path: Path, shapes: InputShapes
) -> float:
    """Write the script and, unless fillers make them all, the weights that it starts from.

    Returns the largest difference between its passes and the nets.
    """
    weights = weights or solver.weights()
    nets = solver_nets(solver, weights, shapes)
    model = TrainingClass(nets)
    inline = any(layer.param.blobs for net in nets.values() for layer in net.sequence)
    with_weights = bool(weights) or inline or model.has_constants
    path.write_text(script_text(solver, model, with_weights), "utf-8")
    script, differences = runpy.run_path(str(path)), []
    if with_weights:
        torch.save(model.submodules.state, path.with_suffix(".pt"))
        differences.append(pass_difference(script["load"](), "train", nets["train"], path))
    module = script["Net"]()
    for phase, net in nets.items():
        scramble(net)  # fillers may leave zeros, which would hide a fault
        module.load_state_dict(TrainingClass(nets).submodules.state)
        differences.append(pass_difference(module, phase, net, path))
    return max(differences)
