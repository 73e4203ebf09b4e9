"""Sensor windows, for the tools. Start at `kind.py`."""
