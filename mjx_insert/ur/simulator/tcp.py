"""A non-blocking TCP server for several ports on one thread, which no client can hold up."""

import functools
import selectors
import socket
from collections.abc import Callable
from dataclasses import dataclass, field

from mjx_insert.errors import InputError

MAX_BUFFER = 1 << 20  # bytes that may wait in either direction, before a client is dropped
MAX_CLIENTS = 64


@dataclass(eq=False)
class Client:
    """One client's connection, with its buffers."""

    link: socket.socket
    """The client's socket."""
    received: bytearray = field(default_factory=bytearray)
    """The bytes that have come in and have not been handled."""
    unsent: bytearray = field(default_factory=bytearray)
    """The bytes that wait to be sent."""
    open: bool = True
    """Whether the connection is kept. The server hangs up at its next poll if not."""

    def send(self, content: bytes = b"") -> None:
        """Send as many bytes as the socket takes, and keep the rest for the next call."""
        self.unsent += content
        try:
            del self.unsent[: self.link.send(self.unsent)]
        except BlockingIOError:
            self.open &= len(self.unsent) < MAX_BUFFER
        except OSError:
            self.open = False

    def take_lines(self) -> list[str]:
        """Remove the whole lines from what was received, and return those that are not blank."""
        *lines, rest = self.received.replace(b"\r", b"\n").split(b"\n")
        self.received = rest
        return [line.decode(errors="replace").strip() for line in lines if line.strip()]


Handler = Callable[[Client], None]
"""A callback for when a client has sent more. It raises `ConnectionError` to hang up."""


class TcpServer:
    """A server that listens on several ports of one host."""

    def __init__(self, host: str) -> None:
        self._host = host
        # Unlike epoll, select has timeouts finer than a millisecond.
        self._selector = selectors.SelectSelector()
        self._listeners: list[socket.socket] = []
        self.clients: list[Client] = []

    def listen(self, port: int, handle: Handler, greeting: bytes = b"") -> None:
        """Serve a port with this handler. Raise `InputError` if the port cannot be opened."""
        try:
            listener = socket.create_server((self._host, port))
        except (OSError, UnicodeError, TypeError) as error:
            self.close()
            raise InputError(
                f"Cannot listen at {self._host}:{port}: {error}. Stop the other simulator, or give "
                "another host, such as 127.0.0.2."
            ) from None
        listener.setblocking(False)
        self._listeners.append(listener)
        accept = functools.partial(self._accept, listener, handle, greeting)
        self._selector.register(listener, selectors.EVENT_READ, accept)

    def poll(self, timeout: float) -> bool:
        """Handle what comes in first within `timeout` seconds, and return whether anything did."""
        for client in [each for each in self.clients if not each.open]:
            self._selector.unregister(client.link)
            self.clients.remove(client)
            client.link.close()
        ready = self._selector.select(max(timeout, 0))
        for key, _ in ready:
            key.data()
        return bool(ready)

    def close(self) -> None:
        """Close every port and every connection."""
        for link in (*self._listeners, *(client.link for client in self.clients)):
            link.close()

    def _accept(self, listener: socket.socket, handle: Handler, greeting: bytes) -> None:
        try:
            link, _ = listener.accept()
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError:  # the client has left again
            return
        link.setblocking(False)
        client = Client(link, open=len(self.clients) < MAX_CLIENTS)
        self.clients.append(client)
        self._selector.register(link, selectors.EVENT_READ, lambda: _receive(client, handle))
        client.send(greeting)


def _receive(client: Client, handle: Handler) -> None:
    """Pass a client's new bytes to its handler, and drop a client that has left or floods."""
    try:
        received = client.link.recv(1 << 16)
        client.received += received
        handle(client)
        client.open &= bool(received) and len(client.received) < MAX_BUFFER
    except OSError:
        client.open = False
