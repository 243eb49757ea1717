"""`respread resume`: ends the pause that `respread pause` set."""

import contextlib

import click

from respread.cli.commands import options
from respread.cli.commands.session import run_with_api
from respread.cli.input.lease import lease_path
from respread.cli.output import terminal
from respread.kube.client import Api, tolerating
from respread.kube.decode.ours import settings_on
from respread.kube.resources import pause


@click.command()
@options.operator_option
@options.connection_options
def resume(operator_namespace: str, kubeconfig: str | None, context: str | None) -> None:
    """End the pause that `respread pause` set."""

    async def work(api: Api) -> None:
        removed = await pause.remove(api, operator_namespace)
        click.echo(
            "The pause has ended." if removed else f"No pause is set in {operator_namespace}."
        )
        with tolerating(403), contextlib.suppress(ValueError):
            settings = settings_on(await api.find(lease_path(operator_namespace)) or {})
            if settings and settings.paused:
                terminal.warn("the operator runs with --paused; restart it without that flag")

    run_with_api(kubeconfig, context, work)
