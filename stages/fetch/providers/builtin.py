"""What the built-in adapters share, so that each can state it instead of coding it."""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, NamedTuple

from querymill.stages.fetch.providers import wire
from querymill.stages.fetch.providers.base import Provider, Reply, Request, Search
from querymill.stages.fetch.providers.failures import error_body, words
from querymill.stages.fetch.providers.fitting import SiteLists
from querymill.stages.fetch.providers.places import GOOGLE_LANGUAGES
from querymill.stages.records import Failure, FailureKind, Options

_CODE_PATHS = (["tag"], ["code"], ["status"], ["error", "code"], ["error", "type"])


class Meaning(NamedTuple):
    """What a failure is, where the usual reading of its status is wrong. It is known by one sign."""

    kind: FailureKind
    statuses: tuple[int, ...] = ()
    code: str | int | None = None  # the service's own, in its JSON
    says: str = ""  # part of the message, in lower case
    specific: bool = False
    advice: str = ""


class BuiltIn(Provider):
    key_header = ""  # by default the key is a bearer token
    list_price: float | None = None  # where it is the same for every page of every search
    meanings: Sequence[Meaning] = ()  # the first that fits applies
    types: Sequence[str] = ()  # the values of the option `type`, where it takes no others
    type_param = ""  # and its own name for that option
    beside_hits: Collection[str] | None = ()

    def price(self, search: Search) -> float | None:
        return self.list_price or super().price(search)

    def warnings(self, options: Options) -> list[str]:
        found = super().warnings(options)
        if self.types and options.type not in ("", "auto", *self.types):
            found.append(
                f'{self.kind} has no type "{options.type}"; it is ignored (it has {", ".join(self.types)})'
            )
        return found

    def classify(self, reply: Reply) -> Failure:
        return self._explained(super().classify(reply), reply.status, error_body(reply.body))

    def _explained(self, failure: Failure, status: int = 200, error: object = None) -> Failure:
        codes = [code for path in _CODE_PATHS if (code := wire.dig(error, *path))]
        for meaning in self.meanings:
            said = meaning.says and meaning.says in failure.message.lower()
            if said or status in meaning.statuses or meaning.code in codes:
                message = f"{failure.message}. {meaning.advice}" if meaning.advice else failure.message
                return Failure(meaning.kind, message, specific=meaning.specific)
        return failure

    def _type(self, options: Options) -> object:
        return options.type if options.type in self.types else self.settings.params.get(self.type_param)

    def _notices(self, notes: object) -> list[str]:
        """Warnings from the provider's remarks on a search."""
        said = map(words, notes[:10] if isinstance(notes, list) else [notes])
        return [f"{self.kind} sent a notice ({note})" for note in said if note]

    def _get(self, path: str, key: str | None, params: Mapping[str, object]) -> Request:
        return wire.get(self.base_url + path, self._credentials(key), params)

    def _post(self, path: str, key: str | None, body: object) -> Request:
        return wire.post(self.base_url + path, self._credentials(key), body)

    def _credentials(self, key: str | None) -> dict[str, str]:
        return {self.key_header: key} if key and self.key_header else wire.bearer(key)


class GoogleService(BuiltIn):
    """One that passes Google's own parameters on."""

    honours = wire.DOMAINS | wire.DATES | {"country", "language", "location"}
    closed_lists = (("language", GOOGLE_LANGUAGES),)
    site_lists = SiteLists("both")
    max_results = 100
    billed_page = 10
    page_size = 10  # a larger `num` may be ignored, and Serper refuses free accounts for it

    def warnings(self, options: Options) -> list[str]:
        return super().warnings(options) + wire.unconfirmed_dates(self.kind, options)

    def _query(self, search: Search, **more: object) -> dict[str, Any]:
        options = self.fitted(search.options)
        words = wire.with_sites(search.text, options)
        return {**self.settings.params, "q": words, **_google_parameters(options), **wire.given(**more)}

    def _sites_left_out(self, search: Search) -> list[str]:
        if not (search.options.include_domains or search.options.exclude_domains):
            return []
        return wire.sites_left_out(self.kind, search, wire.with_sites(search.text, search.options))


@lru_cache(maxsize=256)
def _google_parameters(options: Options) -> dict[str, Any]:
    dates = wire.google_dates(options)
    return wire.given(gl=options.country.lower(), hl=options.language, location=options.location, tbs=dates)
