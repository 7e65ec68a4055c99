"""`tokparity inspect`, `diff` and `backends`, which show what the engines do and write no report."""

import json
from contextlib import ExitStack, suppress
from typing import Any

from rich.console import Console
from rich.text import Text

from tokparity.backends import self_test
from tokparity.backends.kind import LACKS, Capability
from tokparity.backends.process import EngineError
from tokparity.backends.protocol import Ids
from tokparity.backends.registry import Column, kinds
from tokparity.backends.workspace import Workers
from tokparity.checks.conversations.support import features
from tokparity.cli.selection import backends_or_reasons, one_model
from tokparity.cli.waiting import waiting_for
from tokparity.core.errors import TokparityError, UnavailableError
from tokparity.core.faults import BlockedError
from tokparity.core.results import Token
from tokparity.core.text import listing, quote, visible
from tokparity.facts.roles import engine_view, file_views
from tokparity.facts.tolerance import tolerance
from tokparity.release.terms import ROLES
from tokparity.reporting.alignment import aligned
from tokparity.reporting.terminal import output_console, plain_table, say


def run_inspect(**options: Any) -> int:
    with one_model(**options) as model:
        views = file_views(model)
        remarks = [str(problem) for problem in model.release.problems]
        supported = {}
        with suppress(TokparityError, BlockedError):  # with no template that renders, there is no table
            supported = features(model)
        for name, backend in backends_or_reasons(model):
            if isinstance(backend, str):
                remarks.append(f"{model.plan.title(name)}: {backend}")
                continue
            view = engine_view(backend)
            if view.roles or view.stops:
                views[f"{model.plan.title(name)} (loaded)"] = view
    table = plain_table("", *(role.upper() for role in ROLES), "stops on")
    for name, view in views.items():
        roles = [_show_token(view.roles.get(role)) for role in ROLES]
        stops = ""
        if view.stops is not None:
            stops = "\n".join(map(_show_token, view.stops)) or "nothing"
        table.add_row(*map(Text, (visible(name), *roles, stops)))
    output_console().print(table)
    if supported:
        table = plain_table("chat template", "")
        for feature, support in supported.items():
            table.add_row(feature, support)
        output_console().print("", table, sep="\n")
    for remark in remarks:
        say(remark)
    return 0


def run_backends() -> int:
    table = plain_table("backend", "engine", "version", "self-test", "")
    problems = []
    has_failed = False
    for name, kind in kinds().items():
        column = Column(name, kind)
        if not column.version:
            table.add_row(*map(Text, (name, column.title, "missing", "", column.kind.install)))
            continue
        with ExitStack() as cleanup, waiting_for(f"trying {column.title}"):
            workers = Workers()
            cleanup.callback(workers.stop)
            results = self_test.outcomes(workers, column)
        errors = [error for error in results.values() if error and not isinstance(error, UnavailableError)]
        not_run = [subject for subject, error in results.items() if isinstance(error, UnavailableError)]
        if errors:
            result = "failed"
            has_failed = True
            problems += errors
        elif len(not_run) == len(results):
            result = "not run"
            problems += [TokparityError(f"{column.title}: {error}") for error in results.values()]
        else:
            result = f"passed, without {listing(not_run)}" if not_run else "passed"
        table.add_row(*map(Text, (name, column.title, column.version, result, column.kind.limits)))
    output_console().print(table)
    for problem in problems:
        say(str(problem))
    return 1 if has_failed else 0


def _show_token(token: Token | None) -> str:
    if token is None:
        return ""
    token_id = "no id" if token.id is None else token.id
    text = "(not a token)" if token.text is None else quote(token.text)
    return f"{token_id} {text}"


def run_diff(*, text: str, is_json: bool, **options: Any) -> int:
    text = _checked_text(text, is_json)
    console = Console()
    encodings: dict[str, Ids] = {}
    tokens: dict[str, list[str]] = {}
    remarks: list[str] = []
    has_crashed = False
    with one_model(**options) as model:
        has_added_tokens = bool(model.vocabulary.added_tokens_in(text))
        reference = model.special_reference if has_added_tokens else model.reference
        backends = {reference.name: reference} | dict(backends_or_reasons(model))  # the reference comes first
        for column, backend in backends.items():
            name = model.plan.title(column)
            if not model.plan.columns[column].kind.tokenizes:
                remarks.append(f"{name}: {LACKS[Capability.TEXT].format('it')}")
            elif isinstance(backend, str):
                remarks.append(f"{name}: {backend}")
            elif has_added_tokens and not backend.can(Capability.MARKERS):
                remarks.append(f"{name}: it has no special tokens")
            else:
                try:
                    ids = encodings[name] = backend.encode([text])[0]
                    tokens[name] = list(map("{} {}".format, ids, map(quote, backend.readable_pieces(ids))))
                    decoded = backend.decode([ids])[0]
                    if not tolerance(model).alike(text, decoded):
                        remarks.append(f"{name}: decodes to {quote(decoded)}")
                except EngineError as error:
                    remarks.append(f"{name}: {error}")
                    has_crashed = True
    console.print(Text(f"text  {quote(text)}\n"), soft_wrap=True)
    _print_aligned(console, encodings, tokens)
    reference_name = model.plan.title(reference.name)
    differing = [name for name, ids in encodings.items() if ids != encodings.get(reference_name)]
    if differing:
        remarks.append(f"not as the model's own tokenizer ({reference_name}): {', '.join(differing)}")
    else:
        remarks.append("all agree")
    console.print(Text("\n".join(map(visible, remarks))), soft_wrap=True)
    return 1 if differing or has_crashed else 0


def _checked_text(text: str, is_json: bool) -> str:
    """Return the text to encode. Raise if it is not valid Unicode, or with --json not a JSON string."""
    try:
        value = json.loads(text) if is_json else text
        value.encode()
    except (ValueError, AttributeError) as error:
        expected = "a JSON string of valid Unicode" if is_json else "valid Unicode"
        raise TokparityError(f"TEXT is not {expected}: {quote(text)}") from error
    return str(value)


def _print_aligned(console: Console, encodings: dict[str, Ids], tokens: dict[str, list[str]]) -> None:
    """Print a line of tokens for each engine, in aligned columns that wrap at the terminal's width."""
    label_width = max((len(visible(name)) for name in encodings), default=0)

    def labels() -> list[Text]:
        return [Text(f"{visible(name):<{label_width}}") for name in encodings]

    lines = labels()
    for spans in aligned(list(encodings.values())):
        cells = [Text("  ".join(row[span])) for row, span in zip(tokens.values(), spans, strict=True)]
        width = max(cell.cell_len for cell in cells)
        if lines[0].cell_len > label_width and lines[0].cell_len + width + 3 > console.width:
            console.print(Text("\n").join([*lines, Text()]), soft_wrap=True)
            lines = labels()
        for line, cell in zip(lines, cells, strict=True):
            style = "bold red" if cell.plain != cells[0].plain else ""
            line.append(" | ", "dim").append(cell.plain + " " * (width - cell.cell_len), style)
    console.print(Text("\n").join([*lines, Text()]), soft_wrap=True)
