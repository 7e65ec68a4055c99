"""A model under test: one row of the matrix. Every other fact is a function of it."""

from contextlib import suppress

from tokparity.backends.backend import Backend, Capability, LoadError, load
from tokparity.backends.workspace import Workers, Workspace
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.core.errors import InapplicableError, TokparityError, UnavailableError
from tokparity.core.memo import forget, remembered
from tokparity.release.release import Release
from tokparity.release.terms import Vocabulary


class Model:
    def __init__(self, row: Row, plan: Plan, workers: Workers) -> None:
        self.name, self.entry, self.row, self.plan = row.name, row.entry, row, plan
        self.workspace = Workspace(workers)

    @property
    @remembered
    def release(self) -> Release:
        return self.plan.release_of(self.row)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.release.vocabulary

    @property
    def uses(self) -> frozenset[str]:
        """As models.yaml gives them. With none, or `training` alone, the kind of model is inferred."""
        given = frozenset(self.entry.use)
        if given - {"training"}:
            return given
        if self.release.architecture == "encoder":
            return given | {"embedding"}
        return given | {"chat" if self.release.template else "completion"}

    @remembered
    def backend(self, name: str) -> Backend:
        return load(self.plan.columns[name], self.release, self.workspace)

    @property
    def reference(self) -> Backend:
        if not self.entry.reference:
            return self._publishers_own(Capability.NONE)
        try:
            return self.backend(self.entry.reference)
        except (InapplicableError, UnavailableError) as error:
            raise TokparityError(f"`reference: {self.entry.reference}` cannot be used: {error}. Remove it.") from error

    @property
    def special_reference(self) -> Backend:
        """The reference for text with markers, which not every engine can be."""
        return self.reference if self.reference.can(Capability.MARKERS) else self._publishers_own(Capability.MARKERS)

    @property
    def wrapping_reference(self) -> Backend:
        """The reference for what is put around plain text, of which some formats say nothing."""
        if self.entry.reference:
            return self.special_reference
        source = self.release.source
        return self.backend(source.readers[0]) if source.reader_wraps else self._publishers_own(Capability.WRAP)

    def close(self) -> None:
        self.workspace.close()
        forget(self)

    @remembered
    def _publishers_own(self, capability: Capability) -> Backend:
        may_do_without = bool(capability) and self.release.source.stands_alone
        for files in sorted(self.release.formats, key=lambda files: files.rank):
            for name in files.readers:
                # An engine that is missing is passed over only for another reader of the same file.
                excused: list[type[Exception]] = [UnavailableError] if name != files.readers[-1] else []
                with suppress(InapplicableError, *([UnavailableError, LoadError] if may_do_without else excused)):
                    if capability in self.plan.columns[name].kind.can and self.backend(name).can(capability):
                        return self.backend(name)
        if may_do_without:
            return self.reference
        self.release.require_parsed()
        raise InapplicableError("none of the model's files has an engine that the others could be compared with")
