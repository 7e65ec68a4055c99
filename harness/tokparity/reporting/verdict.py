"""The one place that judges a report: what works in each engine, whose fault the rest is, and what was not tried.

The exit code, the terminal, Markdown, the site and the badges only print what is decided here.
"""

import json
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from enum import StrEnum
from functools import cached_property
from urllib.parse import unquote

from tokparity.core.results import (
    FILES,
    BackendInfo,
    Blame,
    Cell,
    Finding,
    ModelInfo,
    Report,
    Status,
    cell_status,
    worst,
)
from tokparity.core.text import counted, listing, shell_word

_NO_WEIGHTS = "No engine was given the model's weights or architecture, so a pass does not show that it can run them."
_ONLY_THE_ENGINE = (
    "A pass shows that the engine stops on the stop token, and not that the model writes it: --weights tries that."
)
NOUNS = {Status.FAIL: "failure", Status.WARN: "warning", Status.KNOWN: "accepted finding", Status.NOTE: "note"}
_STATUS_WORDS: dict[str, str] = {Status.KNOWN: "known fault", Status.SKIPPED: "not run", Status.INAPPLICABLE: "n/a"}
_GENERATION = "eos.generation"
_WEIGHTS_LOADING = "weights.loading"
_TOOL_CALLS = "tool calls"
# What an engine has shown that it can do, once a check whose id starts in one of these ways has run.
_TRIALS = {
    "its labels": ("trainer.labels",),
    "the stop token's row": ("trainer.frozen",),
    "tokenizing": ("parity.", "roundtrip.", "special.markers", "endpoint.ids"),
    "chat prompts": ("chat.ids", "chat.rendering", "endpoint.prompt"),
    "stop tokens": ("eos.", "endpoint.stop"),
    "replies": ("reply.plain", "reply.thought"),
    _TOOL_CALLS: ("reply.call", "reply.parallel", "reply.arguments"),
    "the real weights": (_WEIGHTS_LOADING,),
    "the model's own stopping": ("weights.stop",),
}


class Gap(StrEnum):
    """What keeps a result from being a full pass."""

    GENERATION = "generation not run"
    GPU_LOOP = "GPU loop not run"
    SOME_CHECKS = "some checks not run"


def status_word(status: str) -> str:
    return _STATUS_WORDS.get(status, status)


@dataclass(frozen=True)
class Cause:
    """One finding, with every cell in which it shows."""

    finding: Finding
    cells: list[Cell]  # the first is the one that the finding is taken from

    @property
    def key(self) -> object:
        return cause_key(self.finding)


def cause_key(finding: Finding) -> object:
    """An accepted finding is kept apart from the same cause where it is not accepted."""
    return finding.identity, finding.status is Status.KNOWN


def causes_in(cells: Iterable[Cell]) -> list[Cause]:
    """Group the findings of one model's cells by cause, the worst first."""
    groups: dict[object, list[tuple[Finding, Cell]]] = defaultdict(list)
    for cell in cells:
        for finding in cell.findings:
            groups[cause_key(finding)].append((finding, cell))
    causes = []
    for group in groups.values():
        group.sort(key=lambda pair: _how_telling(*pair), reverse=True)
        causes.append(Cause(group[0][0], [cell for _, cell in group]))
    return _worst_first(causes)


def _how_telling(finding: Finding, cell: Cell) -> tuple[object, ...]:
    is_main_check = cell.check in ("parity.text", _GENERATION)
    return finding.status.rank, bool(finding.examples), is_main_check, cell.check != "parity.decode"


def _worst_first(causes: Iterable[Cause]) -> list[Cause]:
    return sorted(causes, key=lambda cause: -cause.finding.status.rank)


