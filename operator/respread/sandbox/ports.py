"""Loopback ports that no other sandbox on the machine will take."""

import random
import socket

from respread.sandbox.errors import SandboxError

LOOPBACK = "127.0.0.1"

# Below the ephemeral range, so that no outgoing connection takes the port of a restarting server.
_RANGE = range(20000, 32000)


class Ports:
    """Reserves a TCP port by holding the UDP port of the same number until `close`."""

    def __init__(self) -> None:
        self._held: list[socket.socket] = []

    def take(self) -> int:
        for port in random.SystemRandom().sample(_RANGE, 200):
            reservation = socket.socket(type=socket.SOCK_DGRAM)
            try:
                reservation.bind((LOOPBACK, port))
                with socket.socket() as probe:
                    probe.bind((LOOPBACK, port))
            except OSError:
                reservation.close()
                continue
            self._held.append(reservation)
            return port
        raise SandboxError(f"no free port on {LOOPBACK} from {_RANGE.start} to {_RANGE.stop}")

    def close(self) -> None:
        while self._held:
            self._held.pop().close()
