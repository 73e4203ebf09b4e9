"""Frames from network cameras, V4L2 devices and video files."""
