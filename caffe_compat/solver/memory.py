"""Turning a lack of memory into the edit that cures it."""

import math
from collections.abc import Iterator
from contextlib import contextmanager

from ..errors import is_out_of_memory
from ..graph.net import Net
from ..layers.data import BatchSource


@contextmanager
def suggesting_smaller_batches(net: Net, field: str, passes: int) -> Iterator[None]:
    """`field` is the solver's count of `passes` through this net: iter_size or test_iter."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        layer = next((each for each in net.sequence if isinstance(each, BatchSource)), None)
        if not layer or not is_out_of_memory(error):
            raise
        size = layer.options.batch_size
        parts = next((n for n in (2, 3, 5, 7) if size % n == 0), 2)
        remedy = (
            f"Set batch_size: {math.ceil(size / parts)} here, and {field}: {passes * parts} in the "
            "solver to make up for it"
            if size > 1
            else "Try smaller images, narrower layers or --precision bf16"
        )
        cause = f"out of memory with a batch of {size}. {remedy}"
        raise layer.error(cause, layer.options_name, "batch_size") from None
