"""TCP ports that one thread serves, and that no client can hold up."""

import functools
import selectors
import socket
from collections.abc import Callable
from dataclasses import dataclass, field

from mjx_insert.errors import InputError

MAX_BUFFER, MAX_CLIENTS = 1 << 20, 64


@dataclass(eq=False)
class Client:
    """One connection."""

    link: socket.socket
    received: bytearray = field(default_factory=bytearray)
    unsent: bytearray = field(default_factory=bytearray)
    open: bool = True

    def send(self, content: bytes = b"") -> None:
        """Sends what fits, and keeps the rest."""
        self.unsent += content
        try:
            del self.unsent[: self.link.send(self.unsent)]
        except BlockingIOError:
            self.open &= len(self.unsent) < MAX_BUFFER
        except OSError:
            self.open = False

    def take_lines(self) -> list[str]:
        """Removes each whole line from what was received."""
        *lines, rest = self.received.replace(b"\r", b"\n").split(b"\n")
        self.received = rest
        return [line.decode(errors="replace").strip() for line in lines if line.strip()]


Handler = Callable[[Client], None]
"""Is called when a client has received more. It raises `ConnectionError` to hang up."""


class Ports:
    """Listens on one host."""

    def __init__(self, host: str) -> None:
        # Unlike epoll, select has timeouts finer than a millisecond.
        self._host, self._selector = host, selectors.SelectSelector()
        self._listeners: list[socket.socket] = []
        self.clients: list[Client] = []

    def listen(self, port: int, handle: Handler, greeting: bytes = b"") -> None:
        """Raises `InputError` if the port cannot be had."""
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
        """Handles what comes in first, within this many seconds. Returns whether anything did."""
        for client in [each for each in self.clients if not each.open]:
            self._selector.unregister(client.link)
            self.clients.remove(client)
            client.link.close()
        ready = self._selector.select(max(timeout, 0))
        for key, _ in ready:
            key.data()
        return bool(ready)

    def close(self) -> None:
        """Hangs up on everyone."""
        for link in (*self._listeners, *(client.link for client in self.clients)):
            link.close()

    def _accept(self, listener: socket.socket, handle: Handler, greeting: bytes) -> None:
        try:
            link = listener.accept()[0]
            link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        except OSError:  # the client has left again
            return
        link.setblocking(False)
        self.clients.append(client := Client(link, open=len(self.clients) < MAX_CLIENTS))
        self._selector.register(link, selectors.EVENT_READ, lambda: _receive(client, handle))
        client.send(greeting)


def _receive(client: Client, handle: Handler) -> None:
    try:
        client.received += (received := client.link.recv(1 << 16))
        handle(client)
        client.open &= bool(received) and len(client.received) < MAX_BUFFER
    except OSError:
        client.open = False