@dataclass(frozen=True)
class Verdict:
    """How one model fares in one column. Each cause has the grade that it has there."""

    cells: list[Cell]
    own: list[Cause]  # those that the column `files` does not already count
    inherited: list[Cause]  # the release's failures that show here, beside which the engine must not read as a pass
    is_complete: bool
    is_narrowed: bool  # the run chose among the checks

    @cached_property
    def causes(self) -> list[Cause]:
        """All that count here, the worst first."""
        return _worst_first([*self.own, *self.inherited])

    @property
    def alarms(self) -> list[Cause]:
        """The causes that are more than a note."""
        return [cause for cause in self.causes if cause.finding.status is not Status.NOTE]

    def blamed_on(self, *parties: Blame) -> list[Cause]:
        return [cause for cause in self.causes if cause.finding.blame in parties]

    @cached_property
    def status(self) -> Status:
        statuses = [cell.status for cell in self.cells if not cell.findings or cell.status is Status.ERROR]
        if self.causes or any(cell.status.ran for cell in self.cells):
            statuses.append(cell_status(cause.finding for cause in self.causes))
        status = worst(statuses)
        return Status.SKIPPED if status is Status.PASS and not self.is_complete else status

    @property
    def is_inherited(self) -> bool:
        """Whether the status is as bad as it is only because of a fault of the release."""
        own_status = cell_status(cause.finding for cause in self.own)
        return bool(self.inherited) and own_status.rank < self.status.rank < Status.ERROR.rank

    @property
    def skipped(self) -> list[Cell]:
        return [cell for cell in self.cells if cell.status is Status.SKIPPED]

    @property
    def lacks_generation(self) -> bool:
        return any(cell.check == _GENERATION for cell in self.skipped)

    @property
    def gap(self) -> Gap | None:
        """What was left out of a result that would otherwise read as good."""
        if self.status not in (Status.PASS, Status.KNOWN, Status.WARN):
            return None
        skipped = {cell.check for cell in self.skipped}
        if not self.is_narrowed and self.lacks_generation and skipped <= {_GENERATION, "eos.streaming"}:
            has_replied = any(cell.check == "reply.plain" and cell.status.ran for cell in self.cells)
            return Gap.GPU_LOOP if has_replied else Gap.GENERATION
        return Gap.SOME_CHECKS if skipped or self.is_narrowed else None

    @property
    def tried(self) -> list[str]:
        """What the checks that ran have shown about the engine."""
        ran = [cell.check for cell in self.cells if cell.status.ran]
        return [trial for trial, prefixes in _TRIALS.items() if any(check.startswith(prefixes) for check in ran)]

    @property
    def tools(self) -> Status | None:
        """Whether tool calls came back as calls, or None if none was tried."""
        status = worst(cell.status for cell in self.cells if cell.check in _TRIALS[_TOOL_CALLS])
        return status if status.ran or status is Status.ERROR else None

    @property
    def as_of(self) -> str:
        """The day of the oldest result, if a site has kept some from an earlier run."""
        return min((cell.started[:10] for cell in self.cells if cell.started and cell.status.ran), default="")

    @property
    def word(self) -> str:
        if not self.is_complete and (self.status is Status.SKIPPED or not self.cells):
            return "cut short"
        return status_word(self.status)

    @property
    def remark(self) -> str:
        return "see release" if self.is_inherited else self.gap or ""

    @property
    def label(self) -> str:
        """The verdict in a few words, for a table."""
        return f"{self.word} ({self.remark})" if self.remark else self.word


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
    def overall(self) -> Verdict:
        return self._verdict(self.cells, self.causes, [])

    @cached_property
    def columns(self) -> dict[str, Verdict]:
        """The verdict in each column that applies to the model."""
        shared = [cause for cause in self.causes if self._is_the_releases(cause)]
        shared_keys = {cause.key for cause in shared}
        verdicts = {}
        for column in in_order(self.engines):
            cells = [cell for cell in self.cells if cell.backend == column]
            causes = causes_in(cells)
            own = [cause for cause in causes if cause.key not in shared_keys]
            if column == FILES:
                verdicts[column] = self._verdict(cells, shared + own, [])
            else:
                inherited = [cause for cause in causes if cause.key in shared_keys and _may_fail(cause.finding)]
                verdicts[column] = self._verdict(cells, own, inherited)
        return {column: verdict for column, verdict in verdicts.items() if verdict.status is not Status.INAPPLICABLE}

    @property
    def errors(self) -> list[str]:
        return list(dict.fromkeys(cell.reason or "" for cell in self.cells if cell.status is Status.ERROR))

    @property
    def ran_weights_in(self) -> list[str]:
        """The titles of the engines that were given the real weights."""
        columns = [cell.backend for cell in self.cells if cell.check == _WEIGHTS_LOADING and cell.status.ran]
        return [self.engines.get(column, BackendInfo()).title or column for column in columns]

    def start_command(self, column: str) -> str:
        """Return the command that serves the model rightly in this engine, or the flags alone if it has none."""
        template = self.engines.get(column, BackendInfo()).start or ""
        gguf = self.info.gguf if self.info.gguf and self.info.gguf.lower().endswith(".gguf") else "model.gguf"
        command = template.replace("{model}", shell_word(self.info.source)).replace("{gguf}", shell_word(gguf))
        flags = (self.info.flags or {}).get(column, {})
        return " ".join([command, *(flags[purpose] for purpose in sorted(flags))]).strip()

    def _verdict(self, cells: list[Cell], own: list[Cause], inherited: list[Cause]) -> Verdict:
        return Verdict(cells, own, inherited, self.is_complete, is_narrowed=self.info.narrowed is not None)

    def _is_the_releases(self, cause: Cause) -> bool:
        """The release is at fault if a check of the files finds this too, at the same grade.

        It is also at fault if the files are blamed, and every engine that was tried shows the fault.
        """
        in_files = (finding for cell in cause.cells if cell.backend == FILES for finding in cell.findings)
        if any(cause_key(finding) == cause.key and finding.status is cause.finding.status for finding in in_files):
            return True
        if cause.finding.blame not in ("model", "conversion"):
            return False
        tried = [cell for cell in self.cells if cell.status.ran and cell.backend != FILES]
        if cause.finding.blame == "model":  # a fault of the conversion spares every engine that reads the source
            checks = {cell.check for cell in cause.cells}
            tried = [cell for cell in tried if cell.check in checks]
        showing = {cell.backend for cell in cause.cells} - {FILES}
        return len(showing) > 1 and showing >= {cell.backend for cell in tried}


