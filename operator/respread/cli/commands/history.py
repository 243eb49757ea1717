"""`respread history`: lists the moves that have ended, newest first."""

import click
import msgspec

from respread.cli.commands import options
from respread.cli.input.lease import lease_path
from respread.cli.output import terminal
from respread.cli.output.history_text import history_lines, reported
from respread.kube import decode
from respread.kube.decode.history import history_page
from respread.kube.reads import Reader, ReadError
from respread.model import marks
from respread.model.history import HISTORY_LABEL, KEPT_FOR, EndedMove, newest_first


@click.command()
@options.namespace_options
@click.option(
    "--since",
    type=options.Duration(),
    help="Only moves that ended within this time, such as 24h. A week is kept.",
)
@options.output_options
@options.operator_option
@options.connection_options
def history(
    namespace: str | None,
    all_namespaces: bool,
    since: float | None,
    output: str,
    full: bool,
    operator_namespace: str,
    kubeconfig: str | None,
    context: str | None,
) -> None:
    """Show the moves that have ended, newest first: completed, undone and abandoned."""
    try:
        reader = Reader(kubeconfig, context)
        stored = _read(reader, operator_namespace)
    except ReadError as error:
        hint = "; a workload's own Events show its recent moves" if error.status == 403 else ""
        raise terminal.Failure(f"{error}{hint}") from None
    if not stored and _lacks_lease(reader, operator_namespace):
        terminal.warn(f"no operator has run in {operator_namespace}; see --operator-namespace")
    scope = None if all_namespaces else namespace or reader.namespace
    start = reader.now() - (KEPT_FOR if since is None else min(since, KEPT_FOR))
    moves = newest_first((move for move in stored if scope in (None, move.namespace)), start)
    if output == "json":
        terminal.show_json({"moves": [reported(move) for move in moves]})
    else:
        terminal.show(history_lines(moves, terminal.detect(full=full), scope))


def _lacks_lease(reader: Reader, home: str) -> bool:
    try:
        reader.get(lease_path(home))
    except ReadError as error:
        return error.status == 404  # A user may lack the right to read the Lease.
    return False


def _read(reader: Reader, home: str) -> list[EndedMove]:
    path = f"/api/v1/namespaces/{home}/configmaps"
    moves: list[EndedMove] = []
    # Records first: a move leaves its record only after the history has it.
    for label in (marks.RECORD, HISTORY_LABEL):
        for configmap in reader.list(path, msgspec.json.decode, labelSelector=label).items:
            try:
                if label == marks.RECORD:
                    moves += decode.record(configmap).ended
                else:
                    moves += history_page(configmap).moves
            except decode.DecodeError as error:
                terminal.warn(f"{error}; its moves are left out")
    return moves
