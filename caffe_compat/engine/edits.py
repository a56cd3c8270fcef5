"""Counting the changes to a blob that torch does not: those made through `.data` or an arena."""

from collections.abc import Iterable

from torch import Tensor


class Edits:
    """A count that is kept on a blob. All the blobs of an arena have the same one."""

    count = 0

    def attach(self, blob: Tensor) -> None:
        self.count = max(self.count, edits_of(blob).count + 1)  # a blob's count only rises
        vars(blob)["edits"] = self


def edits_of(blob: Tensor) -> Edits:
    return vars(blob).get("edits") or vars(blob).setdefault("edits", Edits())


def count_edits(blobs: Iterable[Tensor]) -> int:
    """A number that rises whenever any of them may have changed."""
    return sum([blob._version + edits_of(blob).count for blob in blobs])
