"""The arithmetic of an evaluation. The unit is always the case: trials of one case are not independent."""

import math
from collections.abc import Sequence
from statistics import NormalDist

Z_95 = NormalDist().inv_cdf(0.975)
CAUTION = 4  # How many all-or-nothing cases are assumed, beside the real ones, when judging how much cases differ.
MOST_EXACT_STEPS = 2_000_000


def interval(passes: Sequence[int], repeats: int) -> tuple[float, float]:
    """A 95% interval for the pass rate on cases like these, given how many of its `repeats` each case passed.

    It is Wilson's interval for the number of cases. Repeats count only as far as they show that luck, and not the case,
    decides a trial: not at all if each case always passes or always fails, or if there is only one.
    """
    count = len(passes)
    rate = sum(passes) / (count * repeats)
    between_cases = 1.0  # The variance of the cases' rates, as a share of the most that it could be.
    if 0 < rate < 1:
        measured = sum((passed / repeats - rate) ** 2 for passed in passes) / (count * rate * (1 - rate))
        between_cases = max(1 / repeats, ((count - 1) * measured + CAUTION) / (count - 1 + CAUTION))
    spread = Z_95**2 * between_cases / count
    centre = (rate + spread / 2) / (1 + spread)
    half = math.sqrt(spread * rate * (1 - rate) + spread**2 / 4) / (1 + spread)
    return (0.0 if rate == 0 else centre - half, 1.0 if rate == 1 else centre + half)


def pass_k(passes: Sequence[int], repeats: int, k: int) -> float:
    """The chance that `k` trials of a case all pass, estimated without bias and averaged over the cases."""
    return sum(math.comb(passed, k) for passed in passes) / (math.comb(repeats, k) * len(passes))


def paired_p_value(differences: Sequence[int]) -> float:
    """The chance of a total at least this far from zero, if each case's difference were as likely to go either way.

    With one trial of each case this is McNemar's exact test.
    """
    if not (observed := abs(sum(differences))):
        return 1.0
    unit = math.gcd(*differences)
    sizes = [abs(difference) // unit for difference in differences if difference]
    observed = observed // unit
    total = sum(sizes)
    if len(sizes) * total > MOST_EXACT_STEPS:  # By then the normal curve is right to three decimal places.
        return math.erfc((observed - 1) / math.sqrt(2 * sum(size**2 for size in sizes)))
    # chances[n] is the chance that the sizes which go the rarer way add up to n.
    chances = [1.0] + [0.0] * ((total - observed) // 2)
    for size in sizes:
        chances = [(stay + move) / 2 for stay, move in zip(chances, [0.0] * size + chances, strict=False)]
    return min(1.0, 2 * sum(chances))
