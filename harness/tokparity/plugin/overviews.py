"""What a few checks tell the report beside their findings, since they have done the work for it."""

from tokparity.cache.store import Overview
from tokparity.checks.consumers.serving import parser_settings, stop_settings
from tokparity.checks.conversations.features import features
from tokparity.checks.loading import working_backend
from tokparity.facts.chat import conversation
from tokparity.facts.fingerprints import fingerprints
from tokparity.facts.model import Model
from tokparity.facts.overview import engine_view, file_views


def of_files(model: Model, _: str) -> Overview:
    if model.release.problems:
        return Overview()
    return Overview(tokens=file_views(model), fingerprints=fingerprints(model))


def of_template(model: Model, _: str) -> Overview:
    conversation(model)  # raises unless there is a template that renders a plain chat
    return Overview(features=features(model))


def of_engine(model: Model, column: str) -> Overview:
    backend = working_backend(model, column)
    return Overview(tokens={column: engine_view(backend)}, build=backend.description.get("build"))


def of_stops(model: Model, column: str) -> Overview:
    settings = stop_settings(model, working_backend(model, column))
    return Overview(settings={column: settings} if settings else None)


def of_parsers(model: Model, column: str) -> Overview:
    settings = parser_settings(model, working_backend(model, column))
    return Overview(settings={column: settings} if settings else None)
