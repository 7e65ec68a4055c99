"""A seeded sample of the mutations. `tox -e mutation` runs them all."""

import pytest

from mutation.trial import Effect, run_trials

pytestmark = pytest.mark.slow


def test_what_changes_an_engine_is_reported_and_what_changes_nothing_does_not_fail(tmp_path):
    trials = run_trials(tmp_path, seed=0, sample=12)
    assert [str(trial) for trial in trials if trial.is_wrong] == []
    assert {Effect.BEHAVIOUR, Effect.NONE} <= {trial.effect for trial in trials}
