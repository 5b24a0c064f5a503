import numpy as np
import pytest
from scipy import stats

from echosift import InputError
from echosift.detectors.calibration import fit_calibration

CELLS = 2_000_000


def fit(scores, targets=(), target_free=True):
    floor = np.quantile(scores, 0.998)
    return fit_calibration(
        np.append(scores, targets), floor, scores[:60_000], len(scores), target_free
    )


@pytest.mark.parametrize(
    "law", [stats.expon(), stats.gamma(4), stats.lomax(12), stats.gumbel_r(-9)]
)
def test_thresholds_give_their_rate_within_and_beyond_the_data(rng, law):
    calibration = fit(law.rvs(CELLS, random_state=rng))
    for pfa, tolerance in ((3e-2, 1.25), (1e-3, 1.15), (1e-4, 1.25), (1e-6, 3)):
        assert 1 / tolerance < law.sf(calibration.threshold(pfa)) / pfa < tolerance
    low, high = calibration.describe(1e-5)["interval"]
    assert low < law.sf(calibration.threshold(1e-5)) < high


def test_it_says_what_was_verified(rng):
    calibration = fit(rng.exponential(size=CELLS))
    assert calibration.describe(1e-4)["basis"] == "verified"
    assert calibration.describe(1e-6)["basis"] == "extrapolated"
    assert (np.diff([calibration.threshold(10.0**-n) for n in range(1, 20)]) > 0).all()


def test_targets_that_outnumber_the_false_alarms_do_not_lift_the_threshold(rng):
    scores, targets = rng.exponential(size=CELLS), 10 ** rng.uniform(0.3, 4, 600)
    assert fit(scores, targets, target_free=False).threshold(1e-5) == pytest.approx(11.5, abs=0.8)
    assert fit(scores, targets, target_free=True).threshold(1e-5) > 20


def test_too_few_peaks_are_refused(rng):
    with pytest.raises(InputError, match="too short"):
        fit(rng.exponential(size=2000))
