"""One-shot video object segmentation."""
