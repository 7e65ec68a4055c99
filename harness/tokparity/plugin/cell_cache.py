"""Looking one cell up among the results that are already known, and storing it.

A result can come from another quantisation in this run, from an earlier run on the same release, or from any release
with the same tokenizer. What the check reads decides which of these may serve.
"""

import subprocess
from contextlib import ExitStack, suppress
from functools import cached_property

from tokparity.cache import keys, quantisations, store
from tokparity.cache.keys import Reads
from tokparity.cache.store import Result
from tokparity.checks.loading import working_backend
from tokparity.checks.parity import keep_counterexamples
from tokparity.core.errors import TokparityError
from tokparity.core.results import Status
from tokparity.core.storage import digest
from tokparity.facts.model import Model
from tokparity.plugin.declaring import CellKey


class CellCache:
    def __init__(self, cell: CellKey, model: Model) -> None:
        self.cell = cell
        self.model = model
        # A user's own check could read anything.
        self.reads = cell.check.reads if cell.is_built_in else Reads.ANY_FILE
        self._locked_tokenizer_key: str | None = None
        self._locks = ExitStack()

    @property
    def is_stored(self) -> bool:
        """Whether `by_release` has a result."""
        return bool(self._of_another_quantisation or (self._release_key and store.has(self._release_key)))

    @property
    def is_known(self) -> bool:
        """Whether `by_release` or `by_tokenizer` has a result. Finding out may load the engines."""
        if self.is_stored:
            return True
        key = self._tokenizer_key()
        return bool(key and (store.has(key) or store.has(self._with_gguf_names(key))))

    def by_release(self) -> Result | None:
        """Look for a result without starting any engine."""
        if result := self._of_another_quantisation:
            self._keep_counterexamples(result)
            self._store(result)
            return result
        result = self._usable(store.get(self._release_key)) if self._release_key else None
        if result:
            self._share(result)
        return result

    def by_tokenizer(self) -> Result | None:
        """Look for the result of a release with the same tokenizer, and wait if another process is working on it.

        This loads the engines, so a release that one of them refuses never borrows a pass.
        """
        key = self._locked_tokenizer_key = self._tokenizer_key()
        if not key:
            return None
        self._locks.enter_context(store.working_on(key))
        result = self._usable(store.get(key) or store.get(self._with_gguf_names(key)))
        if result:
            self._keep_counterexamples(result)
        return result

    def keep(self, result: Result) -> None:
        self._share(result)
        self._store(result)

    def close(self) -> None:
        self._locks.close()

    def _store(self, result: Result) -> None:
        with suppress(OSError):
            if not self._release_key or not keys.is_unchanged(self.model, self.reads):
                return
            store.put(self._release_key, result)
            if key := self._locked_tokenizer_key:
                store.put(self._with_gguf_names(key) if self._names_the_gguf(result) else key, result)

    def _share(self, result: Result) -> None:
        if not self.reads & keys.OF_ONE_QUANTISATION:
            quantisations.put(self.model, self._name, result, reads_another_gguf=Reads.EARLIER_RELEASE in self.reads)

    @cached_property
    def _of_another_quantisation(self) -> Result | None:
        return self._usable(quantisations.get(self.model, self._name))

    @cached_property
    def _release_key(self) -> str | None:
        """It is None for a cell that is not stored. A model's own code, where it is trusted, could read anything."""
        model = self.model
        if model.plan.no_cache or model.entry.trust_remote_code or self.reads & keys.NOT_KEYED:
            return None
        if model.entry.weights and Reads.WEIGHTS in self.reads:
            return None  # a real run depends on the machine's memory, devices and further libraries
        try:
            if not all(map(keys.is_cached, keys.consulted(model))):
                return None
            return self._for_this_cell(keys.release_key(model))
        except (OSError, TokparityError, subprocess.SubprocessError):
            return None  # the check reports what cannot be read

    def _tokenizer_key(self) -> str | None:
        model = self.model
        if not self._release_key or self.reads & (Reads.CONFIG | Reads.HEADER):
            return None
        backends = [working_backend(model, self.cell.backend), model.reference, model.special_reference]
        key = keys.tokenizer_key(model, backends)
        return key and self._for_this_cell(key)

    @property
    def _name(self) -> str:
        return f"{self.cell.backend} {self.cell.check.id} {self.cell.test}"

    def _for_this_cell(self, key: str) -> str:
        depends_on = self.cell.check.depends_on
        return digest(key, self._name, keys.inputs_key(self.model, self.reads), depends_on and depends_on(self.model))

    def _names_the_gguf(self, result: Result) -> bool:
        """The tokenizer key has neither of a GGUF's names, so a result that gives one needs a narrower key."""
        header = self.model.release.gguf
        return bool(header and any(quantisations.mentions(result, text) for text in (header.name, "general.name")))

    def _with_gguf_names(self, key: str) -> str:
        header = self.model.release.gguf
        return digest(key, header and (header.name, str(header.metadata.get("general.name"))))

    def _keep_counterexamples(self, result: Result) -> None:
        """Counterexamples are kept by model, so a model that borrows a result gets them too."""
        if self.cell.check.examples_are_text:
            keep_counterexamples(self.model, result.found)

    def _usable(self, result: Result | None) -> Result | None:
        """A backend that is required gets another try at what it skipped."""
        was_skipped = bool(result and result.not_run and result.not_run[0] is Status.SKIPPED)
        return None if was_skipped and self.cell.backend in self.model.plan.require else result
