"""A sandbox on loopback, for the length of a test."""

import subprocess
import sys
from contextlib import contextmanager

import httpx
import msgspec

from querymill.sandbox.settings import SandboxSettings


class Served:
    def __init__(self, url):
        self.url = url

    def stats(self):
        """requests, accepted, throttled, faults, billed, pages, cost_usd, max_in_flight and queries."""
        return httpx.get(f"{self.url}/stats", trust_env=False, verify=False, timeout=60).json()


@contextmanager
def sandbox(**settings):
    """Serve a sandbox with these `SandboxSettings`. Its hits point at its own address.

    Pass `canned=True` unless the test needs a real search: it starts sooner and costs less CPU.
    """
    line = msgspec.json.encode(msgspec.convert(settings, SandboxSettings)) + b"\n"
    command = [sys.executable, "-P", "-m", "querymill.sandbox", "--own-origin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as process:
        try:
            process.stdin.write(line)
            process.stdin.flush()
            url = process.stdout.readline().decode().strip()
            assert url, "the sandbox did not start"
            yield Served(url)
        finally:
            process.kill()
