"""The statistics, against SciPy and against seeded simulations whose truth is known."""

import itertools
import random

import pytest
import scipy

from surefoot.errors import UsageError
from surefoot.evals import Case, Outcome, Report, Trial

CASES = [Case(f"task {n}") for n in range(3000)]


def report(outcomes):
    """`outcomes` has a list of bools for each case."""
    trials = [
        Trial(case, case.task, repeat, Outcome(), "passed" if passed else "failed")
        for case, passes in zip(CASES, outcomes, strict=False)
        for repeat, passed in enumerate(passes)
    ]
    return Report(None, "a", len(outcomes[0]), trials)


def simulated(rng, chances, repeats):
    return report([[rng.random() < chance for _ in range(repeats)] for chance in chances])


@pytest.mark.parametrize(("passed", "count"), [(0, 1), (1, 1), (0, 10), (7, 10), (50, 50), (33, 200), (1999, 2000)])
@pytest.mark.parametrize("repeats", [1, 5])
@pytest.mark.xdist_group("scipy")
def test_the_interval_is_wilsons_and_repeating_the_same_results_does_not_narrow_it(passed, count, repeats):
    found = report([[n < passed] * repeats for n in range(count)])
    assert found.pass_rate == passed / count
    assert found.interval == pytest.approx(tuple(scipy.stats.binomtest(passed, count).proportion_ci(method="wilson")))


def test_one_case_is_one_case_however_often_it_is_tried():
    assert report([[True, False] * 100]).interval == report([[True, False]]).interval
    low, high = report([[True, False] * 100]).interval
    assert low < 0.06 and high > 0.94


@pytest.mark.parametrize(
    ("count", "repeats", "a", "b"),  # Each case's own chance is drawn from Beta(a, b).
    [(30, 1, 7, 3), (10, 5, 0.4, 0.1), (40, 5, 0.7, 0.3), (60, 3, 9, 1), (40, 8, 2, 2)],
)
def test_the_interval_covers_the_true_rate_about_95_times_in_100(count, repeats, a, b):
    rng, rounds, covered = random.Random(count * repeats), 1000, 0
    for _ in range(rounds):
        low, high = simulated(rng, [rng.betavariate(a, b) for _ in range(count)], repeats).interval
        covered += low <= a / (a + b) <= high
    assert 0.93 <= covered / rounds <= 0.985


def test_pass_k_is_the_share_of_all_choices_of_k_trials_that_pass():
    rng = random.Random(1)
    found = simulated(rng, [rng.random() for _ in range(20)], 6)
    for k in range(1, 7):
        choices = [choice for trials in found.by_case() for choice in itertools.combinations(trials, k)]
        assert found.pass_k(k) == pytest.approx(sum(all(t.passed for t in c) for c in choices) / len(choices))
    with pytest.raises(UsageError, match="Raise repeats"):
        found.pass_k(7)


@pytest.mark.parametrize(("better", "worse"), [(1, 0), (5, 0), (6, 0), (3, 12), (9, 9), (130, 100), (1050, 950)])
@pytest.mark.xdist_group("scipy")
def test_with_one_trial_each_the_p_value_is_mcnemars(better, worse):
    before = report([[False]] * better + [[True]] * worse + [[True]] * 7)
    change = report([[True]] * better + [[False]] * worse + [[True]] * 7).compare(before)
    assert (change.better, change.worse) == (CASES[:better], CASES[better : better + worse])
    assert change.p_value == pytest.approx(scipy.stats.binomtest(better, better + worse).pvalue, rel=1e-3)
    assert change.verdict == ("unclear" if change.p_value >= 0.05 else "better" if better > worse else "worse")


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.xdist_group("scipy")
def test_with_repeats_the_p_value_is_that_of_a_permutation_test(seed):
    rng = random.Random(seed)
    before, after = (simulated(rng, [chance] * 10, 4) for chance in (0.45, 0.7))
    passes = [[sum(trial.passed for trial in trials) for trials in side.by_case()] for side in (after, before)]
    exact = scipy.stats.permutation_test(passes, lambda a, b, axis: (a - b).sum(axis=axis), permutation_type="samples")
    assert after.compare(before).p_value == pytest.approx(exact.pvalue)


@pytest.mark.parametrize(("count", "repeats"), [(80, (1, 1)), (30, (4, 4)), (12, (1, 10))])
def test_equal_agents_are_seldom_called_different(count, repeats):
    rng, rounds, different = random.Random(count), 1000, 0
    for _ in range(rounds):
        chances = [rng.betavariate(4, 1) for _ in range(count)]
        before, after = (simulated(rng, chances, each) for each in repeats)
        different += after.compare(before).verdict != "unclear"
    assert different / rounds <= 0.055


def test_a_better_agent_is_found():
    rng = random.Random(2)
    verdicts = [simulated(rng, [0.85] * 50, 3).compare(simulated(rng, [0.6] * 50, 3)).verdict for _ in range(50)]
    assert verdicts.count("better") >= 48


def test_cases_are_paired_in_any_order_and_those_on_one_side_are_counted():
    before, after = report([[False], [True], [True]]), report([[True], [True], [False], [True]])
    after.results = after.results[:0:-1]
    change = after.compare(before)
    assert (change.better, change.worse, change.unpaired, change.change) == ([], [CASES[2]], 2, -0.5)
    assert str(change) == (
        "No clear difference: 0 of 2 cases got better and 1 got worse, which could be chance (p = 1.000). "
        "Cases left out, since only one side has them: 2."
    )
    after.results = after.results[:1]
    with pytest.raises(UsageError, match="no case in common"):
        after.compare(before)
