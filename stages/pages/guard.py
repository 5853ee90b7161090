"""Keeping untrusted URLs away from the user's own machine and network."""

import socket
from contextlib import suppress
from functools import lru_cache, partial
from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import trio

from querymill.stages.records import Failure

_NAT64 = ip_network("64:ff9b::/96")
_GLOBAL_UNICAST = ip_network("2000::/3")
# Special ranges that some Python versions call global, and Azure's host agent, which has a public address.
_ALSO_PRIVATE = tuple(map(ip_network, ("192.0.0.0/24", "192.88.99.0/24", "168.63.129.16/32")))
_PRIVATE_NAMES = (".localhost", ".local", ".internal", ".lan", ".home.arpa", ".corp", ".intranet")
_REMEMBERED = 4096
_REMEMBER_FOR = 60.0


@lru_cache(_REMEMBERED)
def is_public(address: str) -> bool:
    """Whether an IP address is on the open internet. One that wraps an IPv4 address is judged by that."""
    ip = ip_address(address)
    if isinstance(ip, IPv6Address):
        inner = IPv4Address(int(ip) & 0xFFFFFFFF) if ip in _NAT64 else ip.ipv4_mapped or ip.sixtofour
        if inner is None:
            return ip in _GLOBAL_UNICAST and ip.is_global and ip.teredo is None
        ip = inner
    return ip.is_global and not ip.is_multicast and not any(ip in network for network in _ALSO_PRIVATE)


def refusal(host: str) -> Failure:
    return Failure(
        "refused", f"{host} is a private address; set allow_private = true under [pages] to read it"
    )


class Resolver:
    """Looks host names up, and remembers the answers for a minute."""

    def __init__(self) -> None:
        self._known: dict[str, tuple[float, list[str]]] = {}
        # Dead domains take seconds to fail, and must not use up the threads that trio shares out.
        self._threads = trio.CapacityLimiter(128)

    async def addresses(self, host: str) -> list[str]:
        """The host's IP addresses, best first. A name that does not resolve has none."""
        with suppress(ValueError):
            return [str(ip_address(host))]
        until, addresses = self._known.get(host, (0.0, []))
        if addresses and trio.current_time() < until:
            return addresses
        try:
            look_up = partial(socket.getaddrinfo, host, None, type=socket.SOCK_STREAM)
            found = await trio.to_thread.run_sync(look_up, limiter=self._threads, abandon_on_cancel=True)
        except (OSError, UnicodeError):
            return []
        addresses = list(dict.fromkeys(str(entry[4][0]) for entry in found))
        if len(self._known) >= _REMEMBERED:
            del self._known[next(iter(self._known))]
        self._known[host] = (trio.current_time() + _REMEMBER_FOR, addresses)
        return addresses

    async def looks_private(self, host: str) -> bool:
        """Judge a host that someone else, a service or a proxy, will look up and connect to."""
        if f".{host}".endswith(_PRIVATE_NAMES) or not ("." in host or ":" in host):
            return True
        with trio.move_on_after(10):
            return not all(map(is_public, await self.addresses(host)))
        return False
