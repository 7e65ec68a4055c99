"""Looking one cell up in the cache, and storing it."""

import subprocess
from contextlib import ExitStack, suppress
from functools import cached_property

from tokparity.backends.kind import Capability
from tokparity.cache import keys, quantisations, store
from tokparity.cache.store import Result
from tokparity.checks.loading import working_backend
from tokparity.checks.parity.encoding import keep_counterexamples
from tokparity.core.errors import TokparityError
from tokparity.core.results import Status
from tokparity.core.storage import digest
from tokparity.facts.model import Model
from tokparity.plugin.declaring import CellKey


class CellCache:
    def __init__(self, cell: CellKey, model: Model) -> None:
        self.cell, self.model = cell, model
        self._tokenizer_key: str | None = None
        self._locks = ExitStack()

    @property
    def is_stored(self) -> bool:
        return bool(self._from_a_twin) or bool(self._release_key and store.has(self._release_key))

    @property
    def is_known(self) -> bool:
        """Stored, for this release or for another with its tokenizer. Loads the engines."""
        key = None if self.is_stored else self._key_of_tokenizer()
        return self.is_stored or bool(key and (store.has(key) or store.has(digest(key, self._gguf_names))))

    def by_release(self) -> Result | None:
        """Starts no engine."""
        if result := self._from_a_twin:
            if self.cell.check.id.startswith("parity."):
                self._keep_counterexamples(result)
        elif result := self._usable(store.get(self._release_key)) if self._release_key else None:
            self._share(result)
        return result

    def by_tokenizer(self) -> Result | None:
        """Loads the engines, so a release that one refuses never borrows a pass."""
        if not (key := self._key_of_tokenizer()):
            return None
        self._tokenizer_key = key
        self._locks.enter_context(store.working_on(key))
        result = self._usable(store.get(key) or store.get(digest(key, self._gguf_names)))
        if result:
            self._keep_counterexamples(result)
        return result

    def keep(self, result: Result) -> None:
        self._share(result)
        with suppress(OSError):
            if not self._release_key or not keys.is_unchanged(self.model, self.cell.check.reads):
                return
            store.put(self._release_key, result)
            if key := self._tokenizer_key:
                # The tokenizer key has no names, so a finding that gives one is only for GGUFs of that name.
                said = [(item.summary, item.cause, item.fix) for item in result.findings]
                labels = [(one.expected_from, one.actual_from) for item in result.findings for one in item.examples]
                words = " ".join(text or "" for texts in (*said, *labels) for text in texts)
                is_named = "general.name" in words or any(name in words for name in self._gguf_names[:1])
                store.put(digest(key, self._gguf_names) if is_named else key, result)

    def close(self) -> None:
        self._locks.close()

    @property
    def _shared_as(self) -> str | None:
        """None for a check that may read anything. The endpoint is the same for the whole run."""
        cell = self.cell
        is_shared = cell.is_built_in and (cell.check.cached or Capability.LIVE in cell.check.needs)
        return f"{cell.backend} {cell.check.id} {cell.test}" if is_shared else None

    @cached_property
    def _from_a_twin(self) -> Result | None:
        return self._usable(quantisations.get(self.model, self._shared_as)) if self._shared_as else None

    def _share(self, result: Result) -> None:
        if self._shared_as:
            names_another = self.cell.check.reads is keys.earlier_release
            quantisations.put(self.model, self._shared_as, result, names_another=names_another)

    def _key_of_tokenizer(self) -> str | None:
        model = self.model
        if not (self._release_key and self.cell.check.of_tokenizer):
            return None
        backends = [working_backend(model, self.cell.backend), model.reference, model.special_reference]
        return self._with_check(base) if (base := keys.tokenizer_key(model, backends)) else None

    def _keep_counterexamples(self, result: Result) -> None:
        """They are kept by model, as if it had found them."""
        if self.cell.check.id != "parity.decode":  # whose examples are ids
            keep_counterexamples(self.model, list(result.findings))

    @cached_property
    def _release_key(self) -> str | None:
        """None for a cell that is not cached. Trusted code could read anything, and so could a user's own check."""
        cell = self.cell
        if (
            self.model.plan.no_cache
            or self.model.entry.trust_remote_code
            or not (cell.is_built_in and cell.check.cached)
        ):
            return None
        if not all(column.kind.is_cached for column in keys.consulted(self.model)):
            return None
        try:
            return self._with_check(keys.release_key(self.model))
        except (OSError, TokparityError, subprocess.SubprocessError):
            return None  # the check reports what cannot be read

    @property
    def _gguf_names(self) -> list[str]:
        header = self.model.release.gguf
        return [header.name, str(header.metadata.get("general.name"))] if header else []

    def _with_check(self, base: str) -> str:
        check = self.cell.check
        return digest(base, self.cell.backend, check.id, self.cell.test, check.reads and check.reads(self.model))

    def _usable(self, result: Result | None) -> Result | None:
        """A backend that is required gets another try at what it skipped."""
        was_skipped = bool(result and result.not_run and result.not_run[0] is Status.SKIPPED)
        return None if was_skipped and self.cell.backend in self.model.plan.require else result
