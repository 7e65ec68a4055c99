"""The base of every fault that tokparity can find, and the fix that goes with it.

A fault is typed data. It becomes English only in `Fault.as_finding`, when its check has ended.
"""

import inspect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

from typing_extensions import dataclass_transform

from tokparity.core.errors import TokparityError
from tokparity.core.results import (
    Blame,
    Edit,
    Example,
    Finding,
    FindingPlace,
    Place,
    PrivateSource,
    Proof,
    Status,
    Token,
    identity_of,
)
from tokparity.core.text import as_literal, quote

FAIL, WARN, NOTE = Status.FAIL, Status.WARN, Status.NOTE
NO_PLACE = Place("")  # for a fault that is in no file, such as an engine's own


@dataclass(frozen=True)
class Fix:
    """What to do about a fault.

    A fix without edits is manual. A fix with edits is safe, unless `risk` says why they may be unwanted.
    """

    text: str
    edits: tuple[Edit, ...] = ()
    risk: str | None = None
    caveat: str | None = None  # what else to know before following it
    proof: Proof | None = None  # what the edits did to a scratch copy, if a check tried them

    @classmethod
    def setting(cls, place: Place, value: object, *, risk: str | None = None) -> Self:
        """Make the commonest fix, which sets one field to one value."""
        return cls(f"set {place.field} to {as_literal(value)} in {place.file}", (place.set_to(value),), risk)


@dataclass(frozen=True)
class Sample:
    """The first few items of a list that may be long, and the length of the whole list."""

    first: tuple[object, ...]
    count: int

    @classmethod
    def of(cls, items: Iterable[object], *, limit: int = 4) -> Self:
        everything = tuple(items)
        return cls(everything[:limit], len(everything))

    def quoted(self) -> str:
        """Show the items as string literals."""
        return self._listed(quote(str(item)) for item in self.first)

    def __str__(self) -> str:
        return self._listed(map(str, self.first))

    def _listed(self, words: Iterable[str]) -> str:
        hidden = self.count - len(self.first)
        shown = ", ".join(words) or "nothing"
        return f"{shown} and {hidden:,} more" if hidden else shown


DECLARED: list[type["Fault"]] = []  # the class that declares each code


@dataclass_transform(frozen_default=True, kw_only_default=True)
class _FaultBase:
    """Makes each subclass a frozen dataclass, and takes its code, grade and blame from its class statement."""

    code: ClassVar[str]
    meaning: ClassVar[str]
    blamed: ClassVar[Blame | None] = None

    def __init_subclass__(cls, code: str = "", grade: Status | None = None, blame: Blame | None = None) -> None:
        if code:
            cls.code = code
            cls.meaning = " ".join(inspect.cleandoc(cls.__doc__ or "").partition("\n\n")[0].split())
            DECLARED.append(cls)  # type: ignore[arg-type]
        if blame:
            cls.blamed = blame
        if grade:
            cls.__annotations__["grade"] = Status
            cls.grade = grade  # type: ignore[attr-defined]

    def __new__(cls, **_: object) -> Self:
        # Making hundreds of dataclasses would add half a second to every start, so each waits for its first use.
        if "__dataclass_fields__" not in vars(cls):
            for ancestor in reversed(cls.__mro__):
                if _FaultBase in ancestor.__mro__[1:] and "__dataclass_fields__" not in vars(ancestor):
                    dataclass(ancestor, frozen=True, kw_only=True, eq=False, repr=False)
        return super().__new__(cls)


