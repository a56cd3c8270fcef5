"""A net's blobs, batch after batch, as databases."""

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from itertools import count
from pathlib import Path
from typing import IO

import numpy as np
from torch import Tensor

from ..data.database import prepare_database, write_database
from ..data.records import Record
from ..engine.engine import Engine
from ..engine.runner import Runner, place
from ..errors import CaffeError
from ..glog import log
from ..graph.net import Net
from ..proto.origin import suggestion
from ..proto.schema import Datum


def extract_features(
    net: Net, engine: Engine, targets: Sequence[tuple[str, Path]], batches: int, backend: str
) -> None:
    """Store each item of each named blob as a float record."""
    last = net.last_values()
    for name, path in targets:
        if name not in last or not 1 <= len(net.shapes[last[name]]) <= 4:
            raise net.origin.error(
                f'it has no blob "{name}" of one to four axes{suggestion(name, last)}'
            )
        prepare_database(path)
    if len({path.resolve() for _, path in targets}) < len(targets):
        raise CaffeError("each blob needs a database of its own")
    seen: dict[int, Tensor] = {}
    net.observer = seen.__setitem__
    place(net, engine)
    runner = Runner(net, engine, passes=batches)
    with ExitStack() as stack:
        # On disk meanwhile: features may exceed memory, and a database is written in one go.
        spools = [
            stack.enter_context(tempfile.TemporaryFile(dir=path.parent)) for _, path in targets
        ]
        for _ in range(batches):
            runner.score()
            for (name, _), spool in zip(targets, spools, strict=True):
                np.save(spool, seen[last[name]].float().cpu().numpy())
        net.check()
        for (name, path), spool in zip(targets, spools, strict=True):
            write_database(path, _records(spool, batches), backend)
            log.info(f"Wrote the features of {name} to {path}")


def _records(spool: IO[bytes], batches: int) -> Iterator[Record]:
    spool.seek(0)
    numbers = count()
    for _ in range(batches):
        for item in np.load(spool):
            channels, height, width = (*item.shape, 1, 1, 1)[:3]
            datum = Datum(
                channels=channels, height=height, width=width, float_data=item.ravel().tolist()
            )
            yield b"%010d" % next(numbers), datum.SerializeToString()
