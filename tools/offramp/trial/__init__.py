"""What becomes of a field trial's record: a report, and DATA."""
