"""Proposal: Faster R-CNN's Python layer of that name, as a type of its own."""

import math
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...layers.base import Layer, register_layer
from ...layers.op import Op
from ...ops.detection import best_scores, suppressed
from ...ops.tensors import widen
from ...proto.binary import Shape, describe


def propose(
    scores: Tensor,
    offsets: Tensor,
    image: Tensor,
    anchors: Sequence[tuple[float, float]],
    base_size: int,
    stride: int,
    min_size: int,
    overlap: float,
    before: int,
    after: int,
    with_scores: bool = False,
    suppress: Callable[[Tensor, Tensor, float, float, float], Tensor] = suppressed,
) -> Any:
    """Moves the anchors, each a width and height, and keeps the best that do not overlap.

    `image` is its height, its width, and its scale or those of its height and width.
    `before` and `after` limit the boxes on each side of the suppression.
    """
    scores, image = widen(scores.detach()), widen(image.detach()).flatten()
    offsets = widen(offsets.detach())[0].permute(1, 2, 0).unflatten(2, (-1, 4))
    rows, columns = (torch.arange(size, device=scores.device) for size in scores.shape[2:])
    cells = torch.stack(torch.broadcast_tensors(columns, rows[:, None]), -1)[:, :, None]
    sizes = scores.new_tensor(anchors)
    centres = offsets[..., :2] * sizes + (cells * stride + base_size / 2)
    halves = offsets[..., 2:].exp() * sizes / 2
    limits = image[:2].flip(0) - 1
    low, high = (x.minimum(limits).clamp(min=0) for x in (centres - halves, centres + halves))
    is_large = (high - low + 1 >= min_size * image[2:4].flip(0)).all(-1)
    scores = scores[0, len(anchors) :].permute(1, 2, 0) * is_large

    scores, order = best_scores(scores.flatten(), before)
    boxes = torch.cat([low, high], -1).reshape(-1, 4)[order]
    whole_pixels = torch.cat([boxes[:, :2], boxes[:, 2:] + 1], 1)
    is_left = suppress(whole_pixels[None], scores[None], -math.inf, overlap, 1)[0] > -math.inf
    kept = (is_left & (is_left.long().cumsum(0) <= after)).nonzero()[:, 0]
    regions = F.pad(boxes, (1, 0))[kept]
    return (regions, scores[kept]) if with_scores else regions


@register_layer("Proposal")
class Proposal(Layer):
    """From one image's anchor scores, offsets and im_info: regions, and then their scores."""

    honours = ("proposal_param",)
    bottoms, tops = (3, 3), (1, 2)
    shapes_vary = True

    def setup(self, *shapes: Shape) -> None:
        options = self.param.proposal_param
        for field in "ratio", "scale":
            if not min(getattr(options, field), default=0) > 0:
                raise self.error(f"give at least one {field}, above 0", "proposal_param", field)
        self.anchors = []
        for ratio in options.ratio:
            width = int(math.sqrt(options.base_size**2 / ratio) + 0.5)
            # In float32, as in the fork: 0.7 x 15 is then 10.5, and rounds up.
            height = int(torch.tensor(ratio) * width + 0.5)
            self.anchors += [(width * scale, height * scale) for scale in options.scale]

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self.check_bottoms(*shapes)
        most = self.param.proposal_param.post_nms_topn
        return [(most, 5), (most,)][: len(self.param.top)]

    def check_bottoms(self, *shapes: Shape) -> None:
        (scores, offsets, image), count = shapes, len(self.anchors)
        needed = [(1, per_anchor * count, *scores[2:]) for per_anchor in (2, 4)]
        if len(scores) != 4 or [scores, offsets] != needed or math.prod(image) < 3:
            raise self.error(
                f"for {count} anchors it needs one image's {2 * count} maps of scores, {4 * count} "
                f"of offsets, and an im_info of three, not {', '.join(map(describe, shapes))}"
            )

    def op(self) -> Op:
        import_module("torchvision")  # for its kernels; it is slow to import
        options = self.param.proposal_param
        return Op(
            propose,
            anchors=self.anchors,
            base_size=options.base_size,
            stride=options.feat_stride,
            min_size=options.min_size,
            overlap=options.nms_thresh,
            before=options.pre_nms_topn,
            after=options.post_nms_topn,
            with_scores=len(self.param.top) > 1,
        )
