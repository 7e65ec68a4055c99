"""A model under test: one row of the matrix. Every other fact is a function of it."""

from tokparity.backends.backend import Backend, Capability, LoadError, staged
from tokparity.backends.self_test import require_working
from tokparity.backends.workspace import Workers, Workspace
from tokparity.config.plan import Plan
from tokparity.config.rows import Row
from tokparity.core.errors import InapplicableError, TokparityError, UnavailableError
from tokparity.core.memo import forget, remembered
from tokparity.core.results import Token
from tokparity.release.release import Release
from tokparity.release.terms import Vocabulary


class Model:
    """The files of one model, and the engines that have been loaded on them. Both are got on first use."""

    def __init__(self, row: Row, plan: Plan, workers: Workers) -> None:
        self.name = row.name
        self.entry = row.entry
        self.row = row
        self.plan = plan
        self.workspace = Workspace(workers)

    @property
    @remembered
    def release(self) -> Release:
        return self.plan.release_of(self.row)

    @property
    def vocabulary(self) -> Vocabulary:
        return self.release.vocabulary

    def token(self, token_id: int) -> Token:
        """Pair an id with its text, for a fault to show."""
        return Token(id=token_id, text=self.vocabulary.tokens.get(token_id))

    @property
    def uses(self) -> frozenset[str]:
        """What the model is for, by `use:` in models.yaml. If that is absent or only `training`, the files decide."""
        given = frozenset(self.entry.use)
        if given - {"training"}:
            return given
        if self.release.architecture == "encoder":
            return given | {"embedding"}
        return given | {"chat" if self.release.template else "completion"}

    @remembered
    def backend(self, name: str) -> Backend:
        column = self.plan.columns[name]
        column.files_of(self.release)  # an engine that has nothing to read here is not worth trying
        require_working(self.workspace.workers, column)
        return self.staged_backend(name).loaded()

    @remembered
    def staged_backend(self, name: str) -> Backend:
        """Return a backend whose engine may not have loaded the files yet, or passed its self-test."""
        return staged(self.plan.columns[name], self.release, self.workspace)

    @property
    def reference(self) -> Backend:
        """The engine that the others are compared with: that of `reference:`, or else the best reader of the files."""
        if not self.entry.reference:
            return self._best_reader(Capability.NONE)
        try:
            return self.backend(self.entry.reference)
        except (InapplicableError, UnavailableError) as error:
            raise TokparityError(f"`reference: {self.entry.reference}` cannot be used: {error}. Remove it.") from error

    @property
    def special_reference(self) -> Backend:
        """The reference for text that holds added tokens, since not every engine looks for those."""
        return self.reference if self.reference.can(Capability.MARKERS) else self._best_reader(Capability.MARKERS)

    @property
    def wrapping_reference(self) -> Backend:
        """The reference for the BOS and EOS around plain text, since some formats do not say what goes there."""
        if self.entry.reference:
            return self.special_reference
        source = self.release.source
        return self.backend(source.readers[0]) if source.reader_wraps else self._best_reader(Capability.WRAP)

    def close(self) -> None:
        self.workspace.close()
        forget(self)

    @remembered
    def _best_reader(self, capability: Capability) -> Backend:
        """Load the first engine that has this capability, trying the release's formats from the most authoritative."""
        # A format with a library of its own, such as tekken.json, is usable even if no other engine loads the release.
        can_fall_back = bool(capability) and self.release.source.stands_alone
        for files in sorted(self.release.formats, key=lambda files: files.rank):
            for name in files.readers:
                try:
                    if capability in self.plan.columns[name].kind.can and self.backend(name).can(capability):
                        return self.backend(name)
                except InapplicableError:
                    continue
                except UnavailableError:
                    # An engine that is not installed gives way only to another reader of the same file.
                    if name == files.readers[-1] and not can_fall_back:
                        raise
                except LoadError:
                    if not can_fall_back:
                        raise
        if can_fall_back:
            return self.reference
        self.release.require_parsed()
        raise InapplicableError("none of the model's files has an engine that the others could be compared with")
