"""A model's verdict as one table and its start commands. Every output shows this."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from tokparity.core.results import FILES, FILES_TITLE, Blame, Status
from tokparity.core.text import counted, listing
from tokparity.reporting.abilities import Ability, State
from tokparity.reporting.grouping import Cause
from tokparity.reporting.verdict import NOUNS, ModelVerdict, RunVerdict

BLAME_IN_WORDS: dict[Blame, str] = {
    "model": "the model's files",
    "conversion": "the conversion",
    "engine": "the engine",
    "consumer": "your own set-up",
    "unknown": "not known",
}


@dataclass(frozen=True)
class EngineRow:
    """How a model fares in one engine."""

    column: str
    engine: str  # with its version, if people deploy it
    status: Status
    result: str
    states: tuple[str, ...]  # one for each of the table's abilities
    blame: str

    @property
    def cells(self) -> list[str]:
        return [self.engine, self.result, *self.states, self.blame]


@dataclass(frozen=True)
class Recipe:
    """Lines to run or to set, so that one engine serves a model correctly."""

    heading: str
    lines: tuple[str, ...]


@dataclass(frozen=True)
class ModelAnswer:
    """Whether a model works in each engine, whose fault it is if not, and how to start it."""

    abilities: tuple[Ability, ...]  # those that apply in some engine
    rows: tuple[EngineRow, ...]
    recipes: tuple[Recipe, ...]

    @property
    def head(self) -> list[str]:
        return ["engine", "result", *self.abilities, "whose fault"]


def answer_for(model: ModelVerdict) -> ModelAnswer:
    verdicts = model.columns.values()
    abilities = tuple(one for one in Ability if any(verdict.abilities[one] is not State.ABSENT for verdict in verdicts))
    rows = []
    for column, verdict in model.columns.items():
        states = tuple("" if column == FILES else str(verdict.abilities[ability]) for ability in abilities)
        result = f"{verdict.label}, as of {verdict.as_of}" if verdict.as_of else verdict.label
        blame = ", ".join(BLAME_IN_WORDS[party] for party in verdict.blamed)
        rows.append(EngineRow(column, _engine(model, column), verdict.status, result, states, blame))
    return ModelAnswer(abilities, tuple(rows), tuple(_recipes(model)))


def answers(run: RunVerdict) -> list[tuple[list[str], ModelAnswer]]:
    """Return each table once, with the models that have it. The commands are those of the first of them."""
    alike: dict[object, tuple[list[str], ModelAnswer]] = {}
    for name, model in run.models.items():
        answer = answer_for(model)
        key = answer.abilities, answer.rows, model.info.source, repr([model.info.flags, model.info.settings])
        alike.setdefault(key, ([], answer))[0].append(name)
    return list(alike.values())


def first_step(cause: Cause, *, names_models: bool) -> str:
    """Say what to do first, in a sentence that stands alone."""
    finding = cause.finding
    models = f"{listing(dict.fromkeys(cell.model for cell in cause.cells))}: " if names_models else ""
    return f"{models}{finding.summary}. To fix that, {advice_with_file(cause)}"


def advice_with_file(cause: Cause) -> str:
    """Return a fix that makes sense without its cause."""
    finding = cause.finding
    file = finding.place.file if finding.place and finding.blame in ("model", "conversion") else ""
    return f"in {file}, {finding.fix}" if file and file not in finding.fix else finding.fix


def remarks(run: RunVerdict, *, repeat_findings: bool = False) -> Iterator[tuple[Status, str]]:
    """Say what did not run and why, and which entries of `known:` match nothing."""
    report = run.report
    for stale in report.stale:
        yield Status.WARN, f'{stale.place}: the known finding "{stale.code}" of {stale.model} is stale: remove it'
    summaries = {finding.summary for cell in report.results for finding in cell.findings}
    for reason, cells in run.not_run(Status.SKIPPED).items():
        if repeat_findings or reason not in summaries:
            engines = listing(dict.fromkeys(report.title(cell.backend) for cell in cells))
            checks = dict.fromkeys(cell.check for cell in cells)
            which = listing(checks) if len(checks) <= 2 else counted(len(checks), "check")
            yield Status.SKIPPED, f"{which} in {engines}: {reason}"
    for column in run.columns:
        if column in report.backends and (install := report.backends[column].install):
            yield Status.SKIPPED, f"to check in {report.title(column)}, {install}"
    for reason, cells in run.not_run(Status.ERROR).items():
        yield Status.ERROR, f"{listing(dict.fromkeys(cell.model for cell in cells))}: {reason}"


def count_of(statuses: Iterable[Status]) -> str:
    """Count findings by their status, as in "1 accepted finding and 2 notes"."""
    given = list(statuses)
    return " and ".join(counted(given.count(status), noun) for status, noun in NOUNS.items() if status in given)


def _engine(model: ModelVerdict, column: str) -> str:
    if column == FILES:
        return FILES_TITLE
    info = model.engines[column]
    return f"{info.title or column} {info.version or ''}".strip() if info.is_deployed else info.title or column


def _recipes(model: ModelVerdict) -> Iterator[Recipe]:
    """A library and its server have the same command, which is shown once, under the server that comes later."""
    titles = {column: model.engines[column].title or column for column in model.columns if column != FILES}
    starters = {tuple(model.start_commands(column)): column for column in titles}
    for column, title in titles.items():
        lines = tuple(model.start_commands(column))
        if lines and starters[lines] == column:
            yield Recipe(f"To start {title}", lines)
        for place, setting in (model.info.settings or {}).get(column, {}).items():
            yield Recipe(f"For {title}, {place[:1].lower()}{place[1:]}", tuple(setting.splitlines()))
