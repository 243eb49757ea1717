"""`respread plan`: plans from files or the live cluster, and prints what would move."""

import gc
from collections.abc import Mapping, Sequence

import click
from msgspec.structs import replace

from respread.cli.commands import options
from respread.cli.input.plan_input import Input, Where, gather
from respread.cli.output import report, terminal
from respread.cli.output.pause_report import pause_report
from respread.cli.output.plan_text import plan_lines
from respread.cli.output.uncovered import uncovered_lines, uncovered_report
from respread.model.policy import LabelSelector, Policy, Spec
from respread.model.reasons import Reason
from respread.model.snapshot import Snapshot
from respread.planning.fleet import plan_all
from respread.planning.solver.uncovered import uncovered_workloads

AUDIT = "audit"


@click.command()
@click.option(
    "-f",
    "--filename",
    "paths",
    multiple=True,
    type=click.Path(readable=False, allow_dash=True),
    help="Policies, or saved `kubectl get -o yaml|json` output: a file, a folder, or - for"
    " standard input. May be repeated.",
)
@options.namespace_options
@options.output_options
@click.option("--audit", is_flag=True, help="Ignore all policies, and judge every workload.")
@click.option(
    "--allow-cordon/--no-allow-cordon", default=None, help="Plan as if `run` had this flag."
)
@click.option(
    "--allow-binding/--no-allow-binding", default=None, help="Plan as if `run` had this flag."
)
@click.option("--min-node-age", type=options.Duration(), help="Plan as if `run` had this flag.")
@click.option("--scheduler-names", type=options.Names(), help="Plan as if `run` had this flag.")
@options.operator_option
@options.connection_options
def plan(
    paths: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    output: str,
    full: bool,
    audit: bool,
    operator_namespace: str,
    kubeconfig: str | None,
    context: str | None,
    **overrides: bool | float | tuple[str, ...] | None,
) -> None:
    """Show what would move and why. Changes nothing.

    It reads the live cluster, unless the files hold a saved one. With no policy in either, it
    audits every workload under the defaults, worst first.

    \b
      respread plan                  the live cluster as it is
      respread plan -f policy.yaml   the live cluster, were this policy applied
      respread plan -f cluster.json -f policy.yaml   no cluster needed
    """
    where = Where(namespace, operator_namespace, kubeconfig, context)
    snapshot, settings, now, warnings = read_input(paths, where, overrides)
    only = None if all_namespaces else namespace
    if not audit and only and snapshot.policies and not snapshot.policies.on(only):
        warnings.append(f"no policy is in namespace {only}; -A shows those of other namespaces")
    elif only and not (snapshot.pods.on(only) or snapshot.policies.on(only)):
        warnings.append(f"no pod or policy is in namespace {only}; -A shows every namespace")
    audit = audit or not (snapshot.policies.on(only) if only else snapshot.policies)
    if audit:
        _audit(snapshot, only)
    # Other namespaces are planned too, as their moves take room.
    plans = [p for p in plan_all(snapshot, settings, now) if only in (None, p.namespace)]
    shown = (p for p in plans if p.groups or not audit or p.reason == Reason.PLANNING_FAILED)
    policies = [report.planned_policy(p) for p in shown]
    policies.sort(key=lambda policy: policy.severity, reverse=True)
    uncovered = uncovered_report([] if audit else uncovered_workloads(snapshot, only, now))
    if pause := pause_report(snapshot.pause, settings):
        warnings.append(pause.message.removesuffix("."))
    for warning in warnings:
        terminal.warn(warning)
    if output == "json":
        terminal.show_json(
            {
                "policies": policies,
                "audit": audit,
                "warnings": warnings,
                "uncovered": uncovered,
                "pause": pause,
            }
        )
    else:
        style = terminal.detect(full=full)
        terminal.show(plan_lines(policies, style, audit=audit) + uncovered_lines(uncovered, style))
    if failed := [policy for policy in policies if policy.reason == Reason.PLANNING_FAILED]:
        raise terminal.Failure(f"planning failed in {failed[0].namespace}: {failed[0].message}")


def read_input(paths: Sequence[str], where: Where, overrides: Mapping[str, object]) -> Input:
    """Reads the files or the cluster. Flags that were given override the operator's settings."""
    # Millions of objects that all live to the end: looking for cycles among them is wasted time.
    if gc.isenabled():
        gc.disable()
        click.get_current_context().call_on_close(gc.enable)
    found = gather(paths, where)
    given = {name: value for name, value in overrides.items() if value is not None}
    return found._replace(settings=replace(found.settings, **given))


def _audit(snapshot: Snapshot, only: str | None) -> None:
    """Gives each namespace one policy that selects everything, in place of its own."""
    for policy in list(snapshot.policies.every()):
        if only in (None, policy.namespace):
            snapshot.remove(policy)
    for namespace in [only] if only else list(snapshot.pods):
        snapshot.put(Policy(namespace=namespace, name=AUDIT, spec=Spec(LabelSelector())))
