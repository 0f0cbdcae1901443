"""The `durable` command."""

import io
import subprocess
import sys
from pathlib import Path
from typing import Any

import click

from durable import scaffold
from durable.cli.common import chosen, config_options, printable, shell_word
from durable.cli.demo import demo
from durable.cli.dev import dev
from durable.cli.doctor import doctor
from durable.cli.generate import generate
from durable.cli.join import join
from durable.cli.load import dump, load
from durable.cli.migrate import migrate
from durable.cli.partitions import partitions
from durable.cli.queries import explain
from durable.cli.smoke import smoke
from durable.cli.token import token
from durable.project import bundle, toolchain
from durable.project.errors import ProjectError
from durable.project.source import Source, nearest_config
from durable.schema.columns import SchemaError


class _Commands(click.Group):
    """Shows the kit's errors as one message, with no traceback."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        for stream in (sys.stdout, sys.stderr):  # Into a pipe or file, Windows would write its own code page.
            if isinstance(stream, io.TextIOWrapper):
                stream.reconfigure(encoding="utf-8", errors=stream.errors)
        # There click would also take `price*100` for a pattern, and `$x` in a secret for a variable.
        return super().main(*args, **kwargs, windows_expand_args=False)

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (ProjectError, SchemaError) as error:
            raise click.ClickException("\n".join(map(printable, str(error).split("\n")))) from None
        except OSError as error:
            if isinstance(error, BrokenPipeError):
                raise
            raise click.ClickException(
                printable(f"{error.filename or ''}: {error.strerror or error}".lstrip(": "))
            ) from None


@click.group(cls=_Commands)
@click.version_option(package_name=bundle.DISTRIBUTION)
@click.option(
    "--folder",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    default=".",
    help="The app's folder, if it is not this one.",
)
@click.pass_context
def main(ctx: click.Context, folder: Path) -> None:
    """An offline-first sync server for Cloudflare."""
    ctx.obj = folder.resolve()


@main.command()
@click.argument("folder", type=click.Path(path_type=Path))
@click.pass_obj
def init(base: Path, folder: Path) -> None:
    """Start a new app in FOLDER."""
    scaffold.create(base / folder)
    click.echo("Created the app. Its tables are in worker/schema.py, and its rules in worker/app.py. Next:")
    click.echo(f"  cd {shell_word(folder)}\n  durable dev")


@main.command()
@config_options
def build() -> None:
    """Fill python_modules/ with the kit and its dependencies. Wrangler runs this before it deploys."""
    start, env = chosen()
    bundle.build(Source.read(nearest_config(start) if start.is_dir() else start, env))


@main.command(context_settings={"ignore_unknown_options": True}, add_help_option=False)
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
@click.pass_obj
def wrangler(folder: Path, arguments: tuple[str, ...]) -> None:
    """Run the wrangler release that the kit is tested with, on a Node that is new enough."""
    raise SystemExit(subprocess.call([*toolchain.wrangler(), *arguments], cwd=folder, env=toolchain.environment()))


for _command in (load, dump):
    partitions.add_command(_command)
for _command in (demo, dev, doctor, explain, generate, join, migrate, partitions, smoke, token):
    main.add_command(_command)
