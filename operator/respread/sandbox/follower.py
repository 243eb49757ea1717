"""A list and a watch in a thread, carried on across restarts of the API server."""

import threading
from collections.abc import Callable

from respread.sandbox.api import Api, ApiError, Object, Watch
from respread.sandbox.waiting import wait_for


class Follower:
    """Calls `on_change(uid, object)` for each state of each object, with None once it is gone."""

    def __init__(
        self,
        api: Api,
        resource: str,
        on_change: Callable[[str, Object | None], None],
        namespace: str | None = None,
        *,
        labels: str = "",
        fields: str = "",
    ) -> None:
        self._api = api
        self._resource = resource
        self._namespace = namespace
        self._labels = labels
        self._fields = fields
        self._on_change = on_change
        self._versions: dict[str, str] = {}
        self._latest = "0"
        self._watch: Watch | None = None
        self._stopped = threading.Event()

    def start(self) -> None:
        """Report what exists before returning, and what follows from a thread."""
        self.relist()
        self.follow()

    def follow(self) -> None:
        """Report, from a thread, what has happened since `relist` and all that follows."""
        threading.Thread(target=self._follow, name=f"follow {self._resource}", daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        if self._watch:
            self._watch.close()

    def catch_up(self) -> None:
        """Return once everything that has happened so far has been reported."""
        if self._stopped.is_set():
            return
        items, latest = self._list()
        versions = {item["metadata"]["uid"]: item["metadata"]["resourceVersion"] for item in items}
        wait_for(
            lambda: int(self._latest) >= int(latest) or self._versions == versions,
            f"the watch on {self._resource} to catch up",
        )

    def _follow(self) -> None:
        expired = False
        while not self._stopped.is_set():
            try:
                if expired:
                    self.relist()
                    expired = False
                self._stream()
            except ApiError as error:
                expired = expired or error.status != 0
            self._stopped.wait(0.2)

    def _stream(self) -> None:
        self._watch = self._api.watch(
            self._resource,
            self._namespace,
            labels=self._labels,
            fields=self._fields,
            since=self._latest,
        )
        if self._stopped.is_set():
            self._watch.close()
        for kind, item in self._watch:
            self._report(item["metadata"]["uid"], None if kind == "DELETED" else item)
            self._latest = item["metadata"]["resourceVersion"]

    def _list(self) -> tuple[list[Object], str]:
        path = self._api.path(self._resource, namespace=self._namespace)
        query = {"labelSelector": self._labels, "fieldSelector": self._fields}
        answer = self._api.request("GET", path, query=query)
        return answer.get("items") or [], answer["metadata"]["resourceVersion"]

    def relist(self) -> None:
        items, latest = self._list()
        for item in items:
            self._report(item["metadata"]["uid"], item)
        for uid in self._versions.keys() - {item["metadata"]["uid"] for item in items}:
            self._report(uid, None)
        self._latest = latest

    def _report(self, uid: str, item: Object | None) -> None:
        if self._stopped.is_set():
            return
        self._on_change(uid, item)
        if item is None:
            self._versions.pop(uid, None)
        else:
            self._versions[uid] = item["metadata"]["resourceVersion"]
