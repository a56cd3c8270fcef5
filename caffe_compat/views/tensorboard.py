"""A run's figures as TensorBoard's event files."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from ..engine.runner import Pass
from ..errors import CaffeError, import_extra
from ..solver.solver import Solver


@contextmanager
def tensorboard_events(solver: Solver, folder: Path) -> Iterator[None]:
    """Write what the log shows at each display and test."""
    import_extra("tensorboard", "tensorboard")
    from torch.utils.tensorboard import SummaryWriter

    try:
        # A resumed run replaces whatever a killed one wrote after its snapshot.
        writer = SummaryWriter(str(folder), purge_step=solver.iter, flush_secs=10)
    except OSError as error:
        raise CaffeError(f"--tensorboard {folder}: {error.strerror}") from None

    def write_outputs(group: str, iteration: int, result: Pass) -> None:
        for name, output in result.outputs.items():
            values = output.flatten().tolist()
            for k, value in enumerate(values):
                tag = f"{group}/{name}/{k}" if len(values) > 1 else f"{group}/{name}"
                writer.add_scalar(tag, value, iteration)

    def displayed(iteration: int, rate: float, result: Pass) -> None:
        writer.add_scalar("solver/loss", solver.loss, iteration)
        writer.add_scalar("solver/lr", rate, iteration)
        write_outputs("train", iteration, result)

    def tested(index: int, mean: Pass) -> None:
        write_outputs(f"test{index or ''}", solver.iter, mean)

    solver.on_display, solver.on_test = displayed, tested
    with writer:
        yield
