"""Opening the one model that a command was given."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any

import click

from tokparity.backends.backend import Backend, EngineError, LoadError
from tokparity.backends.workspace import Workers
from tokparity.cli.waiting import waiting_for
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.config.selection import chosen_manifest
from tokparity.core.errors import InapplicableError, TokparityError
from tokparity.core.faults import BlockedError
from tokparity.facts.model import Model


def lent_workers() -> Workers | None:
    """Return the workers that a caller of `cli.run` keeps warm from one command to the next, if it gave any."""
    return click.get_current_context().find_object(Workers)


def chosen_rows(model: str, models: Path | None, offline: bool, **rest: Any) -> tuple[Plan, list[Row]]:
    """Return the plan and rows for a command's MODEL. With --models, MODEL is the name of an entry in that file."""
    backends = rest.pop("backends", ())
    manifest = chosen_manifest(None if models else model, models, **rest)
    plan = Plan(manifest=manifest, backends=backends, offline=offline, finds_ggufs=False).checked()
    rows = plan.rows_named(model) if models else plan.rows
    return plan, rows


@contextmanager
def one_model(**options: Any) -> Iterator[Model]:
    """Fetch and open the model that a command's options name. Whatever stops that becomes a one-line error."""
    plan, rows = chosen_rows(**options)
    own_workers = Workers()
    try:
        with closing(Model(plan.one_row(rows), plan, lent_workers() or own_workers)) as opened:
            with waiting_for(f"{opened.name}: getting the files"):
                problem = opened.release.gguf_error
            if problem:
                raise problem
            yield opened
    except BlockedError as error:
        fault = error.fault
        raise TokparityError(f"{fault.summary()}: {fault.cause()}. To fix it, {fault.fix.text}.") from error
    except (LoadError, EngineError) as error:
        raise TokparityError(str(error)) from error
    finally:
        own_workers.stop()


def backends_or_reasons(model: Model) -> Iterator[tuple[str, Backend | str]]:
    """Load each backend that applies. Yield its name with the backend, or with the reason that it did not load."""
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
