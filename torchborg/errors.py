"""The error that users can act on."""

from pathlib import Path


class InputError(ValueError):
    """A fault in a setting or a file. The command line prints its message alone."""


def require(condition: object, message: str) -> None:
    """Raise an InputError with the message unless the condition holds."""
    if not condition:
        raise InputError(message)


def existing_file(path: str | Path, role: str) -> Path:
    """The path with ~ expanded, or an InputError that says what the missing file was for."""
    file = Path(path).expanduser()
    require(file.is_file(), f"Cannot find the {role}: there is no file {file}.")
    return file
