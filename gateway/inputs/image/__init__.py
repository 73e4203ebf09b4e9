"""Camera frames."""
