"""Patches an object whose fields others write too, without losing what they wrote."""

from collections.abc import Callable
from functools import partial

from respread.kube.client import Api, Json
from respread.kube.refusals import write_unless


async def compare_and_swap(api: Api, path: str, patch_for: Callable[[Json], Json | None]) -> None:
    """Read the object and apply `patch_for` it, if any. Start again if it changed in between."""
    while (live := await api.find(path)) and (patch := patch_for(live)):
        version = live["metadata"]["resourceVersion"]
        metadata = patch.get("metadata", {}) | {"resourceVersion": version}
        request = api.patch(path, patch | {"metadata": metadata})
        if await write_unless(api, path, request, partial(_changed, version)):
            return


def _changed(version: str, live: Json | None) -> bool:
    return live is None or live["metadata"]["resourceVersion"] != version
