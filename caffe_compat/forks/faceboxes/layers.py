"""Denser small priors, and square training windows."""

from typing import TYPE_CHECKING

from ...layers.base import register_layer
from ...proto.definitions import NetDefinition
from ...proto.schema import PriorBoxParameter, Sampler
from ..ssd import data, priors
from ..ssd.boxes import f32
from ..ssd.draws import Draws
from ..ssd.sampling import placed_window

if TYPE_CHECKING:
    from ..ssd.augment import Example

_SHIFTS = {32: (-16, -8, 0, 8), 64: (-16, 0)}  # by min_size, along each axis


@register_layer("PriorBox")
class PriorBox(priors.PriorBox):
    """The first square is a pixel smaller. That of 32 is repeated 4 x 4 times, and of 64, 2 x 2."""

    @classmethod
    def cell_boxes(cls, options: PriorBoxParameter) -> list[priors.CellBox]:
        boxes = []
        for side, larger in priors.whole_sizes(options):
            shifts = _SHIFTS.get(side, (0,))
            boxes += [priors.CellBox(side - 1, side - 1, (x, y)) for y in shifts for x in shifts]
            boxes += priors.boxes_of_size(options, side, larger)[1:]
        return boxes


@register_layer("AnnotatedData")
class AnnotatedData(data.AnnotatedData):
    """Windows are square, scaled by the image's shorter side. The smallest faces are dropped."""

    least_side = 16

    @classmethod
    def fits_net(cls, net: NetDefinition) -> bool:
        return PriorBox.fits_net(net)

    def trial_window(self, sampler: Sampler, example: "Example", draws: Draws) -> list[f32]:
        scale = draws.uniform(sampler.min_scale, sampler.max_scale)
        square = float(scale) ** 2
        ratios = max(sampler.min_aspect_ratio, square), min(sampler.max_aspect_ratio, 1 / square)
        draws.uniform(*sorted(ratios))  # the fork draws an aspect ratio, and does not use it
        if example.width > example.height:
            return placed_window(scale * example.height / example.width, scale, draws)
        return placed_window(scale, scale * example.width / example.height, draws)
