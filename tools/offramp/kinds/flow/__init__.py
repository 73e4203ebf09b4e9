"""Network flows, for the tools. Start at `kind.py`."""
