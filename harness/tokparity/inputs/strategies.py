"""Hypothesis strategies that know the model. Examples are drawn here and compared in batches."""

import functools
from collections.abc import Callable
from typing import TypeVar
from unittest import mock

import hypothesis
from hypothesis import strategies as st
from hypothesis.configuration import set_hypothesis_home_dir
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants

from tokparity.core.storage import cache_path
from tokparity.inputs import corpus

T = TypeVar("T")


def texts(added_tokens: tuple[str, ...] = (), words: tuple[str, ...] = ()) -> st.SearchStrategy[str]:
    """Return a strategy for texts of 2 to 10 fragments, which include a model's added tokens and words."""
    prose = " ".join([*corpus.PROSE.values(), *corpus.EMOJI, *corpus.CODE])
    space = st.sampled_from([space * count for space in corpus.WHITESPACE[:5] for count in (1, 2, 3)])
    number = st.integers(0, 99_999).map(str)
    fragments = [
        space,
        number,
        st.tuples(space, number).map("".join),
        st.sampled_from(prose.split()),
        st.sampled_from(sorted(set(prose))),
        st.sampled_from(["'s", "'T", "'ll", "n't", "...", "?!", "--", "://", "_", '"', "(", ")"]),
        st.characters(codec="utf-8"),
        *(st.sampled_from(choices) for choices in (added_tokens, words) if choices),
    ]
    return st.lists(st.one_of(fragments), min_size=2, max_size=10).map("".join)


@functools.lru_cache(maxsize=8)
def drawn_texts(added_tokens: tuple[str, ...], words: tuple[str, ...], count: int, seed: int) -> tuple[str, ...]:
    drawn: list[str] = []
    run_seeded(drawn.append, texts(added_tokens, words), count, seed)
    return tuple(drawn)


def run_seeded(test: Callable[[T], None], strategy: st.SearchStrategy[T], count: int, seed: int) -> None:
    """Run a Hypothesis test that depends on the seed alone.

    If it fails, this raises its error for the smallest failing value, which is also the last value that it is given.
    """

    # Every setting is given, since Hypothesis changes its defaults under CI.
    @hypothesis.seed(seed)
    @hypothesis.settings(
        max_examples=count,
        phases=[hypothesis.Phase.generate, hypothesis.Phase.shrink],
        database=None,
        deadline=None,
        derandomize=False,
        report_multiple_bugs=False,
        print_blob=False,
        verbosity=hypothesis.Verbosity.quiet,
        suppress_health_check=list(hypothesis.HealthCheck),
    )
    @hypothesis.given(strategy)
    def run(value: T) -> None:
        test(value)

    set_hypothesis_home_dir(cache_path("hypothesis"))
    # Hypothesis mixes in literals from whichever local modules are imported, so a seed alone would not repeat a run.
    with mock.patch.object(providers, "_get_local_constants", Constants):
        providers.CONSTANTS_CACHE.cache.clear()
        run()
