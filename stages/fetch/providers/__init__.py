"""Provider adapters, found by kind. Each is one module, imported only when it is asked for, and does no I/O.

Start at `Provider` in `base.py`, then read a short adapter such as `perplexity.py`. What adapters share:

- `wire.py` writes requests and picks values out of replies, and `failures.py` reads errors.
- `fitting.py` fits a search's options to what a provider takes.
- `replies.py` has the rules that every adapter's reading of a reply must pass. The engine calls only it.
- `queues.py` is for providers that answer later, and `batches.py` for those that take many queries at once.
- `google.py` serves the adapters of Google's results, and `declared.py` those that users describe.
"""

from importlib import import_module
from importlib.metadata import entry_points

from querymill.stages.errors import ConfigError
from querymill.stages.fetch.providers.base import Provider

ENTRY_POINT_GROUP = "querymill.providers"
_BUILT_IN = {
    "exa": "exa:Exa",
    "tavily": "tavily:Tavily",
    "brave": "brave:Brave",
    "serper": "serper:Serper",
    "serpapi": "serpapi:SerpApi",
    "searchapi": "searchapi:SearchApi",
    "dataforseo": "dataforseo:DataForSEO",
    "perplexity": "perplexity:Perplexity",
    "firecrawl": "firecrawl:Firecrawl",
    "parallel": "parallel:Parallel",
    "linkup": "linkup:Linkup",
    "you": "you:You",
    "wikipedia": "wikipedia:Wikipedia",
    "openalex": "openalex:OpenAlex",
    "crossref": "crossref:Crossref",
    "semanticscholar": "semanticscholar:SemanticScholar",
    "searxng": "searxng:SearXNG",
    "meilisearch": "meilisearch:Meilisearch",
    "elasticsearch": "elasticsearch:Elasticsearch",
    "opensearch": "elasticsearch:OpenSearch",
    "jina": "jina:Jina",
    "custom": "custom:Custom",
}


def kinds() -> list[str]:
    """Every kind that a config can name: the built-in ones, then those of installed packages."""
    return [*_BUILT_IN, *sorted(entry_points(group=ENTRY_POINT_GROUP).names - _BUILT_IN.keys())]


def provider_class(kind: str) -> type[Provider]:
    """Return the adapter of this kind. A package cannot replace a built-in one."""
    if kind not in _BUILT_IN:
        return _from_package(kind)
    module, name = _BUILT_IN[kind].split(":")
    found: type[Provider] = getattr(import_module(f"{__name__}.{module}"), name)
    return found


def _from_package(kind: str) -> type[Provider]:
    points = entry_points(group=ENTRY_POINT_GROUP)
    if kind not in points.names:
        raise ConfigError(f'There is no provider of kind "{kind}". The kinds are: {", ".join(kinds())}.')
    where = f'The provider "{kind}" ({points[kind].value})'
    try:
        found = points[kind].load()
    except Exception as error:
        raise ConfigError(f"{where} cannot be loaded: {error!r}. Repair or remove its package.") from error
    if not (isinstance(found, type) and issubclass(found, Provider)):
        raise ConfigError(f"{where} is not a subclass of Provider. Repair or remove its package.")
    return found