class Fault(_FaultBase):
    """One cause of trouble, with the evidence for it.

    A subclass with `code=` declares a finding code, and the first paragraph of its docstring is that code's meaning in
    the manual. A subclass of that class is another way in which the same code shows.
    """

    hurts: ClassVar[str]  # for `tokparity explain`: who notices the fault, and what they see
    advice: ClassVar[str]  # for `tokparity explain`: what to do in general

    place: Place = NO_PLACE
    grade: Status = FAIL  # the class statement gives each code's default
    examples: tuple[Example, ...] = ()
    chat: dict[str, Any] | None = None  # the smallest conversation that shows the fault
    private: PrivateSource | None = None  # the lines of the user's own file that the fault may quote
    is_in_own_chats: bool = False  # it was found in --chats, and not in one of tokparity's conversations
    remarks: tuple[str, ...] = ()  # further clauses for the summary, from the search that found the fault
    odd_one_out: str | None = None  # the backend that all the others outvote
    agreeing: str | None = None  # the engines that outvote the reference
    revised_fix: Fix | None = None  # it takes the place of the fix that the class proposes
    proof: Proof | None = None

    def summary(self) -> str:
        """Say what users see."""
        raise NotImplementedError

    def whom_it_affects(self) -> str:
        """For a fault that is only sometimes a note, say why it is one here. This is added to its summary."""
        return ""

    def cause(self) -> str:
        """Say what is wrong, and where."""
        raise NotImplementedError

    def proposed_fix(self) -> Fix:
        """Say what to do, with the edits that do it."""
        raise NotImplementedError

    def values(self) -> dict[str, object]:
        """Return what tells this fault from others with its code and place.

        Baselines and `known:` entries store these keys and values, so neither may ever change.
        """
        return {}

    @property
    def blame(self) -> Blame:
        """Whoever made the file is at fault, unless the class says otherwise."""
        return self.blamed or self.place.blame

    @property
    def fix(self) -> Fix:
        """The fix to give, with what an experiment has shown of it."""
        return replace(self.revised_fix or self.proposed_fix(), proof=self.proof)

    @property
    def identity(self) -> tuple[str, str]:
        return identity_of(self.code, self._stored_place(), self._stored_values())

    def with_fix(self, fix: Fix) -> Self:
        return replace(self, revised_fix=fix)

    def with_proof(self, proof: Proof | None) -> Self:
        return replace(self, proof=proof)

    def as_finding(self) -> Finding:
        """Put the fault into words, for the report."""
        limit = self.whom_it_affects() if self.grade is NOTE else ""
        summary = "; ".join(filter(None, [self.summary(), limit, *self.remarks]))
        if self.is_in_own_chats:
            summary = f"{self.private}: {summary}"
        cause = self.cause()
        if self.agreeing:
            cause += f" (these agree with each other: {self.agreeing})"
        fix = self.fix
        return Finding(
            code=self.code,
            status=self.grade,
            blame=self.blame,
            place=self._stored_place(),
            values=self._stored_values(),
            summary=summary,
            cause=cause,
            fix=f"{fix.text} ({fix.caveat})" if fix.caveat else fix.text,
            edits=fix.edits,
            risk=fix.risk if fix.edits else None,
            proof=fix.proof,
            proved=fix.proof is Proof.CURED,
            examples=self.examples,
            chat=self.chat,
            private=self.private,
            odd_one_out=self.odd_one_out,
        )

    def _stored_place(self) -> FindingPlace:
        return FindingPlace(file=self.place.file, field=self.place.field, line=self.place.line)

    def _stored_values(self) -> dict[str, Any]:
        values = {name: _as_json(value) for name, value in self.values().items()}
        if self.is_in_own_chats:
            values["own"] = True
        return values


def _as_json(value: object) -> Any:
    match value:
        case list() | tuple():
            return [_as_json(item) for item in value]
        case Sample():
            return {"first": _as_json(value.first), "count": value.count}
        case Token():
            return value.model_dump()
        case Place():
            return str(value)
    return value


def worst_of_each(faults: Iterable[Fault]) -> list[Fault]:
    """Keep one fault for each identity: the first of those with the worst grade."""
    kept: dict[object, Fault] = {}
    for fault in faults:
        identity = fault.identity
        if identity not in kept or fault.grade.rank > kept[identity].grade.rank:
            kept[identity] = fault
    return list(kept.values())


class Findings:
    """What a check found, and how many inputs it tried. A user's own check adds a `Finding`, and ours a `Fault`."""

    inputs = 0

    def __init__(self) -> None:
        self.faults: list[Fault] = []
        self.findings: list[Finding] = []

    @property
    def is_counted(self) -> bool:
        """Whether the check has set `inputs` at all."""
        return "inputs" in vars(self)

    def add(self, found: Fault | Finding) -> None:
        if isinstance(found, Fault):
            self.faults.append(found)
        else:
            self.findings.append(found)

    def extend(self, found: Iterable[Fault | Finding]) -> None:
        for item in found:
            self.add(item)

    def __iter__(self) -> Iterator[Finding]:
        """Yield one finding for each cause, at its worst grade."""
        kept: dict[object, Finding] = {}
        for finding in (*(fault.as_finding() for fault in worst_of_each(self.faults)), *self.findings):
            earlier = kept.setdefault(finding.identity, finding)
            if finding.status.rank > earlier.status.rank:
                kept[finding.identity] = finding
        return iter(kept.values())


class BlockedError(Exception):
    """A check cannot run because of a fault of the release, which is reported once."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.summary())
        self.fault = fault


class BrokenFileError(TokparityError):
    """A file of a release cannot be read. That is the release's fault, so it becomes a finding."""

    def __init__(self, fault: Fault) -> None:
        super().__init__(fault.cause())
        self.fault = fault
