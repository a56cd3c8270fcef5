"""MultiBoxLoss."""

from importlib import import_module

from torch import Tensor

from ...layers.base import Layer, register_layer
from ...layers.loss import counting_options
from ...layers.op import Op
from ...ops import multibox as ops
from ...proto.binary import Shape
from ...proto.schema import enum_name
from .checks import check_predictions, check_rows

_BLOCK = "multibox_loss_param"


@register_layer("MultiBoxLoss")
class MultiBoxLoss(Layer):
    """The loss on the offsets of priors that match an object, and on the classes of mined ones."""

    honours = (_BLOCK,)
    bottoms = (4, 4)
    is_loss = shapes_vary = True
    replayable = False

    def setup(self, *shapes: Shape) -> None:
        options = self.param.multibox_loss_param
        self.mining = enum_name(options, "mining_type")
        if options.HasField("do_neg_mining") and options.do_neg_mining == (self.mining == "NONE"):
            if options.HasField("mining_type"):
                raise self.error("do_neg_mining contradicts mining_type", _BLOCK)
            self.mining = "NONE"
        if options.num_classes <= options.background_label_id:
            raise self.error("it needs a num_classes above its background_label_id", _BLOCK)
        if self.mining != "NONE" and not options.share_location:
            raise self.error("mining needs share_location", _BLOCK)
        if options.sample_size < 1:
            raise self.error("sample_size must be positive", _BLOCK)
        if options.map_object_to_agnostic and options.num_classes != 2:
            raise self.error("map_object_to_agnostic needs two classes", _BLOCK)

    def top_shapes(self, *shapes: Shape) -> list[Shape]:
        self.check_bottoms(*shapes)
        return [()]

    def check_bottoms(self, *shapes: Shape) -> None:
        check_predictions(self, self.param.multibox_loss_param, *shapes[:3])
        check_rows(self, shapes[3], 8, "AnnotatedData's labels")

    def forward(self, *bottoms: Tensor) -> Tensor:
        try:
            return super().forward(*bottoms)
        except IndexError as cause:
            raise self.error(str(cause), _BLOCK, "num_classes") from None

    def op(self) -> Op:
        options = self.param.multibox_loss_param
        if suppresses := options.HasField("nms_param"):
            import_module("torchvision")  # for its kernels; it is slow to import
        # The fork leaves out of the loss a bottom that is given no gradient.
        on_boxes, on_classes = self.param.propagate_down[:2] or (True, True)
        per_prediction = enum_name(options, "match_type") == "PER_PREDICTION"
        return Op(
            ops.MultiBoxLoss,
            classes=options.num_classes,
            code_type=enum_name(options, "code_type"),
            background=options.background_label_id,
            share_location=options.share_location,
            variance_in_offsets=options.encode_variance_in_target,
            agnostic=options.map_object_to_agnostic,
            use_difficult=options.use_difficult_gt,
            overlap_threshold=options.overlap_threshold if per_prediction else None,
            match_priors=options.use_prior_for_matching,
            ignore_cross_boundary=options.ignore_cross_boundary_bbox,
            mining=self.mining,
            neg_pos_ratio=options.neg_pos_ratio,
            neg_overlap=options.neg_overlap,
            sample_size=options.sample_size,
            nms_threshold=max(options.nms_param.nms_threshold, 0) * suppresses,
            nms_top_k=options.nms_param.top_k,
            suppress_priors=options.use_prior_for_nms,
            smooth=enum_name(options, "loc_loss_type") == "SMOOTH_L1",
            inside_only=options.bp_inside,
            logistic=enum_name(options, "conf_loss_type") == "LOGISTIC",
            box_weight=options.loc_weight * on_boxes,
            class_weight=float(on_classes),
            normalization=counting_options(self.param.loss_param, "VALID")["normalization"],
        )
