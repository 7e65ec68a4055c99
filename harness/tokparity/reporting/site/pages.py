"""Rendering the pages, the badges and the snippets for model cards."""

import base64
import functools
import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from importlib import resources
from typing import Any

import jinja2
from markdown_it import MarkdownIt
from markupsafe import Markup

from tokparity.checks.conversations.support import MEANINGS
from tokparity.core.results import FILES, Cell, Status
from tokparity.core.text import counted, listing, visible
from tokparity.reporting import alignment
from tokparity.reporting.answer import BLAME_IN_WORDS, answer_for, remarks
from tokparity.reporting.catalogue import catalogue
from tokparity.reporting.finding_text import own_lines, shows_chat
from tokparity.reporting.grouping import Cause
from tokparity.reporting.site import names, sentences
from tokparity.reporting.site.history import Event, History, SiteModel
from tokparity.reporting.verdict import RunVerdict, Verdict, in_order, status_word

INDEX, FEATURES = "index.html", "features.html"
_MOST_EVENTS = 100
_SIGNS = {"pass": "✓", "known": "◆", "warn": "▲", "fail": "✕", "error": "!", "note": "i", "skipped": "○"}
_BADGE_COLOURS = {"pass": "#1a7f37", "warn": "#9a6700", "fail": "#cf222e", "error": "#8250df"}
_GREY = "#57606a"
ModelCause = tuple[SiteModel, Cause]


def run_page(verdict: RunVerdict) -> str:
    """Write a run's index.html: a site's first page, with the other pages in it so that it needs no other file."""
    history = History()
    history.add(verdict.report)
    return Site(history, verdict, standalone=True).index([])


class Site:
    """What the templates are given. `latest` is the last run of the history."""

    def __init__(
        self, history: History, latest: RunVerdict, *, standalone: bool = False, url: str = "", project: str = ""
    ) -> None:
        self.history = history
        self.latest = latest
        self.report = latest.report
        self.standalone = standalone
        self.url = url
        self.project = project
        self.models = sorted(history.models.values(), key=lambda model: model.name.casefold())
        oldest_first = reversed(history.models.values())
        self.engines = {column: engine for model in oldest_first for column, engine in model.engines.items()}
        has_results = {
            column
            for model in self.models
            for column, verdict in model.columns.items()
            if verdict.status is not Status.SKIPPED or not model.is_complete
        }
        self.columns = [column for column in in_order(self.engines) if column == FILES or column in has_results]
        deployed = [column for column in self.columns[1:] if self.engines[column].is_deployed]
        # The matrix shows these only when asked, unless there is nothing else to show.
        self.libraries = [column for column in self.columns[1:] if deployed and column not in deployed]
        self.slugs = names.slugs(history.models)
        self.engine_slugs = names.slugs(self.columns)

    def title(self, column: str) -> str:
        if column == FILES:
            return "Release"
        return (column in self.engines and self.engines[column].title) or column

    def description(self, column: str) -> str:
        if column == FILES:
            return "The published files, apart from any one engine."
        return self.engines[column].description or "An engine that the publisher of this page has added."

    def index(self, run_files: list[str]) -> str:
        """Write the first page. `run_files` has the path of each run's report, the earliest first."""
        events = _latest_first(event for model in self.models for event in model.events)
        causes = ((model, cause) for model in self.models for cause in model.causes)
        return self._render(
            INDEX,
            counts=Counter(model.overall.status for model in self.models),
            alike=_grouped(causes, "summary"),
            events=events[:_MOST_EVENTS],
            all_events=len(events),
            runs=list(zip(self.history.runs, run_files, strict=False))[::-1],
            remarks=list(remarks(self.latest, repeat_findings=True)),
        )

    def pages(self) -> dict[str, Callable[[], str]]:
        """Return a function that writes each of the other files, by its path."""
        pages: dict[str, Callable[[], str]] = {FEATURES: partial(self._render, FEATURES)}
        for column in self.columns[1:]:
            pages[f"engines/{self.engine_slugs[column]}.html"] = partial(self._engine_page, column)
        for model in self.models:
            slug = self.slugs[model.name]
            pages[f"models/{slug}.html"] = partial(self._render, "model.html", root="../", model=model)
            pages[f"models/{slug}.md"] = partial(self.card, model)
            pages[f"badges/{slug}.svg"] = partial(self._badge, model)
        return pages

    def card(self, model: SiteModel) -> str:
        """Write the Markdown for a model card. Without the site's address, its links hold only where it lies."""
        return self._card(model, f"{self.url.rstrip('/')}/" if self.url else "../")

    def card_preview(self, model: SiteModel) -> Markup:
        """Render the card with this site's own badge. Any HTML in it stays text."""
        return Markup(_markdown_renderer().render(self._card(model, "../")))

    def _card(self, model: SiteModel, root: str) -> str:
        slug = self.slugs[model.name]
        return sentences.card(model, f"{root}badges/{slug}.svg", f"{root}models/{slug}.html") + "\n"

    def plain_title(self, column: str) -> str:
        """Name a column as it is named in a sentence."""
        return self.report.title(column) if column == FILES else self.title(column)

    def versions(self, column: str) -> list[str]:
        """List the versions of an engine that its results are from, the latest first."""
        models = (model for model in self.history.models.values() if column in model.columns)
        return list(dict.fromkeys(filter(None, (model.version(column) for model in models))))

    def _engine_page(self, column: str) -> str:
        models = [model for model in self.models if column in model.columns]
        causes = ((model, cause) for model in models for cause in model.columns[column].own)
        faults = _grouped(causes, "summary", "fix", "blame")
        return self._render("engine.html", root="../", engine=column, checked=models, faults=faults)

    def _badge(self, model: SiteModel) -> str:
        words = sentences.on_the_badge(model)
        is_settled = model.is_complete or model.overall.status is Status.FAIL
        colour = _BADGE_COLOURS.get(model.overall.status, _GREY) if is_settled else _GREY
        return self._render("badge.svg", name=model.name, status=words, colour=colour)

    def _render(self, template: str, root: str = "", **values: Any) -> str:
        values |= {"title": self.title, "description": self.description}
        return _environment().get_template(template).render(site=self, root=root, **values)


