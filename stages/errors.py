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


def check_format(where: object, found: int, newest: int) -> None:
    """Refuse a store that a later release wrote."""
    if found > newest:
        raise StorageError(
            f"{where}: written in format {found}, and this querymill reads formats up to {newest}. "
            "Nothing was changed. Upgrade querymill."
        )


def write_error(path: object, error: Exception) -> StorageError:
    reason = getattr(error, "strerror", None) or error
    return StorageError(
        f"{path}: cannot write ({reason}). What was recorded is safe. "
        "Free some disk space or check the folder's permissions, then run the same command again."
    )


def missing_extra(what: str, extra: str) -> ConfigError:
    return ConfigError(
        f'{what} needs the extra "{extra}". In querymill\'s folder, run: pip install ".[{extra}]"'
    )
