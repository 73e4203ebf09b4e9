"""Bytes to tensors: one folder for each kind of input."""
