"""Camera frames, for the tools. Start at `kind.py`."""
