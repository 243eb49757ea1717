"""The operator's install and processes on one sandbox, from one test to the next."""

import contextlib

from respread.sandbox import SandboxError
from respread.sandbox.api import tolerating
from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.install import install, set_rights
from respread.sandbox.runner import Operator
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.witness import is_for_witness

_RULES = [
    "clusterroles",
    "clusterrolebindings",
    "roles",
    "rolebindings",
    "validatingadmissionpolicybindings",
]
# Controllers or the operator write to these, so only their identity shows a test's meddling.
_PARTS = [
    ("customresourcedefinitions", "spreadpolicies.respread.io"),
    ("customresourcedefinitions", "clusterspreadpolicies.respread.io"),
    ("mutatingwebhookconfigurations", "respread"),
    ("serviceaccounts", "respread"),
]
_STATUSES = r'{range .items[*]}{.metadata.namespace}/{.metadata.name}: {.status}{"\n"}{end}'


def _is_of_this_test(request):
    # The history is written when a workload goes: a witness, or one of the last test.
    return not (is_for_witness(request) or request.name.startswith("history-"))


class _Operator(Operator):
    """An operator whose work for a witness is left out of its requests."""

    def requests(self):
        return [each for each in super().requests() if _is_of_this_test(each)]

    def writes(self, *, leases=False):
        return [each for each in super().writes(leases=leases) if _is_of_this_test(each)]


class Operators:
    """Tests on default flags share one process, because starting one costs seconds."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._api = sandbox.api
        self._installed = None
        self._shared = None
        self._shared_with = None
        self._test_began = 0
        self.of_this_test = []

    def begin_test(self, shares):
        if not shares:
            self.retire_shared()
        self._test_began = self._sandbox.audit.mark()

    def install(self, full=False):
        """Apply the manifests, unless they still stand as they were last applied."""
        found = self._fingerprint()
        if self._installed == (full, found):
            return
        if self._installed == (not full, found):
            set_rights(self._api, full=full)  # kubectl would take a second of CPU.
        else:
            install(self._sandbox, full=full)
        self._installed = (full, self._fingerprint())

    def shared(self):
        if self._shared is None:
            self._shared = self.start()
            self._shared.wait_leading()
            self._shared_with = self._pids()
        else:
            self.of_this_test.append(self._shared)
        self._shared.mark()
        return self._shared

    def start(self, *flags, full=False, wait=True, **options):
        """Start an operator for this test alone. `options` are those of `Operator`."""
        self.retire_shared()
        # Installing again would undo what the test has done to the install since its first start.
        if not self.of_this_test or self._installed[0] != full:
            self.install(full)
        operator = _Operator(self._sandbox, *flags, full=full, **options)
        self.of_this_test.append(operator)
        return operator.start(wait=wait)

    def retire_shared(self):
        if self._shared is not None:
            self._shared.kill()
            self._shared = None
            self.forget()

    def end_test(self, passed):
        """Call before the cluster is emptied."""
        own = [each for each in self.of_this_test if each is not self._shared]
        self.of_this_test = []
        for operator in own:
            operator.kill()
        if own:
            self.forget()
        self._api.delete("configmaps", "respread-pause", SYSTEM_NAMESPACE)
        if self._shared is not None and not (passed and self._shared_is_untouched()):
            self.retire_shared()

    def settle(self, cluster):
        """Call after the cluster is emptied: no move of this test may reach into the next."""
        if self._shared is not None:
            try:
                wait_for(lambda: not cluster.leftovers(), "the last moves to end", 2)
                wait_for(lambda: not self._blames_a_node(), "the failed targets to go", 2)
            except SandboxError:
                self.retire_shared()

    def _blames_a_node(self):
        """A deleted workload's record stays for a moment, and the next test reuses node names."""
        records = self._api.list("configmaps", SYSTEM_NAMESPACE, labels="respread.io/record")
        return any('"failedTargets":[{' in str(each.get("data")) for each in records)

    def _shared_is_untouched(self):
        self._shared.thaw()
        return (
            self._shared_with == self._pids()
            and self._installed == (False, self._fingerprint())
            and self._shared.leading
        )

    def _pids(self):
        return self._shared.process.pid, self._sandbox.api_server.pid

    def forget(self):
        """Remove what dead operators have stored, so that the next one starts afresh."""
        self._api.delete("leases", "respread", SYSTEM_NAMESPACE)
        self._api.delete_all("configmaps", SYSTEM_NAMESPACE, labels="respread.io/record")
        self._api.delete_all("configmaps", SYSTEM_NAMESPACE, labels="respread.io/history")
        with tolerating(404):
            self._api.patch("mutatingwebhookconfigurations", "respread", {"webhooks": None})

    def _fingerprint(self):
        found = {
            item["metadata"]["uid"]: item["metadata"]["resourceVersion"]
            for resource in _RULES
            for item in self._api.list(resource)
            if item["metadata"]["name"].startswith("respread")
        }
        for resource, name in _PARTS:
            if part := self._api.find(resource, name, SYSTEM_NAMESPACE):
                found[part["metadata"]["uid"]] = part["metadata"].get("deletionTimestamp")
        return found

    def forbidden(self):
        """Refusals by RBAC, but for those of an API server that had yet to load its rules."""
        if not self.of_this_test:
            return []
        return [
            request
            for request in self._sandbox.audit.requests(self._test_began)
            if request.forbidden
            and not request.user_agent.startswith("kubectl")
            and not any(start <= request.time <= end for start, end in self._sandbox.startups)
        ]

    def tracebacks(self):
        return [
            entry
            for operator in self.of_this_test
            for entry in operator.logs()
            if entry.get("exception") or "Traceback (most recent call last)" in str(entry)
        ]

    def report(self):
        """(title, text) pairs to show beside a failure."""
        for operator in self.of_this_test:
            yield f"log of {operator.identity}", "\n".join(operator.log_text().split("\n")[-150:])
        if refused := self.forbidden():
            yield "refused by RBAC", "\n".join(map(repr, refused[:20]))
        if self._sandbox.api_server.running:
            self._sandbox.api_server.thaw()
            for title, arguments in [
                ("policies", ["spreadpolicies", "-o", f"jsonpath={_STATUSES}"]),
                ("pods", ["pods", "-o", "wide"]),
            ]:
                with contextlib.suppress(SandboxError):
                    listed = self._sandbox.kubectl("get", "-A", "--request-timeout=5s", *arguments)
                    yield title, "\n".join(listed.stdout.splitlines()[:80])
