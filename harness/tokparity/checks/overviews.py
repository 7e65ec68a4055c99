"""What a few checks tell the report beside their findings, since they have done the work for it."""

from tokparity.checks.consumers.settings import stop_tokens
from tokparity.checks.conversations.features import features
from tokparity.checks.loading import working_backend
from tokparity.checks.reply.parsers import parser_flags
from tokparity.core.results import Overview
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
    """Tell what makes the engine stop, unless it already stops on every token that it should."""
    backend = working_backend(model, column)
    setting = backend.kind.stop_setting
    if not setting or "stops" not in backend.description:
        return Overview()
    stops = stop_tokens(model)
    if stops.texts.keys() <= set(backend.description["stops"]):
        return Overview()
    if setting.where:
        return Overview(settings={column: {setting.where: setting.write(stops)}})
    return Overview(flags={column: {"stops": setting.write(stops)}})


def of_parsers(model: Model, column: str) -> Overview:
    flags = parser_flags(model, working_backend(model, column))
    return Overview(flags={column: {"parsers": flags}} if flags else None)
