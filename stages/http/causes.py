"""Words for a failed connection."""

import trio


def root_cause(error: BaseException) -> str:
    """The innermost error says the most: httpx's own often has no message."""
    message = type(error).__name__
    inner: BaseException | None = error
    while inner is not None and not isinstance(inner, trio.Cancelled):
        message = (isinstance(inner, OSError) and inner.strerror) or str(inner) or message
        grouped = inner.exceptions[0] if isinstance(inner, ExceptionGroup) else None
        inner = grouped or inner.__cause__ or inner.__context__
    return message[:200]
