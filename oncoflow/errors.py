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


class Denied(OncoflowError):
    """The credentials do not permit the request."""


class Unavailable(OncoflowError):
    """A service does not respond or is overloaded, so the same request may succeed later."""


@contextmanager
def user_errors() -> Iterator[None]:
    """Turn a missing package, or an OS error such as a full disk, into an `OncoflowError` that quotes no path."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise OncoflowError(
            f"This needs the package {str(error.name).partition('.')[0]}, which is not installed. The light install "
            "can only predict: run `make install` for everything else."
        ) from None
    except OSError as error:
        if not error.strerror or isinstance(error, BrokenPipeError):
            raise
        raise OncoflowError(
            f"A file could not be read or written: {error.strerror}. Check the space and the permissions of the "
            "store, the cache and the output folder.",
            private=f"The file is {error.filename}." if error.filename else "",
        ) from None


_CACHE_DELETED = "The store's work/ folder was deleted while this run went on. Run again."


class CacheDeleted(OncoflowError):
    """The store's cache was deleted under a run, as erasing a patient's data does."""

    def __init__(self, message: str = _CACHE_DELETED, *, private: str = "") -> None:
        super().__init__(message, private=private)
