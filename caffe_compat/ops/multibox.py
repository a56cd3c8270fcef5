"""SSD's loss. Priors are matched to objects, and mined, for a whole batch at once."""

from dataclasses import dataclass
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .detection import CodeType, decode_boxes, encode_boxes, nms, pairwise_overlaps
from .loss import MAX_LOG_LOSS
from .tensors import widen


def matched_priors(
    overlaps: Tensor, groups: Tensor, count: int, threshold: float | None
) -> tuple[Tensor, Tensor]:
    """For each of `count` groups and each prior: its object or -1, and its best overlap.

    `overlaps` is objects x priors, and objects compete only within their group. Each object gets
    one prior, best overlaps first. Any other prior that reaches `threshold` gets its best object.
    """
    objects, rows = torch.arange(len(groups), device=groups.device), groups[:, None]
    spread, none = rows.expand_as(overlaps), len(groups)
    best = overlaps.new_zeros(count, overlaps.shape[1]).scatter_reduce_(0, spread, overlaps, "amax")
    matches = torch.full_like(best, none, dtype=torch.int64)
    if threshold is not None:
        is_best = (overlaps == best[groups]) & (overlaps >= threshold) & (overlaps > 0)
        matches.scatter_reduce_(0, spread, objects[:, None].where(is_best, none), "amin")
    # Pairs that are each other's best are those that a greedy search takes, so a round takes all.
    taken = torch.zeros_like(best, dtype=torch.bool)
    while len(objects):
        own = groups[objects]
        free = overlaps[objects].masked_fill_(taken[own], 0)
        most, priors = free.max(1)
        rivals = free[:, priors].where(own[:, None] == own, -1)
        wins = (objects[rivals.argmax(0)] == objects) & (most > 0)
        matches[own[wins], priors[wins]] = objects[wins]
        taken[own[wins], priors[wins]] = True
        objects = objects[~wins & (most > 0)]
    return matches.where(matches < none, -1), best


