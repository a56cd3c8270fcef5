"""Which of Caffe's forks has a layer type, field or value that we lack."""

# A type stands for its old-style name and its block of options too. Message.field is a field
# whose name is too plain to say alone, and Message.field[] one that the fork lets repeat.
_NAMES = {
    "Cascade R-CNN (zhaoweicai/cascade-rcnn)": """BboxAccuracy BoxGroupOutput DecodeBBox
        DetectionData DetectionGroupAccuracy DetectionGroupLoss EvalData FrcnnOutput HardMining
        ProposalTarget ScaleRoute bbox_reg_param""",
    "DeepLab (TheLegendAli/DeepLab-Context) and PSPNet": """AdaptiveBiasChannel BiasChannel
        CensorLabel ChannelAggregator DenseCRF DomainTransform DominantChannel GainChannel
        IgnoreOverlay MatRead UniqueLabel""",
    "CRF as RNN (torrvision/crfasrnn)": "MultiStageMeanfield",
    "MNC (daijifeng001/caffe-mnc)": "MaskPooling MaskResize ROIWarping",
    "happynear/caffe-windows": """GeneralContrastiveLoss GeneralTripletLoss GlobalLSEMargin
        InnerDistance LabelSpecificRescale ScaleParameter.min_value blob_filler min_is_better
        normalize_type""",
    "xialuxi/arcface-caffe": "CombinedMargin",
    "TextBoxes++ (MhLiao/TextBoxes_plusplus)": "denser_prior_boxes use_polygon",
    "DSS (Andrew-Qibin/caffe_dss)": "ImageDataParameter.normalize",
    "gklz1982/caffe-yolov2": """BoxData DataParameter.side DetectionOutputParameter.biases
        DetectionOutputParameter.coords EvalDetection""",
    "eric612/MobileNet-YOLO": """LaneData RegionLoss SegmentationEvaluate YoloSeg Yolov3
        TransformationParameter.resize_param[] gaussian_box seg_scales single_class train_diffcult
        yolo_data_jitter yolo_data_type""",
    "facebookarchive/C3D": """VideoSegmentationData VideoWithVoxelTruthData VoxelSoftmax
        num_truth_channels truth_scale""",
    "lmb-freiburg/flownet2": """AugmentationParameter.rotate AugmentationParameter.squeeze
        AugmentationParameter.translate AugmentationParameter.zoom Correlation1D CustomData
        DataParameter.encoding DataParameter.slice_point FlowAugmentation
        GenerateAugmentationParameters chromatic_eigvec coeff_schedule_param preselection_file
        preselection_label rand_permute rand_permute_seed""",
    "bryanyzhu/Hidden-Two-Stream": "CharbonnierLoss MultiFrameData border_ratio ssim_loss_param",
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
