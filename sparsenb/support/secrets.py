"""The parts of a URL that may be secret: its query, and its user and password."""

import re

# The second form is a password with a "/" or "?" that should have been escaped.
USER = re.compile(r"(?<=://)(?:[^/?\s]*@|[^/?\s:@]*:(?![:/]|\d+[/?])[^\s@]*@)")
# Elsewhere than in HTTP, a question mark alone is a wildcard.
_QUERY = re.compile(r"(https?://[^?\s]*)\?(?:(?!::)\S)*|(://[^?\s]*)\?[^/\s]*=(?:(?!::)\S)*", re.IGNORECASE)


def without_secrets(text: str) -> str:
    """A URL, a chain of them, or a message that holds some, as it may be shown and stored."""
    return _QUERY.sub(r"\1\2", USER.sub("", text))
