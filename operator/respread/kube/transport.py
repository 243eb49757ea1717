"""Pools connections to the API server, and detects those that die without a sign."""

import asyncio
import socket
import ssl
from typing import Any

import aiohttp

# Longer than any watch lasts: closing a pool would leave the reader waiting, with no error.
DRAINING = 150.0
# The kernel probes a silent connection, which finds a dead one and keeps a NAT's entry alive.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5}


class Transport:
    def __init__(
        self,
        tls: ssl.SSLContext,
        sign: aiohttp.ClientMiddlewareType,
        give_up_after: float,
        **session_options: Any,
    ) -> None:
        self._tls = tls
        self._sign = sign
        self._give_up_after = give_up_after
        self._options = session_options
        self._pool: aiohttp.ClientSession | None = None
        self._retired: dict[aiohttp.ClientSession, asyncio.Task[None]] = {}

    def session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        # Watches hold their connections, so a cap could leave none for the Lease.
        connector = aiohttp.TCPConnector(limit=0, ssl=self._tls, socket_factory=self._socket)
        return aiohttp.ClientSession(
            connector=connector, middlewares=[*middlewares, self._sign], **self._options
        )

    def pool(self) -> aiohttp.ClientSession:
        """Returns the session that the next request will use."""
        self._pool = self._pool or self.session()
        return self._pool

    def uses(self, pool: aiohttp.ClientSession) -> bool:
        return pool is self._pool

    def retire(self) -> None:
        """Stops using the current pool, and closes it later."""
        if pool := self._pool:
            self._pool = None
            self._retired[pool] = asyncio.create_task(self._close_when_idle(pool))

    async def close(self) -> None:
        while self._retired:
            pool, closing = self._retired.popitem()
            closing.cancel()
            await pool.close()
        if self._pool:
            await self._pool.close()

    async def _close_when_idle(self, pool: aiohttp.ClientSession) -> None:
        await asyncio.sleep(DRAINING)
        await pool.close()
        del self._retired[pool]

    def _socket(self, address: aiohttp.AddrInfoType) -> socket.socket:
        made = socket.socket(*address[:3])
        made.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        # Else the kernel goes on resending a write that we have given up, and it can land when a
        # partition heals, under another leader.
        options = {"TCP_USER_TIMEOUT": int(self._give_up_after * 1000), **_KEEP_ALIVE}
        for name, value in options.items():
            if (option := getattr(socket, name, None)) is not None:
                made.setsockopt(socket.IPPROTO_TCP, option, value)
        return made