def _results(status: Status, *, is_known: bool, is_partial: bool = False) -> str:
    """List the choices of the filter "Result" under which a cell or a finding shows."""
    marks = {Status.KNOWN: is_known, Status.SKIPPED: is_partial}
    return " ".join(dict.fromkeys([status, *(mark for mark, applies in marks.items() if applies)]))


def _results_of(verdict: Verdict) -> str:
    return _results(verdict.status, is_known=verdict.is_known, is_partial=bool(verdict.skipped))


def _columns_showing(model: SiteModel, cause: Cause) -> list[tuple[str, str]]:
    """List the columns that count a cause, each with its results there."""
    return [
        (column, _results(there.finding.gravity, is_known=there.finding.status is Status.KNOWN))
        for column, verdict in model.columns.items()
        for there in verdict.causes
        if there.key == cause.key
    ]


def _grouped(causes: Iterable[ModelCause], *fields: str) -> list[list[ModelCause]]:
    """Group the causes of one grade and code that are equal in these fields, the worst and the commonest first."""
    groups: dict[object, list[ModelCause]] = defaultdict(list)
    for model, cause in causes:
        finding = cause.finding
        key = finding.status, finding.gravity, finding.code, *(getattr(finding, field) for field in fields)
        groups[key].append((model, cause))
    return sorted(groups.values(), key=lambda group: (-group[0][1].finding.gravity.rank, -len(group)))


def _by_run(events: Iterable[Event]) -> list[tuple[str, list[Event]]]:
    """Group events by their run, the latest first. Within a run, what went wrong comes first."""
    runs: dict[str, list[Event]] = defaultdict(list)
    for event in _latest_first(events):
        runs[event.started].append(event)
    return list(runs.items())


def _latest_first(events: Iterable[Event]) -> list[Event]:
    return sorted(events, key=lambda event: (event.started, event.is_bad_news), reverse=True)


def _alike(cells: list[Cell]) -> list[tuple[Status, str | None, list[Cell]]]:
    """Cells of one status and reason share a line."""
    groups: dict[tuple[Status, str | None], list[Cell]] = defaultdict(list)
    for cell in sorted(cells, key=lambda cell: -cell.status.rank):
        groups[cell.status, cell.reason].append(cell)
    return [(status, reason, group) for (status, reason), group in groups.items()]


def _breakable(name: str) -> Markup:
    """A line may end after a name's separators, and so need not in a word."""
    return Markup("<wbr>").join(re.split(r"(?<=[_/+])|(?=\.gguf)", visible(name)))


@functools.cache
def _markdown_renderer() -> MarkdownIt:
    return MarkdownIt("commonmark", {"html": False}).enable("table")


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
    scripts = {name: (templates / f"{name}.js").read_text("utf-8") for name in ("filter", "copy")}
    environment.globals.update(
        style=Markup((templates / "site.css").read_text("utf-8")),
        scripts={name: Markup(script) for name, script in scripts.items()},
        script_hashes=[base64.b64encode(hashlib.sha256(text.encode()).digest()).decode() for text in scripts.values()],
        signs=_SIGNS,
        word=status_word,
        sentences=sentences,
        names=names,
        answer_for=answer_for,
        blame_in_words=BLAME_IN_WORDS,
        by_run=_by_run,
        results_of=_results_of,
        columns_showing=_columns_showing,
        shows_chat=shows_chat,
        alike_cells=_alike,
        counted=counted,
        listing=listing,
        own_lines=own_lines,
        as_json=partial(json.dumps, ensure_ascii=False),
        codes=catalogue(),
        features=MEANINGS,
        aligned_columns=alignment.columns,
    )
    environment.filters |= {"with_signs": alignment.with_signs, "breakable": _breakable}
    return environment
