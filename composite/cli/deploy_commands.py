"""The commands serve and export."""

from pathlib import Path

import click

import composite
from composite.cli import options
from composite.cli.output import print_result
from composite.errors import require_extra


@click.command(context_settings={"show_default": True})
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 selects a free one.")
@click.option("--host", default="127.0.0.1", help="0.0.0.0 lets other machines connect.")
@click.option("--host-name", multiple=True, metavar="NAME", help="Accept this Host header too.")
@options.unknown_rate
@options.newest_model
@click.option("--create", is_flag=True, help="Start with no classes, in a new --model directory.")
@click.option("--backbone", metavar="NAME", help="For --create: a timm model or its weights.")
def serve(
    port: int,
    host: str,
    host_name: tuple[str, ...],
    unknown_rate: float,
    model: Path | None,
    create: bool,
    backbone: str | None,
) -> None:
    """Serve the model over HTTP, with a web page to query and manage it."""
    if create and not model:
        raise click.UsageError("--create requires --model, the directory of the new model.")
    if backbone and not create:
        raise click.UsageError("--backbone requires --create. To change it, run `retrain`.")
    with require_extra("serve"):
        import python_multipart  # noqa: F401 (FastAPI imports it lazily)

        from composite.server.main import run_server

    def open_model() -> composite.Model:
        if create and model:
            from composite.pipeline.empty import create_empty_model

            return create_empty_model(model, backbone)
        return options.load_newest_model(model)

    run_server(open_model, host, port, host_name, unknown_rate)


@click.command()
@click.argument("file", type=options.PATH, metavar="NAME.onnx | NAME.faiss")
@options.unknown_rate
@options.newest_model
@options.json
def export(file: Path, unknown_rate: float, model: Path | None, as_json: bool) -> None:
    """Write the whole model for ONNX Runtime, or its prototypes for faiss."""
    paths = composite.export(options.load_newest_model(model), file, unknown_rate=unknown_rate)
    files = list(map(str, paths))
    verification = ["ONNX Runtime agrees with `predict`."] * (len(files) == 1)
    print_result({"files": files}, [f"Wrote {' and '.join(files)}", *verification], as_json)
