"""Is the horseshoe's bias the estimator's or the sampler's? Its posterior can also be drawn from exactly."""

import numpy as np
from scipy import special, stats

import bayesproof as bp
from bayesproof.graph.draws import to_tree
from benchmarks.accuracy.runs import Problem
from benchmarks.tables import markdown

_SEEDS = range(2000, 2400)
_STEP = 0.01


class Exact:
    """Given the shared scale, the local ones are independent; given both, z is normal. Scales are on a log grid."""

    def __init__(self, problem):
        self.declared, self.y = problem.declared, problem.declared.observed[0].data
        self.own, self.shared = np.arange(-16, 9, _STEP), np.arange(-6, 2, _STEP)
        sds = np.sqrt(1 + np.exp(2 * (self.shared[:, None, None] + self.own)))
        sums = (stats.norm.pdf(self.y[:, None], 0, sds) * stats.t.pdf(np.exp(self.own), 3) * np.exp(self.own)).cumsum(2)
        prior = stats.halfnorm.logpdf(np.exp(self.shared), 0, 0.5) + self.shared
        self.chances = special.softmax(np.log(sums[..., -1]).sum(1) + prior)
        # Every conditional distribution function, end to end, so that one search inverts them all.
        self.offsets = np.arange(sums[..., 0].size).reshape(sums.shape[:2])
        self.cumulative = (sums / sums[..., -1:] + self.offsets[..., None]).ravel()

    def sample(self, seed):
        rng, shape = np.random.default_rng([seed, 1]), (4, 1000, len(self.y))
        rows = rng.choice(len(self.shared), shape[:2], p=self.chances)
        columns = np.searchsorted(self.cumulative, self.offsets[rows] + rng.random(shape)) % len(self.own)
        shared = (self.shared[rows] + _STEP * rng.uniform(-0.5, 0.5, shape[:2]))[..., None]
        own = self.own[columns] + _STEP * rng.uniform(-0.5, 0.5, shape)
        scale = np.exp(shared + own)
        z = rng.normal(scale * self.y / (1 + scale**2), (1 + scale**2) ** -0.5)
        return to_tree(self.declared, np.concatenate([shared, own, z], axis=2), {}, {})


def _row(name, problem, source):
    errors = []
    for seed in _SEEDS:
        try:
            found = bp.evidence(problem.model, source.sample(seed), random_seed=seed, progressbar=False)
        except bp.UnreliableEstimateError:
            continue
        errors.append(found.log_evidence - problem.truth)
    return {
        "Draws": name,
        "Runs": str(len(errors)),
        "RMSE": f"{np.sqrt(np.mean(np.square(errors))):.4f}",
        "Mean error": f"{np.mean(errors):.4f} ± {stats.sem(errors):.4f}",
    }


if __name__ == "__main__":
    horseshoe = Problem("horseshoe")
    print(markdown([_row("NUTS", horseshoe, horseshoe), _row("Exact", horseshoe, Exact(horseshoe))]))
