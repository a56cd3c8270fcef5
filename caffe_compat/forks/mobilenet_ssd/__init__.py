"""What MobileNetV2-SSDLite added to SSD."""
