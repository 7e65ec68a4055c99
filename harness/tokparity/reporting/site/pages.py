"""Rendering the pages, the badges and the snippets for model cards."""

import base64
import functools
import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable
from functools import partial
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from tokparity.checks.conversations.support import MEANINGS
from tokparity.core.results import FILES, Cell, Finding, Status
from tokparity.core.storage import digest
from tokparity.core.text import counted, listing, visible
from tokparity.reporting import alignment
from tokparity.reporting.catalogue import catalogue
from tokparity.reporting.finding_text import own_lines, shows_chat
from tokparity.reporting.legacy import old_anchor_digest
from tokparity.reporting.site import sentences
from tokparity.reporting.site.history import History, SiteModel
from tokparity.reporting.terminal import remarks
from tokparity.reporting.verdict import Cause, RunVerdict, cause_key, in_order, status_word

INDEX, FEATURES = "index.html", "features.html"
_MOST_EVENTS = 100
_SIGNS = {"pass": "✓", "known": "◆", "warn": "▲", "fail": "✕", "error": "!", "note": "i", "skipped": "○"}
_BADGE_COLOURS = {"pass": "#1a7f37", "known": "#0969da", "warn": "#9a6700", "fail": "#cf222e", "error": "#8250df"}

_GREY = "#57606a"
_LONGEST_NAME = 80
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
        self.slugs = slugs(history.models)
        self.engine_slugs = slugs(self.columns)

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
        events = [event for model in self.models for event in model.events]
        events.sort(key=lambda event: event.started, reverse=True)
        causes = ((model, cause) for model in self.models for cause in model.causes)
        return self._render(
            INDEX,
            counts=Counter(model.overall.status for model in self.models),
            alike=_grouped(causes, "summary"),
            events=events[:_MOST_EVENTS],
            all_events=len(events),
            runs=list(zip(self.history.runs, run_files, strict=False))[::-1],
            remarks=list(remarks(self.latest)),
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
        root = f"{self.url.rstrip('/')}/" if self.url else "../"
        slug = self.slugs[model.name]
        badge, page = f"{root}badges/{slug}.svg", f"{root}models/{slug}.html"
        return sentences.card(model, self.plain_title, badge, page) + "\n"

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
        return self._render("engine.html", root="../", engine=column, checked=models, faults=_grouped(causes, "code"))

    def _badge(self, model: SiteModel) -> str:
        words = sentences.on_the_badge(model)
        is_settled = model.is_complete or model.overall.status is Status.FAIL
        colour = _BADGE_COLOURS.get(model.overall.status, _GREY) if is_settled else _GREY
        return self._render("badge.svg", name=model.name, status=words, colour=colour)

    def _render(self, template: str, root: str = "", **values: Any) -> str:
        values |= {"title": self.title, "description": self.description}
        return _environment().get_template(template).render(site=self, root=root, **values)


def slugs(names: Collection[str]) -> dict[str, str]:
    """Make a safe file name of each name, which stays the same from run to run.

    A plain name stands for itself, unless a file system that ignores case would take it for another.
    """
    spellings = Counter(name.lower() for name in names)
    plain = {name for name in names if name == _plain(name) and spellings[name.lower()] == 1}
    return {name: name if name in plain else f"{_plain(name)}~{digest(name)[:10]}" for name in names}


def anchors(model: str, finding: Finding) -> list[str]:
    """Return the id that links to a finding use, and then the one that earlier releases published."""
    code = _plain(finding.code)[: _LONGEST_NAME - 11]
    old_digest = _plain(finding.anchor)[-10:] if finding.anchor else old_anchor_digest(model, finding)
    return [f"{code}-{digest(model, cause_key(finding))[:10]}", f"{code}-{old_digest}"]


def _plain(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9._-]+", "-", name).lstrip(".-")[:_LONGEST_NAME] or "model"


def _has_finding(model: SiteModel, finding: Finding) -> bool:
    return any(cause.key == cause_key(finding) for cause in model.causes)


def _columns_showing(model: SiteModel, cause: Cause) -> list[tuple[str, Status]]:
    """List the columns that count a cause, each with its grade there."""
    return [
        (column, counted_cause.finding.status)
        for column, verdict in model.columns.items()
        for counted_cause in verdict.causes
        if counted_cause.key == cause.key
    ]


def _grouped(causes: Iterable[ModelCause], field: str) -> list[list[ModelCause]]:
    """Group the causes of one grade and code that are equal in this field, the worst and the commonest first."""
    groups: dict[tuple[Status, str, str], list[ModelCause]] = defaultdict(list)
    for model, cause in causes:
        groups[cause.finding.status, cause.finding.code, getattr(cause.finding, field)].append((model, cause))
    return sorted(groups.values(), key=lambda group: (-group[0][1].finding.status.rank, -len(group)))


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
        word=status_word,
        sentences=sentences,
        anchors=anchors,
        has_finding=_has_finding,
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
