"""Builds the input of `plan`: saved files, or the live cluster with any policies from files."""

import time
from collections.abc import Sequence
from typing import NamedTuple

from respread.cli.input.cluster_policies import expand_cluster_policies
from respread.cli.input.files import contents as files
from respread.cli.input.files.limits import FileError
from respread.cli.output.terminal import Failure, counted
from respread.kube.decode import DecodeError
from respread.kube.decode.ours import settings_on
from respread.model import marks
from respread.model.settings import Settings
from respread.model.snapshot import Snapshot

SAVE = "kubectl get nodes,pods,deploy,rs,sts,pdb,svc,pvc,pv,quota,hpa,ns -A -o json"


class Where(NamedTuple):
    """The flags that say where to look."""

    namespace: str | None
    operator_namespace: str
    kubeconfig: str | None
    context: str | None


class Input(NamedTuple):
    snapshot: Snapshot
    settings: Settings
    now: float
    warnings: list[str]


def gather(paths: Sequence[str], where: Where) -> Input:
    try:
        contents = files.read(paths, where.operator_namespace)
    except FileError as error:
        raise Failure(error) from None
    named = ", ".join("standard input" if path == "-" else path for path in paths)
    if contents.describes_cluster:
        given = _saved(contents, named, where.namespace)
    # Else a `kubectl get` that failed, piped to us, would be answered from whatever cluster is set.
    elif paths and not any(found.kind in marks.POLICY_KINDS for found in contents.found):
        raise Failure(f"{named}: no {marks.KIND}, node or pod in it; save a cluster with: {SAVE}")
    else:
        given = _live(contents, named, where)
    given.warnings.extend(expand_cluster_policies(given.snapshot, where.operator_namespace))
    return given


def _saved(contents: files.Contents, named: str, namespace: str | None) -> Input:
    home = namespace or contents.likely_namespace()
    snapshot, warnings = contents.snapshot(home), contents.warnings
    if not snapshot.nodes:
        raise Failure(
            f"{named}: no nodes, so there is nowhere to plan to; add the output of: {SAVE}"
            " (or give only policies, to plan against the live cluster)"
        )
    if not snapshot.pods:
        warnings.append(f"no pods in {named}; save them with: {SAVE}")
    if absent := sorted(snapshot.pods_on.keys() - snapshot.nodes.keys()):
        warnings.append(
            f"pods run on {counted(len(absent), 'node')} not given, such as {absent[0]}"
        )
    if bare := sorted(name for name, n in snapshot.nodes.items() if "cpu" not in n.allocatable):
        warnings.append(
            f"no CPU in status.allocatable of {counted(len(bare), 'node')}, such as {bare[0]}"
        )
    if not namespace and any(f.unplaced and f.kind == marks.KIND for f in contents.found):
        warnings.append(f"a policy names no namespace, and is taken to be in {home}; see -n")
    return Input(snapshot, _settings(contents.lease, warnings), time.time(), warnings)


def _live(contents: files.Contents, named: str, where: Where) -> Input:
    # Imported here, so that planning from files does not wait for an HTTP client to load.
    from respread.cli.input.live import read_cluster
    from respread.kube.reads import Reader, ReadError

    namespace = where.namespace
    try:
        reader = Reader(where.kubeconfig, where.context)
        snapshot, lease, warnings = read_cluster(reader, namespace, where.operator_namespace)
    except (ReadError, DecodeError) as error:
        why = f" (there are no nodes in {named}, so the cluster was asked)" if named else ""
        raise Failure(f"{error}{why}") from None
    for policy in contents.snapshot(namespace or reader.namespace).policies.every():
        stored = snapshot.policies.find(policy.namespace, policy.name)
        snapshot.put(files.edited(stored, policy) if stored else policy)
    if namespace and snapshot.namespaces and namespace not in snapshot.namespaces:
        warnings.append(f"there is no namespace {namespace}")
    warnings = contents.warnings + warnings
    return Input(snapshot, _settings(lease, warnings), reader.now(), warnings)


def _settings(lease: dict[str, object] | None, warnings: list[str]) -> Settings:
    try:
        return settings_on(lease or {}) or Settings()
    except ValueError as error:
        warnings.append(f"{error}; the defaults are assumed")
        return Settings()
