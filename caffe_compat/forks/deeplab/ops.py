"""The maths of SegAccuracy."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ...ops.loss import by_class
from ...ops.segmentation import with_one_ignored
from ...ops.tensors import Indices, as_indices


class PixelScores(nn.Module):
    """Accuracy, the mean recall of the classes that occur, and the mean IoU of all the classes.

    Unless `reset`, they are of every batch so far.
    """

    totals: Tensor  # for each class: the pixels that are right, that have it, and that are given it

    def __init__(self, classes: int, ignore_labels: Sequence[int] = (), reset: bool = True) -> None:
        super().__init__()
        self.ignore_labels, self.reset = ignore_labels, reset
        self.register_buffer("totals", torch.zeros(3, classes, dtype=torch.int64), persistent=False)

    def forward(self, scores: Tensor, labels: Tensor, indices: Indices = as_indices) -> Tensor:
        labels, ignored = with_one_ignored(labels, self.ignore_labels)
        scores, classes, counted = by_class(scores.detach(), labels, 1, ignored, indices)
        guesses = scores.shape[1] - 1 - scores.flip(1).argmax(1, keepdim=True)  # the last of equals
        places = torch.stack([classes, classes, guesses]).flatten(1)
        ones = torch.stack([counted & (guesses == classes), counted, counted]).flatten(1).long()
        counts = ones.new_zeros(3, scores.shape[1]).scatter_add(1, places, ones)
        right, true, given = (counts if self.reset else self.totals.add_(counts)).float()
        union = true + given - right
        accuracy = right.sum() / true.sum().clamp(min=1)
        recall = (right / true.clamp(min=1)).sum() / (true > 0).sum().clamp(min=1)
        overlap = (right / union.clamp(min=1) + (union == 0)).mean()
        return torch.stack([accuracy, recall, overlap]).view(1, 1, 1, 3)
