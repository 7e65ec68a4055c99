"""Which models a command was given."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tokparity.analysis.model import BlockedError, LoadError, Model
from tokparity.backends.backend import Backend, Workers
from tokparity.backends.process import EngineError
from tokparity.backends.registry import kinds
from tokparity.backends.renderer import TemplateError
from tokparity.errors import InapplicableError, TokparityError, suggest
from tokparity.manifest import Manifest, load_manifest, single_model
from tokparity.plan import Plan


def chosen_manifest(
    model: str | None,
    models: Path | None,
    gguf: tuple[str, ...],
    revision: str | None,
    *,
    against: str | None = None,
    name: str | None = None,
) -> Manifest:
    if model is not None and models:
        raise TokparityError("give MODEL or --models, not both. To check one entry of the file, use --only NAME.")
    if model is not None:
        return single_model(model, gguf=gguf, revision=revision, against=against, name=name)
    if gguf or revision or against or name:
        raise TokparityError(
            "--gguf, --revision, --against and --name go with a MODEL. In models.yaml they are keys of an entry."
        )
    return load_manifest(models or Path("models.yaml"), kinds=kinds())


@contextmanager
def one_model(
    model: str, models: Path | None, gguf: tuple[str, ...], revision: str | None, offline: bool
) -> Iterator[Model]:
    """With `models`, `model` is the name of an entry there."""
    if len(gguf) > 1:
        raise TokparityError("this command takes one --gguf")
    plan = Plan(manifest=chosen_manifest(None if models else model, models, gguf, revision), offline=offline)
    rows = {row.name: row for row in plan.rows}
    if models and model not in rows:
        raise TokparityError(f'{models}: there is no model "{model}". {suggest(model, rows)}')
    workers = Workers()
    try:
        with closing(Model(rows[model] if models else plan.rows[0], plan, workers)) as opened:
            if opened.release.gguf_error:
                raise opened.release.gguf_error
            yield opened
    except BlockedError as error:
        raise TokparityError(
            f"{error.finding.summary}: {error.finding.cause}. To mend it, {error.finding.fix}."
        ) from error
    except (LoadError, EngineError, TemplateError) as error:
        raise TokparityError(str(error)) from error
    finally:
        workers.stop()


def backends_or_reasons(model: Model) -> Iterator[tuple[str, Backend | str]]:
    """Each backend that applies, loaded, or why it could not be."""
    model.warm(model.row.columns)
    for column in model.row.columns:
        try:
            yield column.name, model.backend(column.name)
        except InapplicableError:
            continue
        except (TokparityError, LoadError) as error:
            yield column.name, str(error)
