"""A TCP stream on which a request and its reply take one turn of the scheduler where trio's takes three."""

import socket
from typing import Self

import trio

_RECEIVE_BYTES = 65536


class TcpStream(trio.abc.Stream):
    """For one task at a time. Sending is no checkpoint unless it has to wait; receiving always is."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        connected.setblocking(False)

    @classmethod
    async def open(cls, host: str, port: int) -> Self:
        return cls(socket.socket(fileno=(await trio.open_tcp_stream(host, port)).socket.detach()))

    async def send_all(self, data: bytes | bytearray | memoryview) -> None:
        left = memoryview(data)
        while left:
            try:
                left = left[self._socket.send(left) :]
            except BlockingIOError:
                await self.wait_send_all_might_not_block()
            except OSError as error:
                raise trio.BrokenResourceError from error

    async def wait_send_all_might_not_block(self) -> None:
        await trio.lowlevel.wait_writable(self._socket)

    async def receive_some(self, max_bytes: int | None = None) -> bytes:
        while True:
            await trio.lowlevel.wait_readable(self._socket)
            try:
                return self._socket.recv(max_bytes or _RECEIVE_BYTES)
            except BlockingIOError:
                continue
            except OSError as error:
                raise trio.BrokenResourceError from error

    def is_quiet(self) -> bool:
        """Whether it is open at both ends, and has nothing to read."""
        try:
            self._socket.recv(1, socket.MSG_PEEK)
        except OSError as error:
            return isinstance(error, BlockingIOError)
        return False

    def close(self) -> None:
        if self._socket.fileno() >= 0:
            trio.lowlevel.notify_closing(self._socket)
            self._socket.close()

    async def aclose(self) -> None:
        self.close()
