"""Rendering the pages, the badges and the snippets for model cards."""

import base64
import functools
import hashlib
import json
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from importlib import resources
from typing import Any

import jinja2
from markupsafe import Markup

from tokparity.checks.conversations.features import MEANINGS
from tokparity.core.results import FILES, Cell, Report, Status
from tokparity.core.text import counted, listing, visible
from tokparity.reporting.catalogue import catalogue
from tokparity.reporting.finding_text import own_lines
from tokparity.reporting.site import names, pieces, verdict
from tokparity.reporting.site.history import History
from tokparity.reporting.site.standing import LatestRun, word
from tokparity.reporting.summary import Cause
from tokparity.reporting.terminal import remarks
from tokparity.reporting.titles import description, in_order, title

INDEX, FEATURES = "index.html", "features.html"
_MOST_EVENTS = 100
_SIGNS = {"pass": "✓", "known": "◆", "warn": "▲", "fail": "✕", "error": "!", "note": "i", "skipped": "○"}
_BADGE_COLOURS = {"pass": "#1a7f37", "known": "#0969da", "warn": "#9a6700", "fail": "#cf222e", "error": "#8250df"}

Shown = tuple[LatestRun, Cause]


def run_page(report: Report) -> str:
    """A site's first page, with the other pages' content in it, so that it needs no other file."""
    history = History()
    history.add(report)
    return Site(history, report, standalone=True).index([])


class Site:
    def __init__(
        self, history: History, latest: Report, *, standalone: bool = False, url: str = "", project: str = ""
    ) -> None:
        self.history, self.report, self.standalone, self.url, self.project = history, latest, standalone, url, project
        self.models = sorted(history.models.values(), key=lambda model: model.name.casefold())
        applying = ((name, one) for model in self.models for name, one in model.standings.items())
        self.columns = in_order([FILES, *(name for name, one in applying if one.word != word(Status.SKIPPED))])
        self.slugs, self.engine_slugs = names.slugs(history.models), names.slugs(self.columns)

    def index(self, run_files: list[str]) -> str:
        events = sorted((one for model in self.models for one in model.events), key=lambda e: e.started, reverse=True)
        shown = ((model, cause) for model in self.models for cause in model.causes)
        return self._render(
            INDEX,
            counts=Counter(model.overall.status for model in self.models),
            alike=_by_kind(shown, "summary"),
            events=events[:_MOST_EVENTS],
            all_events=len(events),
            runs=list(zip(self.history.runs, run_files, strict=False))[::-1],
            remarks=list(remarks(self.report)),
        )

    def pages(self) -> dict[str, functools.partial[str]]:
        """All but the first, by path. Each is made when it is called."""
        page = functools.partial(functools.partial, self._render)
        found = {FEATURES: page(FEATURES)}
        for name in self.columns[1:]:
            models = [model for model in self.models if name in model.standings]
            own = ((model, cause) for model in models for cause in model.standings[name].own)
            values = {"engine": name, "checked": models, "faults": _by_kind(own, "code")}
            found[f"engines/{self.engine_slugs[name]}.html"] = page("engine.html", root="../", **values)
        for model in self.models:
            slug, status = self.slugs[model.name], verdict.on_the_badge(model)
            colour = "#57606a" if status == "cut short" else _BADGE_COLOURS.get(model.overall.status, "#57606a")
            found[f"models/{slug}.html"] = page("model.html", root="../", model=model)
            found[f"models/{slug}.md"] = functools.partial(self.card, model)
            found[f"badges/{slug}.svg"] = page("badge.svg", name=model.name, status=status, colour=colour)
        return found

    def card(self, model: LatestRun) -> str:
        """Without the site's address, its links hold only where it lies."""
        root, slug = f"{self.url.rstrip('/')}/" if self.url else "../", self.slugs[model.name]
        return verdict.card(model, f"{root}badges/{slug}.svg", f"{root}models/{slug}.html") + "\n"

    def versions(self, column: str) -> list[str]:
        """Those that its results are from, the latest first."""
        models = (model for model in self.history.models.values() if column in model.standings)
        return list(dict.fromkeys(filter(None, (model.versions[column] for model in models))))

    def _render(self, template: str, root: str = "", **values: Any) -> str:
        return _environment().get_template(template).render(site=self, root=root, **values)


def _by_kind(shown: Iterable[Shown], field: str) -> list[list[Shown]]:
    """Those of one grade and code that are equal in this field, the worst and the commonest first."""
    groups: dict[tuple[Status, str, str], list[Shown]] = defaultdict(list)
    for model, cause in shown:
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
        word=word,
        title=lambda column: "Release" if column == FILES else title(column),
        description=description,
        verdict=verdict,
        alike_cells=_alike,
        counted=counted,
        listing=listing,
        own_lines=own_lines,
        as_json=functools.partial(json.dumps, ensure_ascii=False),
        codes=catalogue(),
        features=MEANINGS,
        aligned_columns=pieces.columns,
    )
    environment.filters |= {"with_signs": pieces.with_signs, "breakable": _breakable}
    return environment
