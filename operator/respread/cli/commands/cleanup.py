"""`respread cleanup`: logs in, and removes what the operator left in the cluster."""

import secrets

import click

from respread.cli.commands.options import connection_options, operator_option
from respread.cli.commands.session import run_with_api
from respread.control.cleanup import CleanupError, retrying
from respread.control.cleanup import cleanup as clean
from respread.kube.client import Api
from respread.kube.resources import pause
from respread.kube.resources.history import HistoryStore
from respread.model.text import plain


@click.command()
@connection_options
@operator_option
@click.option(
    "--take-over",
    is_flag=True,
    help="Take the Lease from a running operator, which starts again 15 s after this command ends.",
)
def cleanup(
    kubeconfig: str | None, context: str | None, operator_namespace: str, take_over: bool
) -> None:
    """Resolve every move in flight and remove every mark, in all namespaces.

    Stop the operator first, or pass --take-over. The pause and the history are removed too.
    Policies stay as they are.
    """
    identity = f"cleanup-{secrets.token_hex(3)}"

    async def work(api: Api) -> None:
        await clean(api, operator_namespace, identity, _say, take_over=take_over)
        # Last, so that an operator that starts again after a failed cleanup is still paused.
        if await retrying(HistoryStore(api, operator_namespace).clear):
            _say("Removed the history.")
        if await retrying(lambda: pause.remove(api, operator_namespace)):
            _say("Removed the pause.")

    try:
        run_with_api(kubeconfig, context, work, identity)
    except CleanupError as error:
        raise click.ClickException(plain(str(error))) from error


def _say(line: str) -> None:
    click.echo(plain(line))
