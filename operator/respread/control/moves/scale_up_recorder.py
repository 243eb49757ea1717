"""Notes in a group's record each scale-up that one of its surges may have caused."""

from collections.abc import Callable

from msgspec.structs import replace

from respread.control.state.record_cache import RecordCache
from respread.model.hpa import Hpa
from respread.model.keys import GroupKey
from respread.model.objects import Workload
from respread.model.records import ScaleUp
from respread.model.snapshot import Change, Snapshot
from respread.planning.workloads.hpas import (
    formula_digest,
    hpas_of,
    hpas_unreadable,
    scaled_by,
    scaled_for_extra_pods,
    surges_of,
)


class ScaleUpRecorder:
    """Records the scale-ups that an HPA's status blames on a surge; all, if it is unreadable."""

    def __init__(
        self, snapshot: Snapshot, record_cache: RecordCache, store: Callable[[GroupKey], None]
    ) -> None:
        self._snapshot, self._record_cache, self._store = snapshot, record_cache, store
        # An HPA writes its status after it scales, by when the surge may have ended.
        self._unexplained: dict[tuple[str, str], tuple[GroupKey, int]] = {}

    def note(self, change: Change) -> None:
        match change:
            case (Workload() as old, Workload() as new) if new.replicas > old.replicas:
                self._scaled(new, old.replicas)
            case (Workload() as deleted, None):
                self._unexplained.pop((deleted.namespace, str(deleted.ref)), None)
            case (Hpa() as old_hpa, Hpa() as hpa) if _counts(old_hpa) != _counts(hpa):
                self._reported(hpa)

    def catch_up(self) -> None:
        """Note the scale-ups of surges that were in flight while no replica led."""
        for record in list(self._snapshot.records.every()):
            for move in record.moves:
                workload = self._snapshot.workload(record.namespace, move.workload)
                if workload and move.replicas and workload.replicas > move.replicas:
                    self._scaled(workload, move.replicas)
                    for hpa in hpas_of(self._snapshot, record.namespace, str(move.workload)):
                        self._reported(hpa)

    def _scaled(self, workload: Workload, before: int) -> None:
        name = workload.namespace, str(workload.ref)
        group = self._surging_group(*name)
        if group and hpas_unreadable(self._snapshot):
            self._remember(group, ScaleUp(workload=name[1], before=before, after=workload.replicas))
        elif group and hpas_of(self._snapshot, *name):
            self._unexplained[name] = group, workload.replicas

    def _reported(self, hpa: Hpa) -> None:
        name = hpa.namespace, scaled_by(self._snapshot, hpa)
        earlier, replicas = self._unexplained.pop(name, (None, 0))
        group = earlier if replicas == hpa.desired_replicas else self._surging_group(*name)
        if group and scaled_for_extra_pods(self._snapshot, hpa):
            scale_up = ScaleUp(
                workload=name[1],
                before=hpa.current_replicas,
                after=hpa.desired_replicas,
                formula=formula_digest(hpas_of(self._snapshot, *name)),
            )
            self._remember(group, scale_up)

    def _surging_group(self, namespace: str, workload: str) -> GroupKey | None:
        for move in surges_of(self._snapshot, namespace, workload):
            for record in self._snapshot.records.on(namespace).values():
                if move in record.moves:
                    return GroupKey(namespace, record.group)
        return None

    def _remember(self, group: GroupKey, scale_up: ScaleUp) -> None:
        surges = surges_of(self._snapshot, group.namespace, scale_up.workload)
        scale_up = replace(scale_up, surges=tuple(move.id for move in surges))
        others = [
            s for s in self._record_cache.record(group).scale_ups if s.workload != scale_up.workload
        ]
        self._record_cache.edit(group, lambda r: replace(r, scale_ups=(*others, scale_up)))
        self._store(group)


def _counts(hpa: Hpa) -> tuple[int, int]:
    return hpa.current_replicas, hpa.desired_replicas
