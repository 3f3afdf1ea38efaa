"""The error that users can act on."""


class InputError(ValueError):
    """A fault in a setting or a file. The command line prints its message alone."""


def require(condition: object, message: str) -> None:
    """Raise an InputError with the message unless the condition holds."""
    if not condition:
        raise InputError(message)
