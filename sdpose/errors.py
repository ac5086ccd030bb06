"""The exception type for user-facing errors."""


class InputError(ValueError):
    """Invalid input. The message is one sentence: the file or parameter, the cause and the remedy."""
