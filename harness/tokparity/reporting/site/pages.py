"""Rendering the pages, the badges and the table for a model card."""

import base64
import functools
import hashlib
import json
from collections import defaultdict
from collections.abc import Iterator
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from tokparity.reporting import markdown, summary
from tokparity.reporting.catalogue import catalogue
from tokparity.reporting.site import names, pieces
from tokparity.reporting.site.history import History, LatestRun
from tokparity.reporting.terminal import remarks
from tokparity.results import FILES, Cell, Report, Status
from tokparity.text import counted, visible

_MOST_FINDINGS = 60  # on a site's first page; each model's page has all of its own
_MOST_EVENTS = 100
_SIGNS = {"pass": "✓", "known": "◆", "warn": "▲", "fail": "✕", "error": "!", "note": "i", "skipped": "○"}
_BADGE_COLOURS = {"pass": "#1a7f37", "known": "#0969da", "warn": "#9a6700", "fail": "#cf222e", "error": "#8250df"}


def run_page(report: Report) -> str:
    """A site's first page, with what the models' pages would hold in it, so that it needs no other file."""
    history = History()
    history.add(report)
    return Site(history, report).index(standalone=True)


class Site:
    def __init__(self, history: History, latest: Report) -> None:
        self.history, self.report = history, latest
        self.slugs = names.slugs(history.models)

    def index(self, *, standalone: bool = False, run_files: list[str] | None = None) -> str:
        models = self.history.models.values()
        causes = sorted((cause for model in models for cause in model.causes), key=lambda c: -c.finding.status.rank)
        events = sorted((event for model in models for event in model.events), key=lambda e: e.started, reverse=True)
        return self._render(
            "index.html",
            standalone=standalone,
            models=models,
            columns=list(dict.fromkeys([FILES, *(name for model in models for name in model.entries)])),
            versions={name: summary.version(self.report, name) for name in self.report.backends},
            tally=summary.tally(self.report),
            causes=causes if standalone else causes[:_MOST_FINDINGS],
            all_causes=len(causes),
            events=events[:_MOST_EVENTS],
            all_events=len(events),
            runs=list(zip(self.history.runs, run_files or [], strict=False))[::-1],
            remarks=list(remarks(self.report)),
        )

    def model_files(self) -> Iterator[tuple[str, str]]:
        for name, model in self.history.models.items():
            slug = self.slugs[name]
            yield f"models/{slug}.html", self._render("model.html", standalone=False, model=model)
            yield f"models/{slug}.md", _card(model) + "\n"
            yield f"badges/{slug}.svg", _badge(model)

    def _render(self, template: str, **values: Any) -> str:
        return _environment().get_template(template).render(report=self.report, slugs=self.slugs, **values)


def _card(model: LatestRun) -> str:
    applying = {name: entry for name, entry in model.entries.items() if entry.status is not Status.INAPPLICABLE}
    rows = [[name, model.versions[name], entry.label] for name, entry in applying.items()]
    revision = f" at revision {model.info.revision[:10]}" if model.info.revision else ""
    ending = "." if model.complete else ". The run was cut short."
    checked = f"Checked by tokparity {model.run.tokparity}{revision} on {model.run.started[:10]}{ending}"
    return f"{markdown.table(['Backend', 'Version', 'Tokenizer parity'], rows)}\n\n{markdown.escape(checked)}"


def _badge(model: LatestRun) -> str:
    overall = model.overall
    status = overall.word
    if not model.complete and overall.status is not Status.FAIL:
        status = "incomplete"
    elif overall.status in (Status.PASS, Status.KNOWN, Status.WARN) and overall.remark:
        # "Tokenizer only" would be wrong where one engine of several generated.
        generated = any(cell.check == summary.GENERATION and cell.status.ran for cell in overall.cells)
        status += f" ({'in part' if generated else overall.remark})"
    colour = _BADGE_COLOURS.get(status.partition(" ")[0], "#57606a")
    return _environment().get_template("badge.svg").render(name=model.name, status=status, colour=colour)


def _alike(cells: list[Cell]) -> list[tuple[Status, str | None, list[Cell]]]:
    """Cells with no finding share a line, which keeps a page of many models small."""
    groups: dict[tuple[Status, str | None, str | None], list[Cell]] = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: -cell.status.rank):
        groups[cell.status, cell.reason, cell.check if cell.findings else None].append(cell)
    return [(status, reason, group) for (status, reason, _), group in groups.items()]


@functools.cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        trim_blocks=True,
        lstrip_blocks=True,
        undefined=jinja2.StrictUndefined,
        # Every value that is printed, so that no template can forget it.
        finalize=lambda value: visible(value) if isinstance(value, str) and not isinstance(value, Markup) else value,
    )
    templates = resources.files(__package__) / "templates"
    style, script = ((templates / name).read_text("utf-8") for name in ("site.css", "filter.js"))
    environment.globals.update(
        style=Markup(style),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        signs=_SIGNS,
        anchor=names.anchor,
        alike=_alike,
        card=_card,
        counted=counted,
        as_json=functools.partial(json.dumps, ensure_ascii=False),
        meanings={name: code.in_general for name, code in catalogue().items()},
        aligned_columns=pieces.columns,
    )
    environment.filters["with_signs"] = pieces.with_signs
    return environment
