"""The one place that judges a report: what works in each engine, whose fault the rest is, and what was not tried.

The exit code, the terminal, Markdown, the site and the badges only print what is decided here.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property

from tokparity.core.blame import PARTIES
from tokparity.core.results import FILES, BackendInfo, Blame, Cell, Finding, ModelInfo, Report, Status, Support, worst
from tokparity.core.text import counted, listing
from tokparity.reporting.abilities import TRIALS, Ability, State, broken_by, reaches
from tokparity.reporting.grouping import Cause, Problem, across_models, cause_key, causes_in, problems_in, worst_first
from tokparity.reporting.starting import start_commands

NOUNS = {Status.FAIL: "failure", Status.WARN: "warning", Status.KNOWN: "accepted finding", Status.NOTE: "note"}
_NO_WEIGHTS = "No engine was given the model's weights or architecture, so a pass does not show that it can run them."
_ONLY_THE_ENGINE = (
    "Stopping means that the engine stops on the stop token, and not that the model writes it: add --weights."
)
_STATUS_WORDS: dict[str, str] = {Status.KNOWN: "known fault", Status.SKIPPED: "not run", Status.INAPPLICABLE: "n/a"}
_GENERATION = "eos.generation"
_WEIGHTS_LOADING = "weights.loading"
_WORST_TO_LOSE = (Ability.STOPPING, Ability.CHAT, Ability.TOOLS, Ability.REASONING, Ability.TOKENS)


class Gap(StrEnum):
    """What keeps a result from being a full pass."""

    GENERATION = "generation not run"
    GPU_LOOP = "GPU loop not run"
    SOME_CHECKS = "some checks not run"


def status_word(status: str) -> str:
    return _STATUS_WORDS.get(status, status)


def counts(finding: Finding, fail_on: Collection[str]) -> bool:
    """Tell whether a finding may fail the run. One of unknown blame, or of the user's own set-up, always may."""
    return finding.blame in fail_on or finding.blame not in PARTIES


