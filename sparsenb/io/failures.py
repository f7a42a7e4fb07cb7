"""From whatever a library raises to one line that names the cause, and says whether it may pass."""

import errno
import socket
import ssl
import traceback
from collections.abc import Iterator
from contextlib import contextmanager
from http.client import responses

from sparsenb.errors import InputError, RefusedError, SparsenbError, StorageError
from sparsenb.support.secrets import without_secrets

PASSING_STATUSES = {408, 429, *range(500, 600)} - {501}
_PASSING_ERRNOS = {
    *(errno.EIO, errno.ESTALE, errno.EAGAIN, errno.EBUSY),
    *(errno.ENETDOWN, errno.ENETUNREACH, errno.EHOSTUNREACH),
}
# Of aiohttp and botocore, by name, since neither need be installed.
_BROKEN_CONNECTIONS = {
    *("ConnectionError", "ClientConnectionError", "HTTPClientError"),
    *("ClientPayloadError", "IncompleteReadError"),
}


@contextmanager
def explained(what: str, *, guess: str = "") -> Iterator[None]:
    """`guess` is added to `what` where neither a server nor the system gave a reason."""
    try:
        yield
    except (SparsenbError, MemoryError):
        raise
    except Exception as error:
        text = "".join(traceback.format_exception(error))
        raise _explanation(error, what, guess) from (error if text == without_secrets(text) else None)


def may_pass(error: BaseException) -> bool:
    """Whether the same work is worth trying again."""
    if isinstance(error, SparsenbError):
        return isinstance(error, StorageError)
    if status := _status(error):
        return status in PASSING_STATUSES
    causes = list(_causes(error))
    if any(isinstance(cause, ssl.SSLCertVerificationError) for cause in causes):
        return False
    return any(
        isinstance(cause, TimeoutError | socket.gaierror)
        or getattr(cause, "errno", None) in _PASSING_ERRNOS
        or not _BROKEN_CONNECTIONS.isdisjoint(kind.__name__ for kind in type(cause).__mro__)
        for cause in causes
    )


def _explanation(error: Exception, what: str, guess: str) -> SparsenbError:
    cause, status = error.__cause__ or error, _status(error)
    if status:
        detail = f"the server answered {status} {responses.get(status, '')}".strip()
        detail += f" ({code})" if (code := _s3_code(error)) else ""
    elif isinstance(error, TimeoutError):
        detail = "no answer came in time"
    else:
        detail = getattr(cause, "strerror", None) or str(cause).partition("\n")[0] or type(cause).__name__
    if may_pass(error):
        return StorageError(f"{what}: {detail}. Try again later: a run resumes where it stopped")
    if type(error).__name__ == "NoCredentialsError":
        return InputError(f"{what}: no AWS credentials are set. For a public bucket, set FSSPEC_S3_ANON=true")
    if status in (401, 403):
        return RefusedError(f"{what}: {detail}. Check the credentials, or whether the link has expired")
    if status:
        return RefusedError(f"{what}: {detail}")
    return InputError(f"{what}{'' if isinstance(cause, OSError) and cause.errno else guess}: {detail}")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__


def _s3_answer(error: BaseException) -> dict:
    answers = (getattr(cause, "response", None) for cause in _causes(error))
    return next((answer for answer in answers if isinstance(answer, dict)), {})


def _s3_code(error: BaseException) -> str:
    """Such as "ExpiredToken". An answer without a body only repeats its status."""
    code = _s3_answer(error).get("Error", {}).get("Code") or ""
    return "" if code.isdecimal() else code


def _status(error: BaseException) -> int | None:
    """The HTTP status of a failed request, as aiohttp, gcsfs, Azure and botocore give it."""
    found = [vars(cause).get(key) for cause in _causes(error) for key in ("status", "code", "status_code")]
    found.append(_s3_answer(error).get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((status for status in found if isinstance(status, int) and 300 <= status < 600), None)
