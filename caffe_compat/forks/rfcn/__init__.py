"""R-FCN, and its online mining of hard examples (OHEM)."""
