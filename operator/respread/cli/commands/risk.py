"""`respread risk`: prints what the loss of a zone would do to each workload."""

from collections.abc import Sequence
from typing import Any

import click

from respread.cli.commands.plan import plan, read_input
from respread.cli.input.plan_input import Where
from respread.cli.output import terminal
from respread.cli.output.risk_text import risk_lines
from respread.model import marks
from respread.model.snapshot import Snapshot
from respread.planning.risk.assess import Loss, assess, losses_by

AT_RISK = 3  # the exit status of --fail-on
_MOST_NAMED = 8


def _labels(
    ctx: click.Context, param: click.Parameter, given: Sequence[str]
) -> tuple[tuple[str, str], ...]:
    labels = []
    for text in dict.fromkeys(given):
        key, equals, value = text.partition("=")
        if not (key and equals):
            raise click.BadParameter(f"{text!r} is not KEY=VALUE, such as {marks.ZONE}=eu-west-1a")
        labels.append((key, value))
    return tuple(labels)


@click.command(params=list(plan.params))
@click.option(
    "--key",
    metavar="KEY",
    help=f"Lose each value of this node label in turn.  [default: {marks.ZONE}]",
)
@click.option(
    "--lose",
    multiple=True,
    metavar="KEY=VALUE",
    callback=_labels,
    help="Lose only the nodes with this label. Repeat it for one joint loss.",
)
@click.option(
    "--fail-on",
    multiple=True,
    type=click.Choice(["down", "stuck", "preemptible"]),
    help=f"Exit {AT_RISK} if a loss leaves a workload no Ready pod (down), if a replacement is"
    " not sure to be placed (stuck), or if one may preempt its pods (preemptible). May be"
    " repeated.",
)
def risk(
    key: str | None,
    lose: tuple[tuple[str, str], ...],
    fail_on: tuple[str, ...],
    paths: tuple[str, ...],
    namespace: str | None,
    all_namespaces: bool,
    output: str,
    full: bool,
    audit: bool,
    operator_namespace: str,
    kubeconfig: str | None,
    context: str | None,
    **overrides: Any,
) -> None:
    """Show what the loss of a zone would do to each workload. Changes nothing.

    It reads what `plan` reads, and needs nothing installed in the cluster.

    \b
      respread risk                                  each zone in turn
      respread risk --key kubernetes.io/hostname     each node in turn
      respread risk -f cluster.json --fail-on down   no cluster needed
    """
    if key is not None and lose:
        raise click.UsageError("--key tries each domain in turn and --lose one loss: give only one")
    where = Where(namespace, operator_namespace, kubeconfig, context)
    snapshot, settings, _, warnings = read_input(paths, where, overrides)
    if audit:
        for policy in list(snapshot.policies.every()):
            snapshot.remove(policy)
    losses = _losses(snapshot, marks.ZONE if key is None else key, lose)
    assessment = assess(snapshot, losses, settings)
    # Other namespaces are assessed too, as their replacements take room.
    only = None if all_namespaces else namespace
    workloads = [each for each in assessment.workloads if only in (None, each.namespace)]
    warnings += assessment.warnings
    if only and not workloads:
        warnings.append(f"no workload has pods in namespace {only}; -A shows every namespace")
    for warning in warnings:
        terminal.warn(warning)
    if output == "json":
        terminal.show_json({"workloads": workloads, "warnings": warnings})
    else:
        terminal.show(risk_lines(losses, workloads, terminal.detect(full=full)))
    impacts = [impact for workload in workloads for impact in workload.losses]
    if any(getattr(impact, name) for impact in impacts for name in fail_on):
        click.get_current_context().exit(AT_RISK)


def _losses(snapshot: Snapshot, key: str, lose: tuple[tuple[str, str], ...]) -> list[Loss]:
    if not snapshot.nodes:
        raise terminal.Failure("the cluster has no nodes")
    for label, value in lose:
        values = [loss.domain for loss in _each(snapshot, label)]
        if value not in values:
            raise terminal.Failure(f"no node has {label}={value}; its values are {_some(values)}")
    return [Loss(lose)] if lose else _each(snapshot, key)


def _each(snapshot: Snapshot, key: str) -> list[Loss]:
    if losses := losses_by(snapshot, key):
        return losses
    keys = {each for node in snapshot.nodes.values() for each in node.labels}
    near = sorted(keys, key=lambda each: (key not in each, each != marks.HOSTNAME, each))
    hint = f"; choose one with --key or --lose: {_some(near)}" if near else ""
    raise terminal.Failure(f"no node has the label {key!r}{hint}")


def _some(names: Sequence[str]) -> str:
    more = f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else ""
    return ", ".join(names[:_MOST_NAMED]) + more
