"""Opening the one model that a command was given."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import click

from tokparity.backends.backend import Backend, EngineError, LoadError
from tokparity.backends.workspace import Workers
from tokparity.cli.progress import waiting_for
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.config.selection import chosen_manifest
from tokparity.core.errors import InapplicableError, TokparityError
from tokparity.core.faults import BlockedError
from tokparity.facts.model import Model


def lent_workers() -> Workers | None:
    """Those that a caller of `cli.run` keeps warm from one command to the next."""
    return click.get_current_context().find_object(Workers)


def chosen_rows(model: str, models: Path | None, offline: bool, **rest: Any) -> tuple[Plan, list[Row]]:
    """With `models`, `model` is the name of an entry there."""
    backends = rest.pop("backends", ())
    manifest = chosen_manifest(None if models else model, models, **rest)
    plan = Plan(manifest=manifest, backends=backends, offline=offline, finds_ggufs=False).checked()
    return plan, plan.rows_named(model) if models else plan.rows


@contextmanager
def one_model(**which: Any) -> Iterator[Model]:
    plan, rows = chosen_rows(**which)
    own_workers = Workers()
    try:
        with closing(Model(plan.one_row(rows), plan, lent_workers() or own_workers)) as opened:
            with waiting_for(f"{opened.name}: getting the files"):
                problem = opened.release.gguf_error
            if problem:
                raise problem
            yield opened
    except BlockedError as error:
        finding = error.fault
        raise TokparityError(f"{finding.summary()}: {finding.cause()}. To fix it, {finding.fix.text}.") from error
    except (LoadError, EngineError) as error:
        raise TokparityError(str(error)) from error
    finally:
        own_workers.stop()


def backends_or_reasons(model: Model) -> Iterator[tuple[str, Backend | str]]:
    """Each backend that applies, loaded, or why it could not be."""
    model.workspace.workers.warm(model.row.columns, model.release)
    for column in model.row.columns:
        try:
            with waiting_for(f"{model.name}: loading in {column.kind.title}"):
                backend = model.backend(column.name)
            yield column.name, backend
        except InapplicableError:
            continue
        except (TokparityError, LoadError) as error:
            yield column.name, str(error)
