"""The exceptions that users are meant to read."""

from collections.abc import Iterator
from contextlib import contextmanager


class OncoflowError(Exception):
    """A failure that the user can fix. The message names the cause and the remedy.

    The message may reach shared logs, so it never quotes the data. Values from a sheet or a
    folder tree go in `private`, which only the user's own terminal shows.
    """

    def __init__(self, message: str, *, private: str = "") -> None:
        super().__init__(message)
        self.private = private


class Unavailable(OncoflowError):
    """A service does not answer or is overloaded, so the same request may succeed later."""


@contextmanager
def explained() -> Iterator[None]:
    """Turn the operating system's refusals, such as a full disk, into messages that quote no path."""
    try:
        yield
    except OSError as error:
        if not error.strerror or isinstance(error, BrokenPipeError):
            raise
        raise OncoflowError(
            f"A file could not be read or written: {error.strerror}. Check the space and the permissions of the "
            "store, the cache and the output folder.",
            private=f"The file is {error.filename}." if error.filename else "",
        ) from None
