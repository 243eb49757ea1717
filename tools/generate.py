"""Writes every generated file. With --check, only lists those that are out of date."""

from pathlib import Path

import click

from tools import manifests, reference

ROOT = Path(__file__).resolve().parent.parent


def outdated() -> dict[str, str]:
    """The right text of each file that does not have it."""
    wanted = manifests.files(ROOT) | reference.files()
    return {
        name: text
        for name, text in wanted.items()
        if not (ROOT / name).exists() or (ROOT / name).read_text(encoding="utf-8") != text
    }


@click.command(help=__doc__)
@click.option("--check", is_flag=True, help="Change nothing, and fail if a file is out of date.")
def main(check: bool) -> None:
    stale = outdated()
    if check and stale:
        raise click.ClickException(f"out of date: {', '.join(stale)}; run python -m tools.generate")
    for name, text in stale.items():
        (ROOT / name).parent.mkdir(parents=True, exist_ok=True)
        (ROOT / name).write_text(text, encoding="utf-8", newline="\n")
        click.echo(f"wrote {name}")


if __name__ == "__main__":
    main()
