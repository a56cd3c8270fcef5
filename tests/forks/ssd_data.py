"""A small set of coloured boxes, and a small SSD for it."""

from pathlib import Path

import cv2
import numpy as np

from ..nets import conv, layer, run

NAMES = ["background", "red", "green"]
SAMPLERS = "batch_sampler { max_sample: 1 max_trials: 1 } " + " ".join(
    "batch_sampler { sampler { min_scale: 0.3 max_scale: 1 min_aspect_ratio: 0.5 max_aspect_ratio: 2 } "
    f"sample_constraint {{ {bound} }} max_sample: 1 max_trials: 50 }}"
    for bound in ("min_jaccard_overlap: 0.1", "min_jaccard_overlap: 0.5", "max_jaccard_overlap: 1")
)
DISTORT = (
    "distort_param { brightness_prob: 0.5 brightness_delta: 32 contrast_prob: 0.5 contrast_lower: 0.5 "
    "contrast_upper: 1.5 hue_prob: 0.5 hue_delta: 18 saturation_prob: 0.5 saturation_lower: 0.5 "
    "saturation_upper: 1.5 random_order_prob: 0.2 }"
)
METHODS = "interp_mode: [LINEAR, AREA, NEAREST, CUBIC, LANCZOS4]"
MEAN = "mean_value: [104, 117, 123] scale: 0.01"
AUGMENT = (
    f"mirror: true emit_constraint {{}} expand_param {{ prob: 0.5 max_expand_ratio: 2 }} {DISTORT}"
)
CONVERT = (
    "convert_annoset --anno_type=detection --label_map_file=labels.prototxt --check_label=True"
)


def make_set(count=7, side=60, flags="--encoded=True", database="db"):
    """Images with their objects in XML and as text, the lists of them, and our database."""
    random, sizes = np.random.RandomState(3), []
    for i in range(count):
        height, width = random.randint(side, side * 3 // 2, 2)
        image, xml, text = np.full((height, width, 3), random.randint(90, 160, 3), np.uint8), "", ""
        for _ in range(random.randint(1, 4)):
            label, (w, h) = random.randint(1, 3), random.randint(side // 4, side * 2 // 3, 2)
            x, y = random.randint(width - w), random.randint(height - h)
            image[y : y + h, x : x + w] = [(40, 60, 200), (60, 190, 70)][label - 1]
            box = f"<xmin>{x}</xmin><ymin>{y}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
            xml += f"<object><name>{NAMES[label]}</name><difficult>{int(w % 5 == 0)}</difficult>"
            xml += f"<bndbox>{box}</bndbox></object>"
            text += f"{label} {x} {y} {x + w} {y + h}\n"
        cv2.imwrite(f"{i}.png", cv2.blur(image, (5, 5)))
        Path(f"{i}.xml").write_text(f"<annotation>{xml}</annotation>")
        Path(f"{i}.txt").write_text(text)
        sizes.append(f"{100 + i} {height} {width}\n")
    items = (f'item {{ name: "{name}" label: {i} }}\n' for i, name in enumerate(NAMES))
    Path("labels.prototxt").write_text("".join(items))
    Path("sizes.txt").write_text("".join(sizes))
    Path("list.txt").write_text("".join(f"{i}.png {i}.xml\n" for i in range(count)))
    run(f"{CONVERT} {flags} ./ list.txt {database}")


def resize(options="", height=32, width=32):
    return f"resize_param {{ height: {height} width: {width} {options} }}"


def annotated(transform, samplers="", batch=4, extra="", name="data"):
    source = f'data_param {{ source: "db" backend: LMDB batch_size: {batch} }}'
    options = f"transform_param {{ {transform} }} annotated_data_param {{ {samplers} }} {extra}"
    return layer("AnnotatedData", "-> data label", f"{source} {options}", name)


def head(name, outputs):
    return (
        conv(f"b -> {name}_map", outputs)
        + layer("Permute", f"{name}_map -> {name}_last", "permute_param { order: [0, 2, 3, 1] }")
        + layer("Flatten", f"{name}_last -> {name}")
    )


BODY = (
    conv("data -> a", 8, "kernel_size: 4 stride: 4")
    + layer("TanH", "a -> a")
    + conv("a -> c", 8, "kernel_size: 2 stride: 2")
    + layer("Normalize", "c -> b", "norm_param { across_spatial: false }")
    + head("offsets", 16)
    + head("scores", 12)
    + layer(
        "PriorBox",
        "b data -> priors",
        "prior_box_param { min_size: 10.5 max_size: 21.7 aspect_ratio: 2 variance: [0.1, 0.1, 0.2, 0.2] }",
    )
)


def detections(options="", extra=""):
    suppression = "nms_param { nms_threshold: 0.45 top_k: 20 } keep_top_k: 15"
    options = f"num_classes: 3 code_type: CENTER_SIZE {suppression} {options}"
    return (
        layer(
            "Reshape", "scores -> rows", f"reshape_param {{ shape {{ dim: [0, -1, 3] }} }} {extra}"
        )
        + layer("Softmax", "rows -> shares", f"softmax_param {{ axis: 2 }} {extra}")
        + layer("Flatten", "shares -> flat", extra)
        + layer(
            "DetectionOutput",
            "offsets flat priors -> found",
            f"detection_output_param {{ {options} }} {extra}",
        )
    )


def small_ssd(transform, samplers=SAMPLERS, output="", evaluate=""):
    train, test = "include { phase: TRAIN }", "include { phase: TEST }"
    return (
        annotated(f"{MEAN} {transform}", samplers, 4, train)
        + annotated(f"{MEAN} {resize()}", "", 1, test, "test")
        + BODY
        + layer(
            "MultiBoxLoss",
            "offsets scores priors label -> loss",
            f"multibox_loss_param {{ num_classes: 3 code_type: CENTER_SIZE }} {train} "
            "propagate_down: [true, true, false, false]",
        )
        + detections(output, test)
        + layer(
            "DetectionEvaluate",
            "found label -> detection_eval",
            f"detection_evaluate_param {{ num_classes: 3 overlap_threshold: 0.15 {evaluate} }} {test}",
        )
    )
