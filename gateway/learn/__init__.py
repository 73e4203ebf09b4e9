"""Drift alarms, and learning a site from the answers of the cloud. All but `watch.py` is free of I/O."""
