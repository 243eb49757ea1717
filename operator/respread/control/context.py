"""What the parts of a leader share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from respread.control.journal import Journal
from respread.control.metrics import Metrics
from respread.control.picture import Picture
from respread.kube.api import Api
from respread.model.settings import Settings
from respread.model.snapshot import Snapshot
from respread.planning.fleet import Fleet


class Event(NamedTuple):
    """A Kubernetes Event about a policy."""

    namespace: str
    policy: str
    uid: str
    reason: str
    message: str
    warning: bool = False


@dataclass
class Context:
    api: Api
    picture: Picture
    journal: Journal
    fleet: Fleet
    settings: Settings
    metrics: Metrics
    post: Callable[[Event], None]
    # Set when every move is to be resolved now; it says why.
    stopping: str | None = None

    @property
    def snapshot(self) -> Snapshot:
        return self.picture.snapshot
