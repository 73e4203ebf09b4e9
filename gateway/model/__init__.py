"""The bundle format, the rule that decides where a sample leaves the ladder, and the runner."""
