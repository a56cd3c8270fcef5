"""Which of Caffe's forks has a layer type, field or value that we lack."""

# A type stands for its old-style name and its block of options too.
_NAMES = {
    "Cascade R-CNN (zhaoweicai/cascade-rcnn)": """BboxAccuracy BoxGroupOutput DecodeBBox
        DetectionData DetectionGroupAccuracy DetectionGroupLoss EvalData FrcnnOutput HardMining
        ProposalTarget ScaleRoute bbox_reg_param""",
    "DeepLab (TheLegendAli/DeepLab-Context) and PSPNet": """AdaptiveBiasChannel BiasChannel
        CensorLabel ChannelAggregator DenseCRF DomainTransform DominantChannel GainChannel
        IgnoreOverlay MatRead UniqueLabel""",
    "CRF as RNN (torrvision/crfasrnn)": "MultiStageMeanfield",
    "MNC (daijifeng001/caffe-mnc)": "MaskPooling MaskResize ROIWarping",
    "happynear/caffe-windows": "GlobalLSEMargin InnerDistance min_is_better normalize_type",
    "senlinuc/caffe_ocr": "DenseBlock",
    "eric612/MobileNet-YOLO": """LaneData RegionLoss SegmentationEvaluate YoloSeg Yolov3
        gaussian_box""",
    "facebookarchive/C3D": """VideoSegmentationData VideoWithVoxelTruthData VoxelSoftmax
        num_truth_channels truth_scale""",
    "lmb-freiburg/flownet2": "FlowAugmentation FlowWarp GenerateAugmentationParameters",
    "twhui/LiteFlowNet": """ChannelNorm DataAugmentation ExpMax Grid NegSquare Warp
        augmentation_param""",
    "OpenPose (CMU-Perceptual-Computing-Lab/caffe_train)": "CPMData cpm_transform_param",
    "waifu2x-caffe (lltcggie/caffe)": "CropCenter",
    "NVIDIA/caffe": """DetectNetTransformation detectnet_augmentation_param
        detectnet_groundtruth_param""",
    "intel/caffe": "quantization_param random_aspect_ratio_param random_resize_param",
}


def folded(name: str) -> str:
    """The same for a type, its old-style name and its block."""
    return name.removesuffix("_param").replace("_", "").lower()


def fork_of(name: str) -> str:
    """A hint to append to a message about a name that BVLC Caffe lacks, or nothing."""
    is_derived = "_" in name  # a single word in capitals may be any enum's
    for fork, names in _NAMES.items():
        if any(x == name or (is_derived and folded(x) == folded(name)) for x in names.split()):
            return f"; it is from {fork}, and not supported"
    return ""
