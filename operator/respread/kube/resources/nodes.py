"""Adds (`close`) and removes (`reopen`) our NoSchedule taint, for `Cordon` steering.

It never sets `spec.unschedulable`, which is the administrator's.
"""

from respread.kube.client import Api, Json
from respread.kube.decode import KINDS
from respread.kube.resources.compare_and_swap import compare_and_swap
from respread.model import marks


async def close(api: Api, node: str, move_id: str) -> None:
    await _set_taint(api, node, move_id, closed=True)


async def reopen(api: Api, node: str, move_id: str) -> None:
    await _set_taint(api, node, move_id, closed=False)


async def _set_taint(api: Api, node: str, move_id: str, *, closed: bool) -> None:
    def patch_for(live: Json) -> Json | None:
        taints = live["spec"].get("taints") or []
        ours = [t.get("value", "") for t in taints if t["key"] == marks.CLOSED_TAINT]
        if (move_id in ours) == closed:
            return None
        wanted = [taint for taint in taints if taint["key"] != marks.CLOSED_TAINT]
        if closed:
            wanted.append({"key": marks.CLOSED_TAINT, "value": move_id, "effect": "NoSchedule"})
        return {"spec": {"taints": wanted or None}}

    # Taints can only be replaced as a whole.
    await compare_and_swap(api, KINDS["Node"].path(name=node), patch_for)
