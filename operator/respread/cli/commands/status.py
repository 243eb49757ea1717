"""`respread status`: prints what the operator reports, once or at each change."""

import contextlib
import shutil
import sys
import time
from collections.abc import Iterator
from typing import Any

import click
import msgspec

from respread.cli.commands import options
from respread.cli.input.lease import Operator, lease_path, operator_of
from respread.cli.input.pause import read_pause
from respread.cli.output import terminal
from respread.cli.output.pause_report import pause_report
from respread.cli.output.status_report import StatusReport, status_report
from respread.cli.output.status_text import status_lines
from respread.kube.decode.ours import settings_on
from respread.kube.reads import CLUSTER_POLICIES_PATH, Reader, ReadError, policies_path
from respread.model import marks
from respread.model.keys import is_cluster_policy, kind_and_name
from respread.model.settings import Settings

# A Lease that runs out sends no event, so it is read again this often.
LEASE_CHECK_SECONDS = 5
# Only SpreadPolicies are watched. Cluster policies are read again this often, if there are any.
CLUSTER_CHECK_SECONDS = 1
REDRAW_SECONDS = 0.5
_CLEAR = "\x1b[H\x1b[J"


class Policies:
    """Reads the policies that were asked for."""

    def __init__(
        self, reader: Reader, scope: str | None, name: str | None, operator_namespace: str
    ) -> None:
        self._reader = reader
        self._operator_namespace = operator_namespace
        self._lease = lease_path(operator_namespace)
        self._path = policies_path(scope)
        self._scope = scope
        self._only_cluster = is_cluster_policy(name or "")
        self._query = {"fieldSelector": f"metadata.name={kind_and_name(name)[1]}"} if name else {}
        self._check_seconds = LEASE_CHECK_SECONDS
        self._version = ""

    def report(self) -> StatusReport:
        try:
            stored, self._version = self._reader.list(
                self._path, msgspec.json.decode, **self._query
            )
        except ReadError as error:
            if error.status != 404:
                raise
            raise ReadError(
                f"respread is not installed: {self._reader.server} has no {marks.KIND} CRD"
                " (`respread plan` works without it)",
                404,
            ) from None
        operator, settings = self._operator()
        pause = pause_report(read_pause(self._reader, self._operator_namespace), settings)
        cluster_policies, warnings = self._cluster_policies()
        self._check_seconds = CLUSTER_CHECK_SECONDS if cluster_policies else LEASE_CHECK_SECONDS
        stored = cluster_policies if self._only_cluster else stored + cluster_policies
        report = status_report(stored, operator, self._scope)
        return msgspec.structs.replace(report, pause=pause, warnings=report.warnings + warnings)

    def _cluster_policies(self) -> tuple[list[dict[str, Any]], tuple[str, ...]]:
        """Returns the cluster policies, or else a warning."""
        try:
            listing = self._reader.list(CLUSTER_POLICIES_PATH, msgspec.json.decode, **self._query)
        except ReadError as error:
            if error.status == 403:
                return [], (f"you may not list {marks.CLUSTER_PLURAL}, so none is shown",)
            if error.status == 404:
                return [], (f"the {marks.CLUSTER_KIND} CRD is not installed",)
            raise
        return listing.items, ()

    def later_reports(self) -> Iterator[StatusReport | ReadError]:
        while True:
            time.sleep(REDRAW_SECONDS)
            try:
                self._wait()
                yield self.report()
            except ReadError as error:
                yield error
                time.sleep(REDRAW_SECONDS * 3)

    def _wait(self) -> None:
        try:
            self._reader.changes(self._path, self._version, self._check_seconds, **self._query)
        except ReadError as error:
            if error.status == 403:  # may list, and not watch
                time.sleep(LEASE_CHECK_SECONDS)

    def _operator(self) -> tuple[Operator, Settings | None]:
        try:
            lease = self._reader.get(self._lease)
        except ReadError as error:
            if error.status not in (403, 404):
                raise
            return Operator("Absent" if error.status == 404 else "Unknown"), None
        operator = operator_of(lease, self._reader.now())
        with contextlib.suppress(ValueError):
            return operator, settings_on(lease)
        return operator, None


@click.command()
@click.argument("name", required=False)
@options.namespace_options
@click.option("-w", "--watch", is_flag=True, help="Keep the output up to date, until Ctrl-C.")
@options.output_options
@options.operator_option
@options.connection_options
def status(
    name: str | None,
    namespace: str | None,
    all_namespaces: bool,
    watch: bool,
    output: str,
    full: bool,
    operator_namespace: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Show what the operator reports: pods per domain, moves and blockers.

    Without NAME, of every policy that applies in the namespace. NAME is that of a policy of either
    kind, or ClusterSpreadPolicy/NAME.
    """
    if name and not set(name.removeprefix(f"{marks.CLUSTER_KIND}/")).isdisjoint(",=\\/"):
        raise click.BadParameter(f"{name!r} is not the name of a policy", param_hint="NAME")
    try:
        reader = Reader(kubeconfig, context)
        scope = None if all_namespaces else namespace or reader.namespace
        policies = Policies(reader, scope, name, operator_namespace)
        first = policies.report()
    except ReadError as error:
        raise terminal.Failure(error) from None
    for warning in first.warnings:
        terminal.warn(warning)
    if name and not first.policies:
        where = f"namespace {scope}" if scope else "any namespace"
        raise terminal.Failure(f"no {' '.join(kind_and_name(name))} in {where}")
    redraw = watch and output == "text" and sys.stdout.isatty()

    def show(report: StatusReport) -> None:
        if output == "json":
            terminal.show_json(report, indent=-1 if watch else 2)
            return
        lines = status_lines(report, terminal.detect(full=full), scope, operator_namespace)
        terminal.show(_screen(lines) if redraw else [*lines, ""] if watch else lines)

    show(first)
    shown: StatusReport | None = first
    complaint = ""
    for latest in policies.later_reports() if watch else ():
        if isinstance(latest, StatusReport):
            if latest != shown:
                show(latest)
            shown, complaint = latest, ""
        elif str(latest) != complaint:
            if redraw:  # what was on the screen is no longer known to be true
                click.echo(_CLEAR, nl=False, color=True)
            shown, complaint = None, str(latest)
            terminal.warn(f"{complaint}; trying again")


def _screen(lines: list[str]) -> list[str]:
    """The summary and the worst groups are at the top, so it is the end that is cut."""
    room = max(shutil.get_terminal_size().lines - 2, 3)
    if len(lines) > room:
        lines = [*lines[:room], f"and {len(lines) - room} more lines"]
    return [_CLEAR + lines[0], *lines[1:]]
