"""The plots that no notebook draws."""

import matplotlib.pyplot as plt
import numpy as np
import pytest
from scipy import stats

import bayesproof as bp
from bayesproof import models
from tests.helpers import basic


def test_the_exact_predictive_is_drawn_over_the_simulated_one():
    settings = dict(plt.rcParams)
    line = bp.plots.predictive(basic(), random_seed=0).axes[0].lines[0]
    np.testing.assert_allclose(line.get_ydata(), stats.norm.pdf(line.get_xdata(), 0.25, 1.25**0.5))
    assert dict(plt.rcParams) == settings


def test_the_occam_bars_add_up():
    split = bp.occam(basic(), random_seed=0)
    fit, penalty, evidence = (bar.get_width() for bar in split.plot().axes[0].patches)
    assert (fit + penalty, evidence) == pytest.approx((split.evidence.log_evidence,) * 2)


def test_calibration_plots():
    report = bp.calibrate({"biased": models.coin(6, 4), "fair": models.coin(6, 4, 0.5)}, simulations=40, random_seed=0)
    assert report.plot().axes[0].get_ylabel() == "how often it was true"
    assert len(report.plot("checks").axes[0].patches) == 2
    with pytest.raises(bp.InputError, match="choices"):
        report.plot("residual")


def test_an_exact_evidence_has_no_overlap_to_plot():
    with pytest.raises(bp.InputError, match="bridge"):
        bp.evidence(basic()).plot()
