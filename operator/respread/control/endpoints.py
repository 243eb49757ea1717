"""`/healthz`, `/readyz` and `/metrics`."""

import contextlib
from collections.abc import AsyncIterator

from aiohttp import web
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest

from respread.control.replica import Replica


class ListenError(Exception):
    pass


@contextlib.asynccontextmanager
async def serving(
    app: web.Application, address: tuple[str, int], **site: object
) -> AsyncIterator[None]:
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, *address, **site).start()  # type: ignore[arg-type]
        except OSError as error:
            raise ListenError(f"cannot listen on {address[0]}:{address[1]}: {error}") from error
        yield
    finally:
        await runner.cleanup()


def endpoints(replica: Replica) -> web.Application:
    async def healthz(_: web.Request) -> web.Response:
        # A restart cures no fault of the API server, so only a dead event loop fails this.
        return web.Response(text="ok\n")

    async def readyz(_: web.Request) -> web.Response:
        causes = replica.not_ready()
        return web.Response(status=503 if causes else 200, text="\n".join(causes or ["ok"]) + "\n")

    async def metrics(_: web.Request) -> web.Response:
        body = generate_latest(replica.metrics.registry)
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    app = web.Application()
    app.add_routes(web.get(f"/{view.__name__}", view) for view in (healthz, readyz, metrics))
    return app
