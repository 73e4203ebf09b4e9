"""Drift alarms, and learning from the cloud's answers. Only `monitor.py` and `feeder.py` do I/O."""
