"""What is built on a posterior gives each labelling or sign its weight, though the chains kept to one."""

import numpy as np
import pymc as pm
import pytest
from scipy import sparse, special, stats

import bayesproof as bp
from bayesproof.bridge.folding import fold_group, wrap_angles
from bayesproof.bridge.target import Target
from tests.helpers import model_of, tree

QUIET = {"random_seed": 0, "progressbar": False}
B = np.linspace(-6, 6, 40_001)
LOG_LIKELIHOOD = stats.norm.logpdf(9, B**2, 0.3)


def squared(mean):
    return model_of(lambda: pm.Normal("y", pm.Normal("b", float(mean), 3.5) ** 2, 0.3, observed=[9.0]))


def weights(mean):
    return special.softmax(stats.norm.logpdf(B, mean, 3.5) + LOG_LIKELIHOOD)


def test_sensitivity_has_the_moments_of_both_signs():
    table = bp.sensitivity(squared, [0, 1, 2], **QUIET).table
    means = np.array([weights(mean) @ B for mean in table.index])
    assert table["b mean"].to_numpy() == pytest.approx(means, abs=0.2)
    assert table["b sd"].to_numpy() == pytest.approx(np.sqrt(weights(0) @ B**2 - means**2), abs=0.12)


def test_a_swapped_prior_has_the_moments_of_both_signs():
    row = bp.swap_prior(squared(1), {"b": pm.Normal.dist(2.0, 3.5)}, **QUIET).table.iloc[0]
    for label, mean in (("original", 1), ("new", 2)):
        assert abs(row[f"mean_{label}"] - weights(mean) @ B) < 4 * row[f"se_{label}"] < 0.3


@pytest.mark.parametrize("signs", [[1, 1, 1, 1], [1, 1, -1, 1]])
def test_the_fit_is_that_of_both_signs(signs):
    def declare():
        b = pm.Normal("b", 1.0, 3.5)
        pm.Normal("y", b**2, 0.3, observed=[9.0])
        pm.Normal("z", b, 4, observed=[-1.0])

    likelihood = LOG_LIKELIHOOD + stats.norm.logpdf(-1, B, 4)
    logs, rng = likelihood + stats.norm.logpdf(B, 1, 3.5), np.random.default_rng(0)
    draws = [rng.choice(B, 1000, p=special.softmax(np.where(sign * B > 0, logs, -np.inf))) for sign in signs]
    found = bp.occam(model_of(declare), tree(b=np.array(draws)), **QUIET)
    assert abs(found.fit - special.softmax(logs) @ likelihood) < 4 * found.se < 0.08


def test_a_prediction_for_one_component_allows_for_either_label():
    y = np.append(np.linspace(-3.5, -2.5, 10), np.linspace(2.5, 3.5, 10))
    with pm.Model() as model:
        pm.NormalMixture("y", pm.Data("w", np.full((20, 2), 0.5)), pm.Normal("u", [-0.5, 0.5], 3), 0.5, observed=y)
    a, b = np.meshgrid(*[np.linspace(-5, 5, 301)] * 2)
    likelihood = np.prod([stats.norm.pdf(v, a, 0.5) + stats.norm.pdf(v, b, 0.5) for v in y], axis=0)
    joint = likelihood * stats.norm.pdf(a, -0.5, 3) * stats.norm.pdf(b, 0.5, 3)
    draws = bp.predict(model, at={"w": [[1.0, 0]]}, **QUIET)["y"]
    assert (draws > 0).mean() == pytest.approx(np.average(stats.norm.sf(0, a, 0.5), weights=joint), abs=0.03)


def test_a_mirror_image_of_another_shape_keeps_that_shape():
    def log_density(x):
        return np.logaddexp(stats.norm.logpdf(x[:, 0], 10, 1), np.log(3) + stats.norm.logpdf(x[:, 0], -10.3, 0.8)), None

    rng = np.random.default_rng(0)
    rows, group = rng.normal(10, 1, (20_000, 1)), [sparse.csr_array([[sign]]) for sign in (1.0, -1.0)]
    whole = wrap_angles(Target(log_density, ["x"]), np.empty(0, int), rows)
    spread = fold_group(whole, group, rows, False, "").spread(rows, rng)
    assert (spread < 0).mean() == pytest.approx(0.75, abs=0.015)
    assert [spread[spread < 0].mean(), spread[spread < 0].std()] == pytest.approx([-10.3, 0.8], abs=0.03)
    assert [spread[spread > 0].mean(), spread[spread > 0].std()] == pytest.approx([10, 1], abs=0.06)
