"""Credentials, through the official client, read again before they go stale."""

import asyncio
import os
import time
from pathlib import Path
from typing import Any

from kubernetes.aio import config
from kubernetes.aio.client import Configuration

# The official client reads a token file or runs an exec plugin once, so we ask it again.
MAX_AGE = 60.0
MIN_AGE = 1.0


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
        self._lock = asyncio.Lock()
        self.configuration: Any = None

    @property
    def authorization(self) -> str | None:
        token: str | None = self.configuration.api_key.get("BearerToken")
        return token and token.strip()

    async def refresh(self, *, rejected: bool = False) -> bool:
        """Loads them again if they are old or were just rejected. Says whether it did."""
        max_age = MIN_AGE if rejected else MAX_AGE
        if time.monotonic() - self._loaded < max_age:
            return False
        async with self._lock:
            if time.monotonic() - self._loaded < max_age:
                return rejected
            try:
                self.configuration = await self._load()
            except CredentialsError:
                # What we hold may still work, and a file may be in the middle of a rewrite.
                if self.configuration is None:
                    raise
            self._loaded = time.monotonic()
            return True

    async def _load(self) -> Any:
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
                await config.load_kube_config(
                    source, self._context, configuration, persist_config=False
                )
        except Exception as error:  # the loader lets YAML, OS and type errors through as they are
            cause = " ".join(str(error).split())
            raise CredentialsError(f"cannot use {source}: {cause}") from error
        return configuration


def _exists(path: str) -> bool:
    return bool(path) and Path(path).expanduser().exists()
