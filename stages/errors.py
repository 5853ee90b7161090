"""The exception tree. Every message says where, what was found and what to do next."""


class QuerymillError(Exception):
    """The base of everything that querymill raises on purpose."""


class UsageError(QuerymillError):
    """The request cannot be carried out as given. The command exits 2."""


class ConfigError(UsageError):
    """A setting is unknown or invalid, or an API key is missing."""


class InputError(UsageError):
    """The query list cannot be read, or can be read in more than one way."""


class StorageError(QuerymillError):
    """A run folder, the cache or the shared state is locked, full, damaged or of a newer format."""


class SearchError(QuerymillError):
    """One search or fetch gave no answer. `kind` names the cause for programs."""

    def __init__(self, kind: str, message: str) -> None:
        super().__init__(kind, message)
        self.kind = kind
        self.message = message
        self.correlation_id: str | None = None

    def __str__(self) -> str:
        return self.message


class SearchFailed(SearchError):
    """Every provider was tried and none answered."""


class SearchDeferred(SearchError):
    """A budget, quota, cap, bad key or outage stands in the way. The same search may work later."""


class Refused(SearchError):
    """The approval callback said no."""


class DeadlineExceeded(SearchError):
    """The caller's deadline passed first."""
