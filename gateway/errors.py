"""The one exception tree. Each message is a line that a user can act on, shown without a traceback."""


class OfframpError(Exception):
    """The job failed."""

    exit_status = 1


class UsageError(OfframpError):
    """A command's arguments or a setting are wrong."""

    exit_status = 2


class BadSample(OfframpError):
    """One sample cannot be classified; the next is unaffected."""


class BrokenInput(BadSample):
    """The sender's bytes are damaged. No setting or model could make them usable, so they never roll a change back."""


class BadBundle(OfframpError):
    """A bundle cannot be opened or run."""
