"""A program that torch.export saved, as a net.

torch.export.load unpickles parts of the file and runs others as Python. This reads only the graph's
JSON and the weights' bytes.
"""

import math

import torch

from ...errors import CaffeError, printable
from ...proto.binary import describe
from ..from_torch import lowered
from ..job import Job
from ..model import Model
from ..torch_models import as_model
from ..tracing.trace import Aim
from .archive import read_archive
from .program import Program

_LARGEST_INPUT = 2**27


def read_pt2(job: Job) -> tuple[Model, float]:
    """The model, and its difference from PyTorch's run of the program."""
    if job.weights:
        raise job.refuse("a .pt2 holds its weights, so it takes no -weights")
    graph = read_archive(job.source)
    names = list(graph.inputs) if len(graph.inputs) > 1 else ["data"]
    given = {} if job.inputs else {k or names[0]: x for k, x in job.input_shapes.items()}
    generator, examples = torch.Generator().manual_seed(0), []
    for name, each in zip(names, graph.inputs.values(), strict=True):
        shape = given.get(name, each.shape)
        shape = (*each.shape[: max(len(each.shape) - len(shape), 0)], *shape)
        if min(shape, default=1) < 1 or math.prod(shape) > _LARGEST_INPUT:
            cause = f'"{printable(name)}" is {describe(shape)}; an input may have from 1'
            raise CaffeError(f"{job.source}: {cause} to {_LARGEST_INPUT:,} values")
        examples.append(torch.randn(shape, generator=generator))
    converted = lowered(Program(graph), examples, Aim(job.aimed_at, job.outputs), names)
    return as_model(converted, job.source), converted.difference
