"""The report: one self-contained page, its figures, and summary.json."""

import base64
import json
from pathlib import Path

import jinja2

from torchborg.analysis.summary import summarise, table, verdict
from torchborg.report import figures
from torchborg.runs.run import Run
from torchborg.runs.store import replacing


def write_report(run: Run) -> Path:
    """Write the report of a run, finished or not, into its folder; return the page's path."""
    folder, summary = run.folder / "report", summarise(run)
    drawn = {}
    if summary["quantities"]:
        drawn = {field: figures.slices(run, field) for field in figures.TITLES} | {"power": figures.spectra(summary)}
    if run.chains:
        drawn["traces"] = figures.traces(run, summary)
    images = {}
    for name, figure in drawn.items():
        with replacing(folder / f"{name}.png") as scratch:
            figure.savefig(scratch, dpi=110)
            images[name] = base64.b64encode(scratch.read_bytes()).decode()

    templates = jinja2.Environment(loader=jinja2.PackageLoader("torchborg.report", "."), autoescape=True)
    page = templates.get_template("page.html").render(
        run=run,
        summary=summary,
        verdict=verdict(summary),
        table=table(summary),
        images=images,
        settings=json.dumps(run.settings, indent=2, ensure_ascii=False),
    )
    # JSON has no NaN or infinity: they become null.
    data = json.dumps(json.loads(json.dumps(summary), parse_constant=lambda _: None), indent=1)
    for name, text in (("summary.json", data), ("index.html", page)):
        with replacing(folder / name) as scratch:
            scratch.write_text(text, "utf-8")
    return folder / "index.html"