@dataclass(frozen=True)
class Verdict:
    """How one model fares in one column. Each cause has the grade that it has there."""

    cells: list[Cell]
    own: list[Cause]  # those that the column `files` does not already count
    inherited: list[Cause]  # the release's failures that hurt here, beside which the engine must not read as a pass
    is_complete: bool
    is_narrowed: bool  # the run chose among the checks
    absent: Collection[Ability] = ()  # what there is no need to try, for this model in this column

    @cached_property
    def causes(self) -> list[Cause]:
        """All that count here, the worst first."""
        return worst_first([*self.own, *self.inherited])

    @property
    def alarms(self) -> list[Cause]:
        """The causes that are more than a note."""
        return [cause for cause in self.causes if cause.finding.status is not Status.NOTE]

    @cached_property
    def status(self) -> Status:
        """The worst grade here. Accepting a finding does not make the model work, so that does not change it."""
        statuses = [cell.status for cell in self.cells if not cell.findings or cell.status is Status.ERROR]
        if self.causes or any(cell.status.ran for cell in self.cells):
            statuses.append(_grade_of(self.causes))
        status = worst(statuses)
        return Status.SKIPPED if status is Status.PASS and not self.is_complete else status

    @cached_property
    def deciding(self) -> list[Cause]:
        """The causes that give this column its status."""
        return [cause for cause in self.causes if cause.finding.gravity is self.status]

    @property
    def is_known(self) -> bool:
        return bool(self.deciding) and all(cause.finding.status is Status.KNOWN for cause in self.deciding)

    @property
    def blamed(self) -> list[Blame]:
        return list(dict.fromkeys(cause.finding.blame for cause in self.deciding))

    @property
    def is_inherited(self) -> bool:
        """Whether the status is as bad as it is only because of a fault of the release."""
        return bool(self.inherited) and _grade_of(self.own).rank < self.status.rank < Status.ERROR.rank

    @cached_property
    def abilities(self) -> dict[Ability, State]:
        failures = (cause for cause in self.causes if cause.finding.gravity is Status.FAIL)
        broken = {ability for cause in failures for ability in _broken_by(cause)}
        states = {}
        for ability, checks in TRIALS.items():
            trials = [cell.status for cell in self.cells if cell.check.startswith(checks)]
            was_tried = any(status.ran for status in trials)
            if ability in self.absent and not was_tried:
                states[ability] = State.ABSENT
            elif ability in broken:
                states[ability] = State.BROKEN
            elif was_tried and Status.ERROR not in trials and self.is_complete:
                states[ability] = State.WORKS
            else:
                states[ability] = State.NOT_TRIED
        return states

    @property
    def parses_replies(self) -> bool:
        return any(cell.check.startswith("reply.") and cell.status is not Status.INAPPLICABLE for cell in self.cells)

    @property
    def skipped(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.status is Status.SKIPPED]

    @property
    def gap(self) -> Gap | None:
        """What was left out of a result that would otherwise read as good."""
        if self.status not in (Status.PASS, Status.WARN):
            return None
        skipped = {cell.check for cell in self.skipped}
        if not self.is_narrowed and _GENERATION in skipped and skipped <= {_GENERATION, "eos.streaming"}:
            has_replied = any(cell.check == "reply.plain" and cell.status.ran for cell in self.cells)
            return Gap.GPU_LOOP if has_replied else Gap.GENERATION
        return Gap.SOME_CHECKS if skipped or self.is_narrowed else None

    @property
    def as_of(self) -> str:
        """The day of the oldest result, if a site has kept some from an earlier run."""
        return min((cell.started[:10] for cell in self.cells if cell.started and cell.status.ran), default="")

    @property
    def word(self) -> str:
        if not self.is_complete and (self.status is Status.SKIPPED or not self.cells):
            return "cut short"
        return f"{self.status}, known" if self.is_known else status_word(self.status)

    @property
    def label(self) -> str:
        """The verdict in a few words, for a table."""
        return f"{self.word} ({self.gap})" if self.gap else self.word


def _grade_of(causes: Iterable[Cause]) -> Status:
    grade = worst(cause.finding.gravity for cause in causes)
    return grade if grade.rank > Status.NOTE.rank else Status.PASS


def _broken_by(cause: Cause) -> set[Ability]:
    return {ability for cell in cause.cells for ability in broken_by(cause.finding, cell.check)}


