"""The parts of the official client that we use, loaded without the rest.

Its packages import both of its clients, with requests and pydantic, which takes 17 MiB.
"""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator

__all__ = ["Configuration", "RESTClientObject", "config"]

_EAGER_PACKAGES = ("kubernetes", "kubernetes.aio", "kubernetes.aio.utils")


@contextlib.contextmanager
def _only_what_is_named() -> Iterator[None]:
    if "kubernetes" in sys.modules:
        yield
        return
    before = set(sys.modules)
    try:
        for name in _EAGER_PACKAGES:
            if spec := importlib.util.find_spec(name):
                sys.modules[name] = importlib.util.module_from_spec(spec)
        # The kubeconfig loader imports it, for two functions that we do not call.
        vars(importlib.import_module("kubernetes.aio.client"))["ApiClient"] = None
        yield
    finally:
        # A program that imports the client later must get all of it.
        for name in set(sys.modules) - before:
            if name.partition(".")[0] == "kubernetes":
                del sys.modules[name]


with _only_what_is_named():
    from kubernetes.aio import config
    from kubernetes.aio.client import Configuration
    from kubernetes.aio.client.rest import RESTClientObject
