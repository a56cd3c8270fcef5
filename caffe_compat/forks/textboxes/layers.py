"""A PriorBox with twice the boxes."""

from ...layers.base import register_layer
from ...proto.schema import PriorBoxParameter
from ..ssd import priors


@register_layer("PriorBox")
class PriorBox(priors.PriorBox):
    """Each box is followed by a copy half a cell lower. Sizes keep their fractions."""

    shifts_in_cells = True

    @classmethod
    def cell_boxes(cls, options: PriorBoxParameter) -> list[priors.CellBox]:
        return [
            box._replace(shift=(0, down))
            for i, side in enumerate(options.min_size)
            for box in priors.boxes_of_size(options, side, sum(options.max_size[i : i + 1]))
            for down in (0, 0.5)
        ]
