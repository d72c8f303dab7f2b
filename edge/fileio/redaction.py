"""Removes camera credentials from messages."""

import re

# The first group of each pattern is kept, and the rest of the match is redacted. They also match malformed URLs.
_CREDENTIAL_PATTERNS = (
    re.compile(r"(:/+[^\s?@]*/[^\s?@:]*\?)\S+"),  # a query, which may contain an @
    re.compile(r"(:/+|^\w+//|^(?=[^/\s]*:[^/]))(?:(?! ! ).)*(?=@)"),  # user and password
    re.compile(r"(:/+[^\s?]*\?)\S+"),
    re.compile(r"(:/+[^\s/:\[]+:)(?!\d+(?:[/\s?]|$))[^\s/]+"),  # a password where the port should be
    re.compile(r"""((?:pw|pwd|pass\w*|token|key|secret)\s*=\s*)(?:"[^"]*"|'[^']*'|\S+)""", re.IGNORECASE),
)


def redact_credentials(source: str) -> str:
    """Return the URL or pipeline `source` without credentials, including those in its query or path."""
    for pattern in _CREDENTIAL_PATTERNS:
        source = pattern.sub(r"\1***", source)
    return source
