"""The checks that are stated with Hypothesis' @given: their fixtures, and running them."""

from typing import Any

import pytest

from tokparity.backends.backend import Backend
from tokparity.checks.conversations.template import ChatTemplate
from tokparity.checks.parity import parity_of_text
from tokparity.checks.round_trip import round_trip_of_text
from tokparity.config.plan import EFFORTS, Plan
from tokparity.core.faults import Findings
from tokparity.facts.model import Model
from tokparity.search.properties import Subject, hold
from tokparity.search.text_search import TextProperty


@pytest.fixture
def template(model: Model, found: Findings) -> ChatTemplate:
    return ChatTemplate(model, found)


@pytest.fixture
def parity(model: Model, backend: Backend, found: Findings) -> TextProperty:
    """The engine beside the reference, once the corpus, the markers and the vocabulary have been compared in bulk."""
    return parity_of_text(model, backend, found)


@pytest.fixture
def round_trip(model: Model, backend: Backend, found: Findings) -> TextProperty:
    """A text beside what the engine makes of its ids, after the same inputs."""
    return round_trip_of_text(model, backend, found)


def call_check(function: Any, arguments: dict[str, object], plan: Plan) -> None:
    """A property runs with the plan's seed and effort, and goes on after a fault. @given alone can do neither."""
    if not (subject := next((value for value in arguments.values() if isinstance(value, Subject)), None)):
        function(**arguments)
        return
    ((name, strategy),) = function.hypothesis._given_kwargs.items()

    def test(value: object) -> None:
        function.hypothesis.inner_test(**arguments, **{name: value})

    hold(subject, test, strategy, EFFORTS[plan.profile].drawn_for_a_property, plan.seed)
