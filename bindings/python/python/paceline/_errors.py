"""Why a call brought no response."""

import functools
import ssl
from typing import Any

from . import _native


class Error(Exception):
    """Each error is also one of the host library's, so that its usual handlers still catch it."""

    retry_after: float | None = None
    """The seconds until another try may succeed, if that is known."""

    def __str__(self) -> str:
        return str(self.args[0]) if self.args else ""

    def __reduce__(self) -> tuple[Any, ...]:
        # A class that was made for a host library has no name to be found by in another process.
        is_joined = len(type(self).__bases__) == 2
        bases = type(self).__bases__ if is_joined else (type(self),)
        return _restored, (bases, str(self)), {"retry_after": self.retry_after}


class RateLimitedError(Error):
    """A limit will not allow the request within `max_wait`. It was not carried out."""


class TooLargeError(Error):
    """The request costs more than the whole limit."""


class UnknownOutcomeError(Error):
    """A write may or may not have been carried out. Look before sending it again."""


class UnreachableError(Error):
    """The server cannot be reached or trusted, or keeps failing."""


class StoreError(Error):
    """The shared store refused the password, or it failed and is required."""


KINDS: dict[str, type[Error]] = {
    "RateLimited": RateLimitedError,
    "TooLarge": TooLargeError,
    "UnknownOutcome": UnknownOutcomeError,
    "Server": UnreachableError,
    "Transport": UnreachableError,
    "Unreachable": UnreachableError,
    "Store": StoreError,
}


@functools.cache
def _joined(own: type, host: type) -> Any:
    return type(own.__name__, (own, host), {"__module__": "paceline"})


def _restored(bases: tuple[type, ...], message: str) -> Any:
    """The host's constructor is not called, since each takes other arguments."""
    kind: Any = _joined(*bases) if len(bases) == 2 else bases[0]
    error = kind.__new__(kind)
    error.args = (message,)
    return error


def error_for(
    failure: _native.Failure, host: type[Exception], request: object, cause: Exception | None
) -> Error:
    kind, message, retry_after, _ = failure.args
    error = _restored((KINDS.get(kind, Error), host), message)
    vars(error).update({"response": None} | vars(cause or failure))
    error.request, error.retry_after = request, retry_after
    return error  # type: ignore[no-any-return]


def is_caused_by(error: BaseException | None, *kinds: type[BaseException]) -> bool:
    """Looks no deeper than HTTP libraries wrap their errors."""
    for _ in range(6):
        if error is None or isinstance(error, kinds):
            return error is not None
        wrapped = (it for it in error.args if isinstance(it, BaseException))
        error = error.__cause__ or next(wrapped, None)
    return False


def failure_kind(error: Exception, was_not_sent: bool) -> str:
    if is_caused_by(error, ssl.SSLCertVerificationError):
        return "untrusted"
    return "not-sent" if was_not_sent else "lost"
