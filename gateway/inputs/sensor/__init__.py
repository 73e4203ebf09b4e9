"""Sensor readings, bursts and whole windows."""
