"""A spinner for a command that has no progress bar."""

from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.text import Text

from tokparity.core import progress
from tokparity.core.text import visible


@contextmanager
def waiting_for(what: str) -> Iterator[None]:
    """Show these words while the block runs, or the steps that it announces. A log gets only those steps."""
    console = Console(stderr=True)

    def show(step: str, is_worth_a_line: bool) -> None:
        spinner.update(Text(visible(step)))
        if is_worth_a_line and not console.is_terminal:
            console.print(Text(visible(step)), soft_wrap=True)

    with console.status(Text(visible(what))) as spinner, progress.listening(show):
        yield
