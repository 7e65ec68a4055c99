"""Text as the subject of a property: the bulk comparison first, for volume, and then what Hypothesis draws."""

from collections.abc import Callable

from tokparity.backends.process import EngineError
from tokparity.core.faults import Fault, Findings
from tokparity.search.properties import Subject, Test, UnfitError, ViolationError
from tokparity.search.text_search import Search


class TextProperty(Subject):
    def __init__(self, search: Search, found: Findings, concluded: Callable[[list[Fault]], list[Fault]]) -> None:
        self.search, self.found, self._concluded = search, found, concluded

    def require_alike(self, text: str) -> None:
        """Apart from the causes that are known by now."""
        search = self.search
        # What is unexplained cannot be set aside, and stands for all text that is no more ordinary.
        if search.crashes or any(how_rare <= search.rarity(text) for how_rare, _ in search.unexplained):
            raise UnfitError
        try:
            if search.comparison.differences([text]):
                raise ViolationError
        except EngineError:
            search.add([text])  # which records it; shrinking would restart the engine at every step

    def set_aside(self, test: Test, value: str, fault: None) -> None:
        self.search.add([value])

    def finish(self, test: Test) -> None:
        self.found.extend(self._concluded(self.search.findings()))