@dataclass(eq=False)
class MultiBoxLoss(nn.Module):
    """From offsets, scores, priors and AnnotatedData's labels: the loss on boxes and classes."""

    classes: int
    code_type: CodeType = "CORNER"
    background: int = 0
    share_location: bool = True
    variance_in_offsets: bool = False
    agnostic: bool = False  # every object is of one class
    use_difficult: bool = True
    overlap_threshold: float | None = 0.5  # None gives each object one prior only
    match_priors: bool = True  # or else the predicted boxes
    ignore_cross_boundary: bool = False
    mining: Literal["NONE", "MAX_NEGATIVE", "HARD_EXAMPLE"] = "MAX_NEGATIVE"
    neg_pos_ratio: float = 3
    neg_overlap: float = 0.5
    sample_size: int = 64
    nms_threshold: float = 0  # 0 mines without suppression
    nms_top_k: int = -1
    suppress_priors: bool = False  # or else the predicted boxes
    smooth: bool = True  # smooth L1, or else L2
    inside_only: bool = False  # no loss on a side that lies outside the image
    logistic: bool = False
    box_weight: float = 1
    class_weight: float = 1
    normalization: str = "VALID"

    def __post_init__(self) -> None:
        super().__init__()

    def forward(self, offsets: Tensor, scores: Tensor, priors: Tensor, labels: Tensor) -> Tensor:
        corners, variances = widen(priors.detach())[0].reshape(2, -1, 4)
        count, size = len(offsets), len(corners)
        offsets = widen(offsets).reshape(count, size, -1, 4)
        scores = widen(scores).reshape(count, size, self.classes)
        images, classes, truth = self.objects(widen(labels.detach()).reshape(-1, 8), count)
        sets = torch.zeros_like(classes) if self.share_location else classes
        boxes = corners.expand(*offsets.transpose(1, 2).shape)  # by image, set and prior
        predicted = boxes
        if not self.match_priors or (self.nms_threshold and not self.suppress_priors):
            coded = offsets.detach().transpose(1, 2)
            coded = coded if self.variance_in_offsets else coded * variances
            predicted = decode_boxes(coded, corners, self.code_type)
        boxes = boxes[:, :1] if self.match_priors else predicted

        outside = (boxes < 0) | (boxes > 1) if self.inside_only else None
        slots = torch.zeros_like(sets) if self.match_priors else sets
        matches, overlaps, usable = self.match(boxes, images, slots, truth)
        group, prior = (matches >= 0).nonzero(as_tuple=True)
        owner = matches[group, prior]
        image = images[owner]

        targets = encode_boxes(truth[owner], corners[prior], self.code_type)
        chosen = offsets[image, prior, sets[owner]]
        if self.variance_in_offsets:  # as in the fork, the gradient is not divided
            errors = chosen - targets
            errors = errors + (errors / variances[prior] - errors).detach()
        else:
            errors = chosen - targets / variances[prior]
        if outside is not None:
            errors = errors.masked_fill(outside[image, slots[owner], prior], 0)
        zeros = torch.zeros_like(errors)
        sides = F.smooth_l1_loss(errors, zeros, reduction="none") if self.smooth else errors**2 / 2
        box_losses = sides.sum(1)

        wanted = torch.full((count * size,), -1, device=classes.device)
        wanted = wanted.scatter_reduce_(0, image * size + prior, classes[owner], "amax")
        positive = wanted.view(count, size) >= 0
        wanted = wanted.view(count, size).where(positive, self.background)
        counted = torch.ones_like(positive)
        if self.mining != "NONE":
            hardness = self.class_losses(scores.detach(), wanted)
            if self.mining == "HARD_EXAMPLE":
                hardness[image, prior] += box_losses.detach()
            rivals = corners.expand(count, -1, -1) if self.suppress_priors else predicted[:, 0]
            apart = usable & (overlaps < self.neg_overlap)
            counted = self.mine(hardness, positive, apart, images, rivals) & usable
            box_losses = box_losses[counted[image, prior]]
        class_losses = self.class_losses(scores[counted], wanted[counted])
        total = self.box_weight * box_losses.sum() + self.class_weight * class_losses.sum()
        divisors = {"FULL": count * size, "VALID": len(box_losses), "BATCH_SIZE": count, "NONE": 1}
        return total / max(divisors[self.normalization], 1)

    def objects(self, rows: Tensor, count: int) -> tuple[Tensor, Tensor, Tensor]:
        """The image, class and box of each object that counts."""
        rows = rows[(rows[:, 0] >= 0) & (rows[:, 0] < count)]
        rows = rows if self.use_difficult else rows[rows[:, 7] == 0]
        images, classes = rows[:, :2].long().unbind(1)
        wrong = classes == self.background
        if self.agnostic:
            classes = torch.full_like(classes, self.background + 1)
        wrong |= (classes < 0) | (classes >= self.classes)
        if wrong.any():
            raise IndexError(
                f"an object has label {rows[wrong][0, 1]:g}, but the labels are from 0 to "
                f"{self.classes - 1}, of which {self.background} is the background"
            )
        return images, classes, rows[:, 3:7]

    def match(
        self, boxes: Tensor, images: Tensor, slots: Tensor, truth: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """For each image's sets of boxes: their objects, best overlaps, and which may be used."""
        count, sets, size, _ = boxes.shape
        usable = torch.ones(count, sets, size, dtype=torch.bool, device=boxes.device)
        candidates = boxes[0, 0] if self.match_priors else boxes[images, slots]
        overlaps = pairwise_overlaps(truth, candidates)
        if self.ignore_cross_boundary:
            usable = ((boxes >= 0) & (boxes <= 1)).all(3)
        overlaps = overlaps.where((overlaps > 1e-6) & usable[images, slots], 0)
        groups = images * sets + slots
        matches, best = matched_priors(overlaps, groups, count * sets, self.overlap_threshold)
        return matches, best, usable[:, 0]

    def mine(
        self, hardness: Tensor, positive: Tensor, apart: Tensor, images: Tensor, boxes: Tensor
    ) -> Tensor:
        """Which priors count, by image. `apart` are those far enough from every object."""
        if self.mining == "MAX_NEGATIVE":
            eligible = ~positive & apart
            quotas = (positive.sum(1) * self.neg_pos_ratio).long()
        else:
            eligible = torch.ones_like(positive)
            quotas = torch.zeros_like(positive[:, 0]).long().index_fill(0, images, self.sample_size)
        ranked, order = hardness.where(eligible, -1).sort(descending=True, stable=True)
        left = ranked >= 0
        for image in range(len(left)) if self.nms_threshold else ():
            rivals = boxes[image, order[image]]
            places = left[image].nonzero()[: self.nms_top_k if self.nms_top_k >= 0 else None, 0]
            places = places[(rivals[places, 2:] - rivals[places, :2]).clamp(0).prod(1) >= 1e-5]
            kept = nms(rivals[places], ranked[image, places], self.nms_threshold)
            left[image] = False
            left[image, places[kept]] = True
        within_quota = left & (left.cumsum(1) <= quotas[:, None])
        chosen = torch.zeros_like(left).scatter(1, order, within_quota)
        return chosen | positive if self.mining == "MAX_NEGATIVE" else chosen

    def class_losses(self, scores: Tensor, labels: Tensor) -> Tensor:
        if self.logistic:
            targets = F.one_hot(labels, self.classes).to(scores)
            if self.mining == "NONE":  # the fork marks only a mined prior as background
                targets[..., self.background] = 0
            return F.binary_cross_entropy_with_logits(scores, targets, reduction="none").sum(-1)
        losses = -scores.log_softmax(-1).gather(-1, labels[..., None])[..., 0]
        return losses - (losses.detach() - MAX_LOG_LOSS).clamp(min=0)
