"""SSD, the single-shot detector."""
