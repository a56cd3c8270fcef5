"""MarginInnerProduct."""

from torch import Tensor

from ...layers.base import register_layer
from ...ops.loss import with_gradient_of
from ..large_margin.layers import LargeMarginInnerProduct
from ..large_margin.ops import LargeMarginLinear, multiplied_angle, unit_rows


class SphereLinear(LargeMarginLinear):
    """With rows of length 1, and SphereFace's gradients in place of the true ones."""

    def class_rows(self) -> Tensor:
        return unit_rows(self.weight)

    def margins(self, x: Tensor, w: Tensor) -> Tensor:
        """The true gradient is a w + b x. SphereFace scales (a, b) to length 1; w gets none."""
        fixed, w = x.detach(), w.detach()
        lengths = fixed.norm(dim=1, keepdim=True).clamp(min=1e-12)
        cosines = (fixed * w).sum(1, keepdim=True) / lengths
        psi, a = multiplied_angle(cosines, self.m)
        b = (psi - a * cosines) / lengths
        gradient = (a * w + b * fixed) / (a.square() + b.square()).sqrt().clamp(min=1e-12) - w
        return with_gradient_of(lengths * (psi - cosines), (gradient * x).sum(1, keepdim=True))


@register_layer("MarginInnerProduct")
class MarginInnerProduct(LargeMarginInnerProduct):
    """As LargeMarginInnerProduct, but each forward pass rescales the stored rows to length 1."""

    honours = ("margin_inner_product_param",)
    maths = SphereLinear
