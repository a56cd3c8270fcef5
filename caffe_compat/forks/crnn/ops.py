"""CTC's loss and decoding. Scores are (T, N, classes), and labels a row for each item.

The class `blank` stands for no character, and may pad the labels anywhere.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...ops.tensors import Indices, as_indices, widen


class SequenceStarts(nn.Module):
    """Gives a recurrent layer's `cont`: 0 at the first step, and then 1."""

    going_on: Tensor

    def __init__(self, steps: int, streams: int) -> None:
        super().__init__()
        going_on = F.pad(torch.ones(steps - 1, streams), (0, 0, 1, 0))
        self.register_buffer("going_on", going_on, persistent=False)

    def forward(self) -> Tensor:
        return self.going_on.clone()


def packed_left(rows: Tensor, kept: Tensor) -> Tensor:
    """The kept values of each row, and then -1."""
    places = (kept.long().cumsum(1) - 1).where(kept, rows.shape[1])
    return F.pad(torch.full_like(rows, -1), (0, 1)).scatter(1, places, rows)[:, :-1]


def ctc_loss(
    scores: Tensor,
    labels: Tensor,
    blank: int,
    steps: int | None = None,
    gain: float = 1,
    indices: Indices = as_indices,
) -> Tensor:
    """The items' mean loss over the first `steps`, with the gradient of `gain` times their sum.

    An item whose label cannot fit in the steps counts as 0.
    """
    logs = widen(scores[:steps]).flatten(2).log_softmax(2)
    labels = indices(labels.reshape(logs.shape[1], -1), logs.shape[2])
    kept = labels != blank
    targets, lengths = packed_left(labels, kept).clamp(min=0), kept.sum(1)
    spans = torch.full_like(lengths, len(logs))
    total = F.ctc_loss(logs, targets, spans, lengths, blank, "sum", zero_infinity=True)
    return total.detach() / len(labels) + (total - total.detach()) * gain


def best_path(scores: Tensor, blank: int, merge: bool = True) -> Tensor:
    """(N, T): each step's best class, less blanks and with `merge` less repeats, and then -1."""
    best = scores.flatten(2).argmax(2).T
    kept = best != blank
    if merge:
        kept = kept & (best != F.pad(best, (1, 0), value=-1)[:, :-1])
    return packed_left(best, kept)


def edit_distances(paths: Tensor, labels: Tensor) -> Tensor:
    """Levenshtein's, between rows that -1 pads."""
    places = torch.arange(paths.shape[1] + 1, device=paths.device)
    gaps = (places[:, None] - places).float()
    gaps, row = gaps.where(gaps >= 0, torch.inf), places.float().expand(paths.shape[0], -1)
    for label in labels.unbind(1):
        changed = (row[:, :-1] + (paths != label[:, None])).minimum(row[:, 1:] + 1)
        following = (torch.cat([row[:, :1] + 1, changed], 1)[:, None] + gaps).amin(2)
        row = following.where(label[:, None] >= 0, row)
    return row.gather(1, (paths >= 0).sum(1, keepdim=True))[:, 0]


def path_accuracies(scores: Tensor, labels: Tensor, blank: int, merge: bool = True) -> Tensor:
    """(1, 2, 1, 1): of characters, by edit distance, and of lines, which a negative label ends."""
    paths, labels = best_path(scores, blank, merge), labels.flatten(1).long()
    labels = packed_left(labels, ((labels < 0).long().cumsum(1) == 0) & (labels != blank))
    distances = edit_distances(paths, labels)
    longer = (paths >= 0).sum(1).maximum((labels >= 0).sum(1))
    characters = 1 - (distances / longer.clamp(min=1)).mean()
    lines = ((distances == 0) & (longer > 0)).float().mean()
    return torch.stack([characters, lines]).view(1, 2, 1, 1)


def decoded_paths(scores: Tensor, blank: int, merge: bool = True) -> Tensor:
    return best_path(scores, blank, merge).float()[..., None, None]


def line_accuracy(scores: Tensor, labels: Tensor, blank: int) -> Tensor:
    """The share of lines that are read exactly. Here scores are (N, T, classes)."""
    paths, labels = best_path(scores.transpose(0, 1), blank), labels.flatten(1).long()
    labels = F.pad(packed_left(labels, labels != blank), (0, paths.shape[1]), value=-1)
    paths = F.pad(paths, (0, labels.shape[1] - paths.shape[1]), value=-1)
    return (paths == labels).all(1).float().mean()
