"""Real server programs on loopback."""

import os
import shutil
import socket
import subprocess
import time
from contextlib import contextmanager

import pytest


def missing(what):
    """Skip the test for a user who lacks something; fail it in CI."""
    if os.environ.get("CI"):
        pytest.fail(f"{what} is missing, and CI must install it")
    pytest.skip(f"needs {what}")


def program(name):
    return shutil.which(name) or shutil.which(name, path="/usr/sbin") or missing(f"{name} on PATH")


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@contextmanager
def serving(command, port, **popen):
    """Run a server until the block ends. Yields its process once the port answers."""
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL, **popen)
    try:
        deadline = time.monotonic() + 60
        while True:
            try:
                socket.create_connection(("127.0.0.1", port), timeout=1).close()
                break
            except OSError:
                assert process.poll() is None, f"{command[0]} exited with {process.returncode}"
                assert time.monotonic() < deadline, f"{command[0]} did not start"
                time.sleep(0.02)
        yield process
    finally:
        process.terminate()
        process.wait()
