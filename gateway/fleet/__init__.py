"""Signed pushes of settings and bundles: received, fetched, tried out, applied and taken back."""
