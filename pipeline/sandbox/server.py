"""The sandbox as an HTTP/1.1 server."""

import socket
import sys
import time
from contextlib import suppress
from functools import partial
from http import HTTPStatus

import h11
import trio

from querymill.sandbox.core import MAX_BODY, Sandbox, SandboxRequest
from querymill.sandbox.settings import SandboxSettings


async def serve(
    settings: SandboxSettings,
    host: str = "127.0.0.1",
    port: int = 0,
    origin: str | None = None,
    *,
    task_status: trio.TaskStatus[str] = trio.TASK_STATUS_IGNORED,
) -> None:
    """Serve until cancelled, and report the base URL once ready. Hits are under `origin`, or that URL."""
    server = _Server(Sandbox(settings), origin)
    listeners = await trio.open_tcp_listeners(port, host=host)
    task_status.started(_url(listeners[0].socket))
    await trio.serve_listeners(server.converse, listeners)


def favour_arrivals() -> None:
    """For a process that only serves: keep the search thread from holding up the one that reads the clock."""
    sys.setswitchinterval(0.0005)


class _Server:
    def __init__(self, sandbox: Sandbox, origin: str | None) -> None:
        self._sandbox = sandbox
        self._origin = origin
        # Windows then line up with the wall clock, as a provider's do, but the time never steps back.
        self._offset = time.time() - trio.current_time()
        # A request is judged as it arrives. Its search waits for this thread, and delays no other's verdict.
        self._in_thread = partial(trio.to_thread.run_sync, limiter=trio.CapacityLimiter(1))

    async def converse(self, stream: trio.SocketStream) -> None:
        http = h11.Connection(h11.SERVER)
        with suppress(trio.BrokenResourceError, OSError):
            origin = self._origin or _url(stream.socket)
            try:
                while request := await _read(http, stream, origin):
                    if not await self._answer(http, stream, request):
                        break
                    http.start_next_cycle()
            except h11.RemoteProtocolError as error:
                await stream.send_all(_response(http, error.error_status_hint, {"connection": "close"}, b""))

    async def _answer(self, http: h11.Connection, stream: trio.SocketStream, request: SandboxRequest) -> bool:
        """Returns whether the connection can take another request."""
        arrived = trio.current_time()
        reply = self._sandbox.receive(arrived + self._offset, request)
        if reply.fault == "hang":
            while await stream.receive_some():
                pass
            return False
        body = reply.body if isinstance(reply.body, bytes) else await self._in_thread(reply.body)
        if reply.delay:
            await trio.sleep_until(arrived + reply.delay)
        if reply.fault:
            return False
        await stream.send_all(_response(http, reply.status, reply.headers, body, request.method == "HEAD"))
        return http.our_state is h11.DONE and http.their_state is h11.DONE


async def _read(http: h11.Connection, stream: trio.SocketStream, origin: str) -> SandboxRequest | None:
    """The next request, or None if the client has left. Of a body that is too long, only enough is kept."""
    head, body = None, bytearray()
    while True:
        event = http.next_event()
        if event is h11.NEED_DATA:
            if http.they_are_waiting_for_100_continue:
                await stream.send_all(http.send(h11.InformationalResponse(status_code=100, headers=[])))
            http.receive_data(await stream.receive_some())
        elif isinstance(event, h11.Request):
            head = event
        elif isinstance(event, h11.Data):
            if len(body) <= MAX_BODY:
                body += event.data
        elif isinstance(event, h11.EndOfMessage) and head:
            headers = {name.decode(): value.decode("latin-1") for name, value in head.headers}
            path = head.target.decode("latin-1").partition("?")[0]
            return SandboxRequest(head.method.decode(), path, headers, bytes(body), origin)
        else:
            return None


def _response(
    http: h11.Connection, status: int, headers: dict[str, str], body: bytes, head_only: bool = False
) -> bytes:
    fields = [*headers.items(), ("content-length", str(len(body)))]
    data = http.send(h11.Response(status_code=status, headers=fields, reason=HTTPStatus(status).phrase))
    if not head_only:
        data += http.send(h11.Data(body))
    return data + http.send(h11.EndOfMessage())


def _url(sock: trio.socket.SocketType) -> str:
    host, port = sock.getsockname()[:2]
    return f"http://[{host}]:{port}" if sock.family == socket.AF_INET6 else f"http://{host}:{port}"
