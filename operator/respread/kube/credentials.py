"""Credentials, through the official client, read again before they go stale."""

import asyncio
import logging
import os
import threading
import time
from collections.abc import Coroutine
from concurrent.futures import Future
from pathlib import Path
from typing import Any

import structlog

from respread.kube.official import Configuration, config

log = structlog.get_logger()

# The official client reads a token file or runs an exec plugin once, so we ask it again.
MAX_AGE = 60.0
MIN_AGE = 1.0
RELOAD_TIMEOUT = 60.0


class CredentialsError(Exception):
    pass


def in_cluster(kubeconfig: str | None = None) -> bool:
    chosen = kubeconfig or os.environ.get("KUBECONFIG")
    return not chosen and "KUBERNETES_SERVICE_HOST" in os.environ


class Credentials:
    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._kubeconfig = kubeconfig
        self._context = context
        self._loaded = float("-inf")
        self._reloading: asyncio.Task[None] | None = None
        self.configuration: Any = None

    @property
    def authorization(self) -> str | None:
        token: str | None = self.configuration.api_key.get("BearerToken")
        return token and token.strip()

    async def load(self) -> None:
        self.configuration = await self._read()
        self._loaded = time.monotonic()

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
                fresh = await self._read()
            # A token file may be empty in the middle of a rewrite.
            if fresh.api_key.get("BearerToken") or not self.authorization:
                self.configuration = fresh
        except (CredentialsError, TimeoutError) as error:
            cause = str(error) or "no answer in time"
            log.warning("cannot read the credentials again; keeping the old ones", cause=cause)
        self._loaded = time.monotonic()

    async def _read(self) -> Any:
        configuration = Configuration()
        if in_cluster(self._kubeconfig):
            source = "the pod's service account"
        else:
            source = self._kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
            if not any(map(_exists, source.split(os.pathsep))):
                raise CredentialsError(f"no kubeconfig at {source}: set KUBECONFIG or --kubeconfig")
        try:
            if in_cluster(self._kubeconfig):
                config.load_incluster_config(configuration, try_refresh_token=False)
            else:
                await _on_a_stock_loop(_load_kubeconfig(source, self._context, configuration))
        except Exception as error:  # the loader lets YAML, OS and type errors through as they are
            cause = " ".join(str(error).split())
            raise CredentialsError(f"cannot use {source}: {cause}") from error
        return configuration


async def _on_a_stock_loop(work: Coroutine[Any, Any, None]) -> None:
    """uvloop gives a plugin sockets for pipes, so a script could not open /dev/stderr."""
    done: Future[None] = Future()
    done.set_running_or_notify_cancel()

    def run() -> None:
        try:
            asyncio.run(work)
        except Exception as error:
            done.set_exception(error)
        else:
            done.set_result(None)

    # A daemon, so that a plugin that hangs cannot hold up the exit.
    threading.Thread(target=run, daemon=True).start()
    await asyncio.wrap_future(done)


async def _load_kubeconfig(source: str, context: str | None, configuration: Any) -> None:
    """The loader only logs a plugin's failure, and then goes on with no credentials."""
    errors: list[str] = []

    def divert(record: logging.LogRecord) -> bool:
        if record.levelno >= logging.ERROR:
            errors.append(record.getMessage())
        return record.levelno < logging.ERROR

    config.kube_config.logger.addFilter(divert)
    try:
        await config.load_kube_config(source, context, configuration, persist_config=False)
    finally:
        config.kube_config.logger.removeFilter(divert)
    if errors:
        raise CredentialsError(f"its credential plugin failed: {errors[0]}")


def _exists(path: str) -> bool:
    return bool(path) and Path(path).expanduser().exists()
