"""TextBoxes, an SSD for words."""
