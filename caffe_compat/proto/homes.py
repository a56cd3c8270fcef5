"""Which of Caffe's forks has a layer type or field that we do not support."""

_FORKS = {
    "SSD (weiliu89/caffe)": """AnnotatedData DetectionEvaluate MultiBoxLoss
        annotated_data_param ap_version detection_evaluate_param distort_param emit_constraint
        eval_type expand_param multibox_loss_param resize_param save_output_param
        show_per_class_result""",
    "R-FCN (daijifeng001/caffe-rfcn)": """BoxAnnotatorOHEM PSROIPooling SmoothL1LossOHEM
        SoftmaxWithLossOHEM box_annotator_ohem_param pre_fixed_normalizer psroi_pooling_param""",
    "SegNet, PSPNet and others, each with its own meaning": "BN bn_param",
    "SegNet (alexgkendall/caffe-segnet)": "DenseImageData dense_image_data_param",
    "DeepLab and PSPNet": "DenseCRF dense_crf_param",
    "happynear/caffe-windows": "normalize_param",
    "junhyukoh/caffe-lstm": "Lstm lstm_param",
    "NVIDIA/caffe": """backward_math backward_type default_backward_math default_backward_type
        default_forward_math default_forward_type forward_math forward_type larc rampup_interval
        rampup_lr""",
    "intel/caffe": "MKL2017 MKLDNN multinode warmup_iter",
}


def fork_of(name: str) -> str:
    """A hint to append to a message about a name that BVLC Caffe lacks, or nothing."""
    forks = (fork for fork, names in _FORKS.items() if name in names.split())
    return next((f"; it is from {fork}, and not supported" for fork in forks), "")
