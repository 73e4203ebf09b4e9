"""The operator's side of fleet pushes."""
