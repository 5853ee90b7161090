"""The `[pages]` table of the config."""

import os
import re
from typing import Literal, TypeAlias

from msgspec import Struct

from querymill.stages.urls import bare_domain

Prefer: TypeAlias = Literal["cost", "speed"]

DIRECT = "direct"

_RANGES: dict[str, tuple[float, float]] = {
    "top": (0, 100),
    "min_length": (1, 1_000_000),
    "host_delay": (0, 3600),
    "max_host_delay": (0, 3600),
    "host_concurrency": (1, 256),
    "concurrency": (1, 10_000),
    "workers": (0, 512),
    "max_bytes": (1024, 1 << 30),
    "max_redirects": (0, 30),
    "timeout": (0.01, 3600),
    "extract_timeout": (0.01, 3600),
    "cooldown": (0, 60),
}


class DomainClass(Struct, frozen=True, forbid_unknown_fields=True):
    """Sites that are best read in the same way. A field left out keeps the built-in class's value."""

    domains: list[str] | None = None  # "a.org" with its subdomains, or "docs.*" for a first label
    order: list[str] | None = None  # readers, by name or by kind

    def __post_init__(self) -> None:
        for domain in self.domains or ():
            if not bare_domain(domain.removesuffix(".*")):
                raise ValueError(f'{domain!r} is not a domain; write one such as "example.org" or "docs.*"')


class PageSettings(Struct, frozen=True, forbid_unknown_fields=True):
    """How pages are read. Durations are seconds. A value out of range raises ValueError."""

    top: int = 0  # how many hits of each query are read
    readers: list[str] | None = None  # "direct" and names of provider tables
    prefer: Prefer | None = None
    cluster: str | None = None  # the address of a Dask scheduler
    allow_private: bool = False
    use_proxy: bool = False  # obey HTTP_PROXY, HTTPS_PROXY and NO_PROXY, which weakens the guard
    user_agent: str = "querymill/0.2 (automated page reader)"
    classes: dict[str, DomainClass] = {}
    min_length: int = 200  # characters, not counting Markdown syntax
    host_delay: float = 0.5  # between the starts of two requests to one host
    max_host_delay: float = 30.0  # the longest Crawl-delay or Retry-After that is waited for
    host_concurrency: int = 2
    concurrency: int = 128
    workers: int = 0  # extraction processes; 0 is one for each core, up to 16
    max_bytes: int = 10_000_000  # of one body, before and after decompression
    max_redirects: int = 5
    timeout: float = 30.0  # on the network for one attempt, redirects included
    extract_timeout: float = 30.0
    cooldown: float = 1.0  # before a reader's second attempt

    def __post_init__(self) -> None:
        for name, (low, high) in _RANGES.items():
            if not low <= (value := getattr(self, name)) <= high:
                raise ValueError(f"{name} is {value}; it must be from {low} to {high}")
        if self.prefer not in (None, "cost", "speed"):
            raise ValueError(f'prefer is {self.prefer!r}; it must be "cost" or "speed"')
        if self.readers is not None and not 0 < len(self.readers) == len(set(self.readers)):
            raise ValueError(f'readers is {self.readers}; name at least one, such as "direct", and each once')
        if not re.fullmatch(r"[!-~]([ -~]{0,500}[!-~])?", self.user_agent):
            raise ValueError(f"user_agent is {self.user_agent!r}; it must be one short line of ASCII")
        if self.cluster is not None and not re.fullmatch(r"((tcp|tls)://)?[^\s/]+:\d{1,5}/?", self.cluster):
            raise ValueError(f'cluster is {self.cluster!r}; write an address such as "tcp://10.0.0.5:8786"')

    @property
    def worker_count(self) -> int:
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
        return self.workers or min(cores or 1, 16)
