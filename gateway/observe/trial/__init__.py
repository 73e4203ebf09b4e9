"""A field trial's record. Imported only where `[trial]` is set."""