@dataclass(frozen=True)
class ModelVerdict:
    """One model in every column. A fault of the release is counted once, in the column `files`."""

    name: str
    info: ModelInfo
    cells: list[Cell]
    engines: Mapping[str, BackendInfo]
    is_complete: bool

    @cached_property
    def causes(self) -> list[Cause]:
        return causes_in(self.cells)

    @cached_property
    def problems(self) -> list[Problem]:
        return problems_in(self.causes)

    @cached_property
    def overall(self) -> Verdict:
        return self._verdict(self.cells, self.causes, [])

    @cached_property
    def columns(self) -> dict[str, Verdict]:
        """The verdict in each column that applies to the model."""
        shared = [cause for cause in self.causes if self._is_the_releases(cause)]
        shared_keys = {cause.key for cause in shared}
        failures_in_files = _failures(causes_in(cell for cell in self.cells if cell.backend == FILES))
        verdicts = {}
        for column in in_order(self.engines):
            cells = [cell for cell in self.cells if cell.backend == column]
            causes = causes_in(cells)
            own = [cause for cause in causes if cause.key not in shared_keys]
            if column == FILES:
                verdicts[column] = self._verdict(cells, shared + own, [], absent=Ability)
            elif any(cell.status is not Status.INAPPLICABLE for cell in cells):
                inherited = [cause for cause in _failures(causes) if cause.key in shared_keys]
                seen = {cause.key for cause in causes}
                inherited += [
                    cause
                    for cause in failures_in_files
                    if cause.key not in seen
                    and any(reaches(cause.finding, cell.check, self.engines[column]) for cell in cause.cells)
                ]
                verdicts[column] = self._verdict(cells, own, inherited, absent=self._absent_in(column, cells))
        return {column: verdict for column, verdict in verdicts.items() if verdict.status is not Status.INAPPLICABLE}

    @property
    def errors(self) -> list[str]:
        return list(dict.fromkeys(cell.reason or "" for cell in self.cells if cell.status is Status.ERROR))

    @property
    def ran_weights_in(self) -> list[str]:
        """The titles of the engines that were given the real weights."""
        columns = [cell.backend for cell in self.cells if cell.check == _WEIGHTS_LOADING and cell.status.ran]
        return [self.engines.get(column, BackendInfo()).title or column for column in columns]

    def start_commands(self, column: str) -> list[str]:
        """Return the lines that serve the model in this engine. There are none if no command could make it reply."""
        verdict = self.columns[column]
        generates = verdict.abilities[Ability.STOPPING] is not State.ABSENT
        if not generates or not verdict.status.ran or any(map(_is_hopeless, _failures(verdict.causes))):
            return []
        return start_commands(self.name, self.info, column, self.engines[column])

    def _verdict(
        self, cells: list[Cell], own: list[Cause], inherited: list[Cause], absent: Iterable[Ability] = ()
    ) -> Verdict:
        return Verdict(cells, own, inherited, self.is_complete, self.info.narrowed is not None, frozenset(absent))

    @cached_property
    def _lacking(self) -> set[Ability]:
        """What the model itself does not offer."""
        lacking = set()
        if _never_applies(self.cells, ("eos.",)) and _never_applies(self.cells, ("chat.",)):
            lacking.add(Ability.STOPPING)
        if _never_applies(self.cells, ("chat.",)):
            lacking |= {Ability.CHAT, Ability.TOOLS, Ability.REASONING}
        for ability in (Ability.TOOLS, Ability.REASONING):
            if (self.info.features or {}).get(ability) is Support.NOT_OFFERED:
                lacking.add(ability)
        return lacking

    def _absent_in(self, column: str, cells: list[Cell]) -> set[Ability]:
        if self.engines[column].is_deployed:
            return self._lacking
        applying = [cell.check for cell in cells if cell.status is not Status.INAPPLICABLE]
        return {ability for ability, checks in TRIALS.items() if not any(name.startswith(checks) for name in applying)}

    def _is_the_releases(self, cause: Cause) -> bool:
        """The release is at fault if a check of the files finds this too, at the same grade.

        It is also at fault if the files are blamed, and every engine that was tried shows the fault.
        """
        in_files = (finding for cell in cause.cells if cell.backend == FILES for finding in cell.findings)
        if any(cause_key(finding) == cause.key and finding.gravity is cause.finding.gravity for finding in in_files):
            return True
        if cause.finding.blame not in ("model", "conversion"):
            return False
        tried = [cell for cell in self.cells if cell.status.ran and cell.backend != FILES]
        if cause.finding.blame == "model":  # a fault of the conversion spares every engine that reads the source
            checks = {cell.check for cell in cause.cells}
            tried = [cell for cell in tried if cell.check in checks]
        showing = {cell.backend for cell in cause.cells} - {FILES}
        return len(showing) > 1 and showing >= {cell.backend for cell in tried}


def _failures(causes: Iterable[Cause]) -> list[Cause]:
    return [cause for cause in causes if cause.finding.gravity is Status.FAIL]


def _is_hopeless(cause: Cause) -> bool:
    """The model does not load, or the engine cannot give it a chat."""
    broken = _broken_by(cause)
    return broken == set(Ability) or (Ability.CHAT in broken and cause.finding.blame == "engine")


def _never_applies(cells: Iterable[Cell], checks: tuple[str, ...]) -> bool:
    return {cell.status for cell in cells if cell.check.startswith(checks)} == {Status.INAPPLICABLE}


