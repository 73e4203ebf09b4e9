"""Measures a bundle, or saved scores, against the baselines."""
