"""What one conversion was asked to do."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..errors import CaffeError
from ..files import Output, StrPath
from ..proto.definitions import comma_separated
from ..proto.schema import NetState
from .formats import Kind, target_kind
from .target import Target


@dataclass(frozen=True)
class Job:
    source: str
    output: Output
    weights: StrPath | None
    deploy: bool
    fold_batchnorm: bool
    input_shapes: Mapping[str, tuple[int, ...]]
    level: int
    stages: Sequence[str]
    inputs: Sequence[str] = ()  # the blobs at which the net is cut, to be fed by the caller
    outputs: Sequence[str] = ()  # those at which it is to end
    fold_preprocessing: bool = False
    preprocessing: Mapping[str, Any] = field(default_factory=dict)  # the fields of Overrides
    target: Target | None = None  # if that was stated
    notes: list[str] = field(default_factory=list)

    @property
    def cuts(self) -> bool:
        return bool(self.inputs or self.outputs)

    @property
    def folds(self) -> bool:
        return self.fold_batchnorm or self.fold_preprocessing

    @property
    def is_plain(self) -> bool:
        """Whether only the format is to change."""
        reshapes = self.deploy or self.folds or self.input_shapes or self.cuts
        return not (reshapes or self.weights or self.level or self.stages or self.target)

    @property
    def aimed_at(self) -> Target:
        """For a source that is no Caffe net. On the way to an export, any layer will do."""
        is_export = target_kind(self.output.target) is Kind.EXPORT
        return self.target or Target("forks" if is_export else "caffe")

    def choose_rules(self, state: NetState) -> None:
        if self.stages:
            state.stage.extend(self.stages)
        if self.level:
            state.level = self.level

    def refuse(self, cause: str) -> CaffeError:
        return CaffeError(f"cannot convert {self.source} to {self.output.target}: {cause}")


def blob_names(blobs: str | Sequence[str]) -> list[str]:
    return list(dict.fromkeys(comma_separated(blobs) if isinstance(blobs, str) else blobs))
