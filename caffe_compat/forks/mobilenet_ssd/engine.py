"""ReLU6 in fused chains."""

from functools import partial

from torch.nn.functional import relu6

from ...engine.activations import ACTIVATIONS, Activation, between, clip
from ...proto.schema import LayerParameter
from .layers import ReLU6


def _relu6(param: LayerParameter) -> Activation | None:
    if param.relu6_param.negative_slope:
        return None
    in_place = partial(relu6, inplace=True)
    return Activation(clip, between, (0.0, 6.0), pools_first=True, in_place=in_place)


ACTIVATIONS[ReLU6] = _relu6
