"""The rows of `python -m bench`."""
