"""Keeps the resident size to what is in use."""

import ctypes


def return_freed_memory() -> None:
    """Loading a model leaves glibc holding several freed copies of its weights. Other C libraries have no such call."""
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):
        trim(0)
