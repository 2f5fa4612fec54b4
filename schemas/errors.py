"""The errors that people are meant to read."""


class ChurnwatchError(Exception):
    """A fault in the input, settings or surroundings. The message is one line that names the cause."""


class FormatError(ChurnwatchError):
    """A snapshot, bundle or internal message that cannot be opened."""