def weights_scope(models: Collection[ModelVerdict]) -> list[str]:
    """Say how far the verdicts on these models hold for their real weights."""
    engines = dict.fromkeys(title for model in models for title in model.ran_weights_in)
    without = [model for model in models if not model.ran_weights_in]
    sentences = [f"The real weights were run only in {' and '.join(engines)}." if engines else _NO_WEIGHTS]
    if engines and without:
        sentences.append(f"No engine was given those of {listing(model.name for model in without)}.")
    verdicts = (verdict for model in without for verdict in model.columns.values())
    if not engines and any(verdict.abilities[Ability.STOPPING] is State.WORKS for verdict in verdicts):
        sentences.append(_ONLY_THE_ENGINE)
    return sentences


def in_order(engines: Mapping[str, BackendInfo]) -> list[str]:
    """List the columns: the model's files, then the engines that people deploy, then the libraries."""
    ranks = {name: (not info.is_deployed, info.order is None, info.order or 0) for name, info in engines.items()}
    return [FILES, *sorted(ranks, key=ranks.__getitem__)]


@dataclass(frozen=True)
class Conclusion:
    exit_code: int
    why: str


@dataclass(frozen=True)
class RunVerdict:
    """A whole report, judged.

    With `strict` a warning fails, no check of a backend in `require` may be skipped, and only the faults of the parties
    in `fail_on` fail the run.
    """

    report: Report
    strict: bool = False
    require: Collection[str] = ()
    fail_on: Collection[str] = PARTIES

    @cached_property
    def models(self) -> dict[str, ModelVerdict]:
        report = self.report
        cells: dict[str, list[Cell]] = {name: [] for name in report.models}
        for cell in report.results:
            cells[cell.model].append(cell)
        return {
            name: ModelVerdict(name, info, cells[name], report.backends, report.complete)
            for name, info in report.models.items()
        }

    @cached_property
    def columns(self) -> list[str]:
        """Those that apply to some model."""
        applying = {column for model in self.models.values() for column in model.columns}
        return [column for column in in_order(self.report.backends) if column in applying]

    @cached_property
    def causes(self) -> list[Cause]:
        """Each cause once for all the models that have it, the worst first."""
        joined: dict[object, Cause] = {}
        for model in self.models.values():
            for cause in model.causes:
                key = across_models(cause.finding, model.info)
                joined.setdefault(key, Cause(cause.finding, [])).cells.extend(cause.cells)
        return worst_first(joined.values())

    @cached_property
    def problems(self) -> list[Problem]:
        return problems_in(self.causes)

    @cached_property
    def first_to_fix(self) -> Cause | None:
        """The one thing to do first: of the worst faults that count, the one that hurts a deployment most."""

        def urgency(cause: Cause) -> tuple[object, ...]:
            columns = {cell.backend for cell in cause.cells}
            is_deployed = any(column == FILES or self.report.backends[column].is_deployed for column in columns)
            broken = _broken_by(cause)
            loss = min(map(_WORST_TO_LOSE.index, broken), default=len(_WORST_TO_LOSE))
            is_in_our_hands = cause.finding.blame not in ("engine", "unknown")
            return cause.finding.status.rank, is_deployed, is_in_our_hands, cause.finding.safety == "safe", -loss

        alarms = (cause for cause in self.causes if cause.finding.status in (Status.FAIL, Status.WARN))
        return max((cause for cause in alarms if counts(cause.finding, self.fail_on)), key=urgency, default=None)

    def not_run(self, status: Status) -> dict[str, list[Cell]]:
        """Group the cells that have this status by their reason."""
        by_reason: dict[str, list[Cell]] = defaultdict(list)
        for cell in self.report.results:
            if cell.status is status:
                by_reason[cell.reason or ""].append(cell)
        return by_reason

    @property
    def unchecked(self) -> list[str]:
        """What the run left out. The models are named unless it is so for all."""
        models: dict[str, list[str]] = defaultdict(list)
        for name, info in self.report.models.items():
            for what in info.unchecked or ():
                models[what].append(name)
        everyone = len(self.report.models)
        return [what if len(names) == everyone else f"for {listing(names)}, {what}" for what, names in models.items()]

    @property
    def scope(self) -> list[str]:
        """What the verdicts do not claim."""
        adapters = [name for name, info in self.report.models.items() if info.is_adapter]
        about_weights = weights_scope(self.models.values())
        if not adapters:
            return about_weights
        return [f"The verdict for {listing(adapters)} holds once the adapter is merged into its base.", *about_weights]

    @property
    def tally(self) -> str:
        """Count the findings as they are shown: each once, however many checks and files it touches."""
        found = Counter(problem.finding.status for problem in self.problems)
        findings = ", ".join(counted(found[status], noun) for status, noun in NOUNS.items() if found[status])
        ran = [cell for cell in self.report.results if cell.status.ran]
        checks = counted(len(ran), "check")
        if cached := sum(cell.cached for cell in ran):
            checks += f" ({cached:,} from the cache)"
        statuses = Counter(cell.status for cell in self.report.results)
        for status, words in ((Status.SKIPPED, "skipped"), (Status.ERROR, "in error")):
            if statuses[status]:
                checks += f", {statuses[status]:,} more {words}"
        return f"{findings or 'no finding'} in {checks}"

    @cached_property
    def conclusion(self) -> Conclusion:
        report = self.report
        statuses = {cell.status for cell in report.results}
        if Status.ERROR in statuses:
            return Conclusion(2, "some checks could not be made")
        if not report.complete:
            return Conclusion(2, "the run was cut short")
        if report.run.shard and not report.results:
            return Conclusion(0, f"shard {report.run.shard} is empty")
        if unmet := self._unmet_requirement():
            return Conclusion(2, unmet)
        if not any(status.ran for status in statuses):
            return Conclusion(2, "no check ran")
        if self._has_one_that_counts(Status.FAIL):
            return Conclusion(1, "failed")
        if skipped := self.skipped_weights():
            return Conclusion(2, skipped)
        beyond_loading = {cell.status for cell in report.results if not cell.check.startswith("loading.")}
        if Status.SKIPPED in beyond_loading and not any(status.ran for status in beyond_loading):
            return Conclusion(2, "nothing was checked beyond loading")
        if self.strict and self._has_one_that_counts(Status.WARN):
            return Conclusion(1, "failed: a warning fails a strict run")
        if Status.FAIL in statuses:
            return Conclusion(0, f"passed, as --fail-on {','.join(self.fail_on)} excuses every failure")
        if any(info.narrowed == "own checks" for info in report.models.values()):
            return Conclusion(0, "your own checks hold, and none of tokparity's ran")
        return Conclusion(0, "passed")

    def _has_one_that_counts(self, status: Status) -> bool:
        cells = self.report.results
        if any(cell.status is status and not cell.findings for cell in cells):
            return True
        return any(found.status is status and counts(found, self.fail_on) for cell in cells for found in cell.findings)

    def skipped_weights(self) -> str | None:
        """Say whose weights were asked for in vain. A folder without any may be only the source of GGUFs."""
        sources_run = {model.info.source for model in self.models.values() if model.ran_weights_in}
        for model in self.models.values():
            was_skipped = any(cell.check == _WEIGHTS_LOADING for cell in model.overall.skipped)
            if was_skipped and model.info.source not in sources_run:
                return f"the weights of {model.name} were asked for, and were not run"
        return None

    def _unmet_requirement(self) -> str | None:
        for name in self.require:
            cells = [cell for cell in self.report.results if cell.backend == name]
            if skipped := next((cell for cell in cells if cell.status is Status.SKIPPED), None):
                return f"{name} is required, and {skipped.check} was skipped: {skipped.reason}"
            # Another shard may have the models that this backend applies to.
            if not any(cell.status.ran for cell in cells) and not self.report.run.shard:
                return f"{name} is required, and none of its checks ran"
        return None
