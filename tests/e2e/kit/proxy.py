"""A loopback TCP proxy in front of the sandbox's API server, whose link a test can break."""

import contextlib
import socket
import threading
import time

from respread.sandbox.ports import LOOPBACK


class Proxy:
    """Give `url` to one operator as its `server`. TLS passes through untouched.

    With `port`, it is in front of that loopback port instead.
    """

    def __init__(self, sandbox, port=None):
        self._upstream = (LOOPBACK, port or sandbox.port)
        self._listener = socket.create_server((LOOPBACK, 0))
        self.url = f"https://{LOOPBACK}:{self._listener.getsockname()[1]}"
        self._lock = threading.Lock()
        self._links = set()
        self._refusing = False
        self._stalling = False
        self.latency = 0.0  # seconds by which whatever a client sends is delayed
        threading.Thread(target=self._accept, daemon=True).start()

    def cut(self):
        """Close every connection, and each new one at once."""
        with self._lock:
            self._refusing = True
            for link in self._links:
                link.close()

    def stall(self, new=True):
        """Pass no byte and close nothing. With `new=False`, later connections work."""
        with self._lock:
            self._stalling = new
            for link in self._links:
                link.flowing.clear()

    def mute_watches(self):
        """Stall the open connections on which the server speaks next without being asked."""
        with self._lock:
            for link in self._links:
                link.muted = link.answered

    def holds_data(self):
        """Whether a stalled connection has data that it does not pass on."""
        with self._lock:
            return any(link.holding for link in self._links)

    def restore(self):
        """Work again. What stalled connections held back is delivered late."""
        with self._lock:
            self._refusing = self._stalling = False
            for link in self._links:
                link.muted = False
                link.flowing.set()

    def close(self):
        self.cut()
        with contextlib.suppress(OSError):
            self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self._listener.accept()
                threading.Thread(target=self._serve, args=[client], daemon=True).start()

    def _serve(self, client):
        with (
            contextlib.suppress(OSError),
            client,
            socket.create_connection(self._upstream) as server,
        ):
            link = _Link(client, server, lambda: self.latency)
            with self._lock:
                if self._refusing:
                    return
                if not self._stalling:
                    link.flowing.set()
                self._links.add(link)
            link.run()
            with self._lock:
                self._links.discard(link)


class _Link:
    def __init__(self, client, server, latency):
        self._ends = (client, server)
        self._latency = latency
        self.flowing = threading.Event()
        self.muted = False
        self.answered = False
        self.holding = False
        for end in self._ends:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def run(self):
        back = threading.Thread(target=self._pump, args=self._ends[::-1], daemon=True)
        back.start()
        self._pump(*self._ends)
        back.join()

    def close(self):
        for end in self._ends:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
        self.flowing.set()

    def _pump(self, source, sink):
        with contextlib.suppress(OSError):
            while data := source.recv(65536):
                self.answered = source is self._ends[1]
                if self.muted and self.answered:
                    self.flowing.clear()
                self.muted = False
                self.holding = not self.flowing.is_set()
                self.flowing.wait()
                self.holding = False
                if source is self._ends[0] and (delay := self._latency()):
                    time.sleep(delay)
                sink.sendall(data)
        # A stalled link hides the other end's going, too.
        self.flowing.wait()
        self.close()
