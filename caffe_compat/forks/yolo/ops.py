"""YOLO's maths."""

import math
from collections.abc import Callable, Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ...ops.detection import best_scores, suppressed
from ...ops.tensors import widen


def reorg(x: Tensor, stride: int, reverse: bool = False) -> Tensor:
    """Not pixel_unshuffle: Darknet reads its input as though it had the larger image's shape."""
    _, channels, height, width = x.shape
    fewer, x = channels // stride**2, x.detach()
    if reverse:
        parts = x.reshape(-1, stride, stride, fewer, height, width).permute(0, 3, 4, 1, 5, 2)
        return parts.reshape(-1, fewer, height * stride, width * stride)
    parts = x.reshape(-1, fewer, height, stride, width, stride).permute(0, 3, 5, 1, 2, 4)
    return parts.reshape(-1, channels * stride**2, height // stride, width // stride)


class YoloDetections(nn.Module):
    """One image's boxes, best first. A box suppresses those of any class. With none, a row of -1.

    For each map, `anchors` has each box's width and height in cells. In `version` 2 a box has only
    its best class, and in 3 every class.
    """

    def __init__(
        self, anchors: Sequence[Sequence[float]], version: int, least: float, overlap: float
    ) -> None:
        super().__init__()
        self.anchors, self.version, self.least, self.overlap = anchors, version, least, overlap

    def forward(self, *maps: Tensor, suppress: Callable[..., Tensor] = suppressed) -> Tensor:
        rows = torch.cat(list(map(self.candidates, maps, self.anchors)))
        scores, order = best_scores(rows[:, 1], rows.shape[0])
        rows = F.pad(rows[order], (1, 0))
        left = suppress(rows[None, :, 3:], scores[None], self.least, self.overlap, 1)
        found = left[0] > -math.inf
        chosen = torch.cat([found.int(), (found.sum() == 0).int()[None]])
        blank = F.pad(rows.new_zeros(1, 1), (0, 6), value=-1)
        return torch.cat([rows, blank])[chosen.nonzero()[:, 0]][None, None]

    def candidates(self, x: Tensor, anchors: Sequence[float]) -> Tensor:
        """Rows of class, score and corners."""
        height, width = x.shape[2:]
        x = widen(x.detach()).reshape(len(anchors) // 2, -1, height, width).permute(2, 3, 0, 1)
        box, presence, classes = x[..., :4], x[..., 4:5].sigmoid(), x[..., 5:]
        if self.version == 2:
            scores, labels = classes.softmax(3).max(3, keepdim=True)
        else:
            scores, labels = classes.sigmoid(), torch.arange(classes.shape[3], device=x.device)
        columns, rows = (torch.arange(n).to(x) for n in (width, height))
        cells = torch.stack(torch.broadcast_tensors(columns, rows[:, None]), 2)
        centres = cells[:, :, None] + box[..., :2].sigmoid()
        halves = box[..., 2:].exp() * x.new_tensor(anchors).view(-1, 2) / 2
        corners = torch.cat([centres - halves, centres + halves], 3) / (cells[-1, -1] + 1).repeat(2)
        named = torch.stack([(labels + 1).to(x).expand_as(scores), scores * presence], 4)
        return torch.cat([named, corners[..., None, :].expand(*scores.shape, 4)], 4).reshape(-1, 6)
