"""Renews a long-running command's credentials, by logging in again in the background."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future

import structlog

from respread.kube.config import (
    Credentials,
    Login,
    LoginError,
    present_certificate,
    trust_authority,
)

log = structlog.get_logger()

MAX_AGE = 60.0
MIN_AGE = 1.0
RELOAD_TIMEOUT = 60.0


class FreshCredentials:
    """The latest credentials that loaded, and a TLS context that presents their certificate."""

    def __init__(
        self, login: Login, first: Credentials, on_new_certificate: Callable[[], None]
    ) -> None:
        self._login = login
        self._on_new_certificate = on_new_certificate
        self._loaded = time.monotonic()
        self._reloading: asyncio.Task[None] | None = None
        self.current = first
        self.tls = login.tls(first)

    def refresh(self, *, rejected: bool = False) -> None:
        """Loads them again if they are old or were just rejected.

        No request waits for it: a plugin can take longer than a renewal of the Lease may.
        """
        due = time.monotonic() - self._loaded > (MIN_AGE if rejected else MAX_AGE)
        if due and (self._reloading is None or self._reloading.done()):
            self._reloading = asyncio.create_task(self._reload())

    async def close(self) -> None:
        if self._reloading:
            self._reloading.cancel()
            await asyncio.wait([self._reloading])

    async def _reload(self) -> None:
        try:
            async with asyncio.timeout(RELOAD_TIMEOUT):
                renewed = await log_in(self._login)
            # A token file may be empty in the middle of a rewrite.
            if renewed.authorization or not self.current.authorization:
                if renewed.certificate != self.current.certificate:
                    self._login.tls(renewed)  # a bad pair must not spoil the context in use
                    present_certificate(self.tls, renewed.certificate)
                    self._on_new_certificate()
                previous, self.current = self.current, renewed
                # Last, so that a bad authority does not keep a new token out.
                if self._login.verify and renewed.authority not in (b"", previous.authority):
                    trust_authority(self.tls, renewed.authority)
        except (LoginError, TimeoutError) as error:
            cause = str(error) or "no answer in time"
            log.warning("cannot read the credentials again; keeping the old ones", cause=cause)
        self._loaded = time.monotonic()


async def log_in(login: Login) -> Credentials:
    """Logs in on a daemon thread, so that a plugin that hangs cannot hold up the exit."""
    done: Future[Credentials] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            done.set_result(login.credentials())
        except Exception as error:
            done.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return await asyncio.wrap_future(done)
