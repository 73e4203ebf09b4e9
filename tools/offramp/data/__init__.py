"""Labelled and unlabelled DATA on disk, as the samples that a gateway would make of it."""
