"""The command group, and its error handling."""

import errno
import gc
import os
import warnings
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import Any

import click

from composite.cli import options
from composite.cli.deploy_commands import export, serve
from composite.cli.edit_commands import add, merge, relabel, remove, rename, retrain
from composite.cli.history_commands import history, redo, undo
from composite.cli.query_commands import evaluate, info, photos, predict
from composite.cli.train_commands import benchmark, split, train
from composite.errors import CompositeError, OutOfMemoryError
from composite.version import __version__

_COMMANDS = [
    *(train, benchmark, split, predict, evaluate, info, photos),
    *(add, remove, rename, relabel, merge, retrain, history, undo, redo, serve, export),
]


class _ErrorHandlingGroup(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except Exception as error:
            if OutOfMemoryError.is_cause_of(error) and not isinstance(error, OutOfMemoryError):
                raise click.ClickException(str(OutOfMemoryError())) from error
            # On EPIPE, as in `composite predict | head`, click exits silently.
            is_os_error = isinstance(error, OSError) and error.errno != errno.EPIPE
            if is_os_error or isinstance(error, CompositeError):
                raise click.ClickException(str(error)) from error
            raise


@click.group(
    cls=_ErrorHandlingGroup,
    commands=list(map(options.plugin, _COMMANDS)),
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__)
@click.pass_context
def main(context: click.Context) -> None:
    """An image classifier that learns new classes from a few images and keeps the old ones."""
    warnings.filterwarnings("ignore", module="PIL")  # an unreadable image gets its own error
    gc.set_threshold(50_000)  # importing torch creates so many objects that collection slows it
    if "TORCHELASTIC_RUN_ID" in os.environ:
        _join_process_group(context)


def _join_process_group(context: click.Context) -> None:
    """Under torchrun, divide the work among the ranks, and silence all but rank 0."""
    from composite.runtime import distributed

    if context.invoked_subcommand not in ("train", "eval", "predict"):
        raise click.UsageError("Only train, eval and predict run under torchrun.")
    context.with_resource(distributed.enter_process_group())
    if distributed.get_rank() > 0:
        sink = context.with_resource(Path(os.devnull).open("w", encoding="utf-8"))  # noqa: SIM115
        context.with_resource(redirect_stdout(sink))
        context.with_resource(redirect_stderr(sink))
