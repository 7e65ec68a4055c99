"""`tokparity inspect` and `tokparity backends`."""

from contextlib import suppress
from typing import Any

from rich.text import Text

from tokparity.backends.registry import Column, kinds
from tokparity.checks.conversations.support import features
from tokparity.cli.selection import backends_or_reasons, one_model
from tokparity.core.errors import TokparityError
from tokparity.core.faults import BlockedError
from tokparity.core.results import Token
from tokparity.core.text import quote, visible
from tokparity.facts.roles import engine_view, file_views
from tokparity.release.terms import ROLES
from tokparity.reporting.terminal import output_console, plain_table, say


def run_inspect(**which: Any) -> int:
    with one_model(**which) as model:
        views, remarks = file_views(model), [str(problem) for problem in model.release.problems]
        offered = {}
        with suppress(TokparityError, BlockedError):  # with no template that renders, there is no table
            offered = features(model)
        for name, backend in backends_or_reasons(model):
            if isinstance(backend, str):
                remarks.append(f"{model.plan.title(name)}: {backend}")
            elif (view := engine_view(backend)).roles or view.stops:
                views[f"{model.plan.title(name)} (loaded)"] = view
    table = plain_table("", *(role.upper() for role in ROLES), "stops on")
    for name, view in views.items():
        stops = "" if view.stops is None else "\n".join(map(_show, view.stops)) or "nothing"
        table.add_row(*map(Text, (visible(name), *(_show(view.roles.get(role)) for role in ROLES), stops)))
    output_console().print(table)
    if offered:
        table = plain_table("chat template", "")
        for feature, support in offered.items():
            table.add_row(feature, support)
        output_console().print("", table, sep="\n")
    for remark in remarks:
        say(remark)
    return 0


def run_backends() -> int:
    table = plain_table("backend", "engine", "version", "")
    for name, named in kinds().items():
        column = Column(name, named)
        kind, version = column.kind, column.version
        remark = kind.limits if version else kind.install
        table.add_row(*map(Text, (name, column.title, version or "missing", remark)))
    output_console().print(table)
    return 0


def _show(token: Token | None) -> str:
    if token is None:
        return ""
    return f"{'no id' if token.id is None else token.id} {'(not a token)' if token.text is None else quote(token.text)}"
