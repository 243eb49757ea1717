"""The official client's connections, made safe against a network that fails without a sign."""

import asyncio
import socket
from typing import Any

import aiohttp

from respread.kube.official import RESTClientObject

# Longer than any watch lasts: closing a pool would leave the reader waiting, with no error.
DRAINING = 150.0
# The kernel probes a silent connection, which finds a dead one and keeps a NAT's entry alive.
_KEEP_ALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPINTVL": 5}


class Transport(RESTClientObject):  # type: ignore[misc]
    pool_manager: aiohttp.ClientSession | None

    def __init__(self, configuration: Any, give_up_after: float) -> None:
        super().__init__(configuration)
        self._give_up_after = give_up_after
        self._presented = configuration
        self._retired: dict[aiohttp.ClientSession, asyncio.Task[None]] = {}

    def session(self, *middlewares: aiohttp.ClientMiddlewareType) -> aiohttp.ClientSession:
        options = self.configuration.client_session_kwargs
        options = options | {"middlewares": (*middlewares, *options["middlewares"])}
        return aiohttp.ClientSession(connector=self._create_connector(), **options)

    def pool(self) -> aiohttp.ClientSession:
        """The session that the next request will use."""
        self.pool_manager = self.pool_manager or self.session()
        return self.pool_manager

    def retire(self, pool: aiohttp.ClientSession) -> bool:
        """Sends no more through these connections. False if that was so already.

        What killed one may have killed them all, and trying each in turn would outlast the Lease.
        """
        if pool is not self.pool_manager:
            return False
        self.pool_manager = None
        self._retired[pool] = asyncio.create_task(self._close_when_idle(pool))
        return True

    def present(self, configuration: Any) -> None:
        """New connections use this configuration's client certificate, if it has one."""
        if configuration is not self._presented:
            self._presented = configuration
            if configuration.cert_file:
                self.ssl_context.load_cert_chain(configuration.cert_file, configuration.key_file)

    async def close(self) -> None:
        while self._retired:
            pool, closing = self._retired.popitem()
            closing.cancel()
            await pool.close()
        await super().close()

    async def _close_when_idle(self, pool: aiohttp.ClientSession) -> None:
        await asyncio.sleep(DRAINING)
        await pool.close()
        del self._retired[pool]

    def _create_connector(self) -> aiohttp.TCPConnector:
        # Watches hold their connections, so a cap could leave none for the Lease.
        return aiohttp.TCPConnector(limit=0, ssl=self.ssl_context, socket_factory=self._socket)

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