def weights_scope(models: Collection[ModelVerdict]) -> list[str]:
    """Say how far the verdicts on these models hold for their real weights."""
    engines = dict.fromkeys(title for model in models for title in model.ran_weights_in)
    without = [model for model in models if not model.ran_weights_in]
    sentences = [f"The real weights were run only in {' and '.join(engines)}." if engines else _NO_WEIGHTS]
    if engines and without:
        sentences.append(f"No engine was given those of {listing(model.name for model in without)}.")
    cells = [cell for model in without for cell in model.cells]
    has_tried_stops = any(cell.check.startswith("eos.") and cell.status.ran for cell in cells)
    if has_tried_stops and not engines:
        sentences.append(_ONLY_THE_ENGINE)
    return sentences


def _may_fail(finding: Finding) -> bool:
    """An accepted finding that does not tell its grade counts as a failure."""
    return finding.status is Status.FAIL or (finding.status is Status.KNOWN and finding.grade is not Status.WARN)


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
    """A whole report, judged. With `strict` a warning fails, and no check of a backend in `require` may be skipped."""

    report: Report
    strict: bool = False
    require: Collection[str] = ()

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
                key = _across_models(cause.finding, model.info)
                joined.setdefault(key, Cause(cause.finding, [])).cells.extend(cause.cells)
        return _worst_first(joined.values())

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
        """Count the findings as they are shown: each once, however many checks it touches."""
        found = Counter(cause.finding.status for cause in self.causes)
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
        statuses = {model.overall.status for model in self.models.values()}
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
        if Status.FAIL in statuses:
            return Conclusion(1, "failed")
        if name := self._model_whose_weights_were_skipped():
            return Conclusion(2, f"the weights of {name} were asked for, and were not run")
        beyond_loading = {cell.status for cell in report.results if not cell.check.startswith("loading.")}
        if Status.SKIPPED in beyond_loading and not any(status.ran for status in beyond_loading):
            return Conclusion(2, "nothing was checked beyond loading")
        if self.strict and Status.WARN in statuses:
            return Conclusion(1, "failed: a warning fails a strict run")
        if any(info.narrowed == "own checks" for info in report.models.values()):
            return Conclusion(0, "your own checks hold, and none of tokparity's ran")
        return Conclusion(0, "passed")

    def _model_whose_weights_were_skipped(self) -> str | None:
        """A folder without weights may be there only as the source of GGUFs that have them."""
        sources_run = {model.info.source for model in self.models.values() if model.ran_weights_in}
        for model in self.models.values():
            was_skipped = any(cell.check == _WEIGHTS_LOADING for cell in model.overall.skipped)
            if was_skipped and model.info.source not in sources_run:
                return model.name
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


def _across_models(finding: Finding, info: ModelInfo) -> object:
    """Return a key that is equal for the findings of two models if one can be shown for both.

    Quantisations have the same faults in files of different names, so the GGUF's name is left out.
    """
    data = json.dumps([finding.place and dict(finding.place), finding.values, [dict(edit) for edit in finding.edits]])
    gguf_name = unquote((info.gguf or "").rpartition("/")[2])
    spelling = json.dumps(gguf_name)[1:-1]
    grading = finding.code, finding.status, finding.accepted
    if gguf_name.lower().endswith(".gguf") and spelling in data:
        return grading, data.replace(spelling, "")
    return grading, data, finding.cause, finding.fix
