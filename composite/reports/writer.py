"""The output files of a comparison."""

from pathlib import Path

from composite.reports import charts, tables
from composite.reports.comparison import Comparison
from composite.reports.log_charts import plot_log
from composite.reports.pages import render_page
from composite.runtime.files import write_file_atomically
from composite.runtime.records import LOG_NAME, format_records


def write_reports(comparison: Comparison, directory: Path) -> None:
    named_tables = {
        "summary": tables.build_summary_table(comparison),
        "sessions": tables.build_session_table(comparison),
        "costs": tables.build_cost_table(comparison),
    }
    notes = [*comparison.audit.format_lines(), *comparison.notes]
    markdown_list = "".join(f"- {tables.escape_markdown(note)}\n" for note in notes)
    latex_comment = "".join(f"% {line}\n" for note in notes for line in note.splitlines())
    texts = {
        "results.json": comparison.model_dump_json(),
        "results.csv": tables.format_session_csv(comparison),
        "classes.csv": "".join(map(tables.format_csv_row, tables.build_class_table(comparison))),
        "table.md": "\n".join([*map(tables.format_markdown, named_tables.values()), markdown_list]),
        "table.tex": "\n".join([latex_comment, *map(tables.format_latex, named_tables.values())]),
    }
    for name, text in texts.items():
        write_file_atomically(directory / name, text.encode(errors="backslashreplace"))
    write_file_atomically(directory / LOG_NAME, format_records(comparison.log))
    sweep_path = directory / "sweep.pdf"
    if sweep := comparison.sweep and charts.draw_sweep(comparison, comparison.sweep):
        write_file_atomically(sweep_path, charts.render_figure(sweep, "pdf"))
    else:
        sweep_path.unlink(missing_ok=True)  # from an earlier command
    page = render_page(
        "report.html",
        comparison=comparison,
        notes=notes,
        hardware=" and ".join(sorted({d.hardware for r in comparison.methods for d in r.draws})),
        curves=charts.plot_accuracy_curves(comparison),
        trade_off=charts.plot_base_against_novel(comparison),
        sweep=sweep and charts.encode_figure(sweep),
        class_accuracies=charts.plot_class_accuracies(comparison),
        logs=plot_log(comparison),
        confusions=[(r.method, charts.plot_confusion_matrix(r)) for r in comparison.methods],
        **named_tables,
    )
    write_file_atomically(directory / "report.html", page)
