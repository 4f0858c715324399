"""The default Bayes factor tests of R's BayesFactor, each as a dict of models to pass to `compare`."""

from collections.abc import Collection, Mapping
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from bayesproof.models._prior import column
from scipy import linalg

from bayesproof import inputs
from bayesproof.errors import InputError
from bayesproof.inputs import Array

MAX_SUBSET_PREDICTORS = 8
#: Relative to the size of the data: enough for a few steps of arithmetic.
_ROUNDING = 16 * float(np.finfo(float).eps)


class Rivals(dict[str, pm.Model]):
    """Models by name. `compare` reads from it their shared improper priors, their terms, and the accuracy to reach."""

    target_se = 2.5e-4

    def __init__(
        self,
        models: Mapping[str, pm.Model],
        shared_improper: Collection[str] = (),
        terms: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        super().__init__(models)
        self.shared_improper = tuple(shared_improper)
        self.terms = dict(terms or {})


def _model_name(terms: Collection[str]) -> str:
    """As in R, with backticks around a term that would make the name another model's."""

    def quoted(term: str) -> str:
        if term != "null" and "+" not in term.split() and "`" not in term:
            return term
        return "`" + term.replace("`", "``") + "`"

    return " + ".join(map(quoted, terms)) if terms else "null"


def _centred(values: Array) -> Array:
    """By columns. The second pass takes out the rounding of the first mean."""
    deviations = values - values.mean(0)
    return deviations - deviations.mean(0)


def _rounding(*arrays: Array) -> float:
    """How far from its true value rounding may have left a number that is computed from these."""
    return _ROUNDING * max(float(np.abs(array).max(initial=0)) for array in arrays)


def _root_mean_square(values: Array) -> float:
    return float(linalg.norm(values) / np.sqrt(len(values)))


def _varying(name: str, deviations: Array, freedom: int, rounding: float) -> float:
    """The standard deviation, unless there is none."""
    if freedom < 1:
        raise InputError(f"`{name}` has too few observations, so the test is undefined.")
    if _root_mean_square(deviations) <= rounding:
        raise InputError(f"`{name}` has no variation beyond rounding, so the test is undefined.")
    return _root_mean_square(deviations) * np.sqrt(len(deviations) / freedom)


def _is_explained(target: Array, others: Array) -> bool:
    """Whether a constant and the columns of `others`, which all vary, give the target to within rounding."""
    centred = _centred(others)
    sizes = np.abs(centred).max(0)
    scaled = centred / sizes
    slopes = np.linalg.lstsq(scaled, _centred(target))[0]
    # Each column's own rounding reaches the residuals through its slope.
    rounding = _rounding(target, np.abs(others) @ np.abs(slopes / sizes))
    return _root_mean_square(_centred(target) - scaled @ slopes) <= rounding


def _noise(name: str, typical: float) -> Any:
    """A standard deviation under the invariant prior."""
    return pm.Deterministic(name, pt.exp(pm.Flat(f"log_{name}", initval=np.log(typical))))


def t_test(x: Any, y: Any = None, *, mu: float = 0.0, paired: bool = False, scale: float = 0.5**0.5) -> Rivals:
    """The JZS t test: the effect size delta ~ Cauchy(0, scale), against 0 (Rouder et al. 2009).

    With one sample or `paired`, delta is (mean − mu) / sigma. With two it is (mean of x − mean of y − mu) /
    sigma. For one side, use `hypotheses(t_test(...)["alternative"], "delta > 0", "delta == 0")`.
    """
    first, width, null = column("x", x), inputs.positive("scale", scale), inputs.finite("mu", mu)
    second = None if y is None else column("y", y)
    rounding = _rounding(first) if second is None else _rounding(first, second)
    if paired:
        inputs.same_index(x=x, y=y)
        if second is None or len(second) != len(first):
            raise InputError("A paired test needs `x` and `y` of the same length.")
        first, second = first - second, None
    samples = [first] if second is None else [first, second]
    if not all(len(sample) for sample in samples):
        raise InputError("`x` and `y` must not be empty.")
    deviations = np.concatenate([_centred(sample) for sample in samples])
    spread = _varying("x - y" if paired else "x", deviations, len(deviations) - len(samples), rounding)

    def build(has_effect: bool) -> pm.Model:
        with pm.Model() as model:
            sigma = _noise("sigma", spread)
            effect = pm.Cauchy("delta", 0, width) * sigma if has_effect else 0.0
            if second is None:
                pm.Normal("x", null + effect, sigma, observed=first)
            else:
                centre = pm.Flat("centre", initval=second.mean())
                # Measured from the pooled mean, so that the centre and the effect are uncorrelated.
                share = len(first) / (len(first) + len(second))
                pm.Normal("x", centre + null + (1 - share) * effect, sigma, observed=first)
                pm.Normal("y", centre - share * effect, sigma, observed=second)
        return model

    return Rivals({"alternative": build(True), "null": build(False)}, ["log_sigma"] + ["centre"] * (second is not None))


def t_test_from_statistic(t: float, n: int, n2: int | None = None, *, scale: float = 0.5**0.5) -> Rivals:
    """`t_test` on made-up data that have this t statistic, which is all that the Bayes factor depends on."""
    sizes = [inputs.whole_number(name, size, 2) for name, size in (("n", n), ("n2", n2)) if size is not None]
    inputs.require("n", max(sizes), max(sizes) <= 50_000_000, "be at most 50 million")
    samples = [(s := np.linspace(-1, 1, size)) / s.std(ddof=1) for size in sizes]
    samples[0] += inputs.finite("t", t) * np.sqrt(sum(1 / size for size in sizes))
    return t_test(*samples, scale=scale)


def proportion_test(successes: int, trials: int, p: float = 0.5, *, scale: float = 0.5) -> Rivals:
    """logit(theta) ~ Logistic(logit(p), scale), against theta = p."""
    k, n, null = (
        inputs.whole_number("successes", successes, 0),
        inputs.whole_number("trials", trials, 0),
        inputs.finite("p", p),
    )
    inputs.require("successes", k, k <= n, "not exceed `trials`")
    inputs.require("p", null, (null > 0) & (null < 1), "lie strictly between 0 and 1")
    with pm.Model() as alternative:
        log_odds = pm.Logistic("log_odds", np.log(null / (1 - null)), inputs.positive("scale", scale))
        pm.Binomial("successes", n, pm.Deterministic("theta", pt.sigmoid(log_odds)), observed=float(k))
    with pm.Model() as fixed:
        pm.Binomial("successes", n, null, observed=float(k))
    return Rivals({"alternative": alternative, "null": fixed})


def contingency_test(table: Any, fixed: str = "rows", *, concentration: float = 1.0) -> Rivals:
    """Association against independence in a table of counts (Gûnel and Dickey 1974).

    `fixed` says which totals the design set in advance: "rows", "columns" or "total".
    """
    counts, a = (
        inputs.with_ndim("table", inputs.counts("table", table), 2),
        float(inputs.finite("concentration", concentration)),
    )
    inputs.require("concentration", a, a >= 1, "be at least 1")
    if fixed not in ("rows", "columns", "total") or min(counts.shape) < 2:
        raise InputError('`fixed` must be "rows", "columns" or "total", and `table` at least 2 × 2.')
    counts = counts.T if fixed == "columns" else counts
    rows, columns = counts.shape

    def build(is_associated: bool) -> pm.Model:
        with pm.Model() as model:
            # As the margin, then each row given its total; the joint Dirichlet factors in just that way.
            if fixed == "total":
                weight = columns * a if is_associated else columns * (a - 1) + 1
                pm.Multinomial(
                    "row_totals",
                    int(counts.sum()),
                    pm.Dirichlet("p_row", np.full(rows, weight)),
                    observed=counts.sum(1),
                )
            weights = np.full(counts.shape, a) if is_associated else np.full(columns, rows * (a - 1) + 1)
            pm.Multinomial("counts", counts.sum(1).astype(int), pm.Dirichlet("p", weights), observed=counts)
        return model

    return Rivals({"alternative": build(True), "null": build(False)})


def correlation_test(x: Any, y: Any, *, scale: float = 1 / 3) -> Rivals:
    """rho ~ Beta(1/scale, 1/scale) stretched over (−1, 1), against 0 (Ly, Verhagen and Wagenmakers 2016)."""
    inputs.same_index(x=x, y=y)
    data, shape = {"x": column("x", x), "y": column("y", y)}, 1 / inputs.positive("scale", scale)
    if len(data["x"]) != len(data["y"]) or len(data["x"]) < 3:
        raise InputError("`x` and `y` must have the same length, of at least 3.")
    spreads = {name: _varying(name, _centred(v), len(v) - 1, _rounding(v)) for name, v in data.items()}
    correlation = np.dot(*(_centred(data[name]) / sd for name, sd in spreads.items())) / (len(data["x"]) - 1)
    if _is_explained(data["y"], data["x"][:, None]) or abs(correlation) > 1 - 1e-12:
        raise InputError("`x` and `y` lie exactly on a line, so the Bayes factor is infinite.")

    def build(is_correlated: bool) -> pm.Model:
        with pm.Model() as model:
            sd_x, sd_y = (_noise(f"sigma_{name}", spread) for name, spread in spreads.items())
            mean_x, mean_y = (pm.Flat(f"mean_{name}", initval=values.mean()) for name, values in data.items())
            pm.Normal("x", mean_x, sd_x, observed=data["x"])
            if is_correlated:
                rho = pm.Deterministic("rho", 2 * pm.Beta("half_rho", shape, shape) - 1)
                mean_y, sd_y = mean_y + rho * sd_y / sd_x * (data["x"] - mean_x), sd_y * pt.sqrt(1 - rho**2)
            pm.Normal("y", mean_y, sd_y, observed=data["y"])
        return model

    return Rivals(
        {"alternative": build(True), "null": build(False)}, ["log_sigma_x", "log_sigma_y", "mean_x", "mean_y"]
    )


def _refuse_degenerate(names: list[str], design: Array, data: Array) -> None:
    if len(set(names)) < len(names) or not names:
        raise InputError("`predictors` must have at least one column, and none whose name is repeated.")
    for j, name in enumerate(names):
        if _root_mean_square(_centred(design[:, j])) <= _rounding(design[:, j]):
            raise InputError(f"The column {name!r} of `predictors` is constant. The intercept is added for you.")
        if j and _is_explained(design[:, j], design[:, :j]):
            raise InputError(f"The column {name!r} of `predictors` is repeated, or a combination of the others.")
    if _is_explained(data, design):
        raise InputError(
            "`predictors` give a perfect fit to `y`, to within rounding. With no noise left, the test is undefined."
        )


def regression_test(
    predictors: Any, y: Any, *, g: float | None = None, scale: float = 2**0.5 / 4, subsets: bool = False
) -> Rivals:
    """Regression against the intercept alone, with slopes ~ Normal(0, g sigma² (XᵀX)⁻¹) on centred predictors.

    By default g has the Zellner-Siow (JZS) prior InverseGamma(1/2, n scale²/2); a number gives Zellner's
    g-prior. With `subsets`, there is a model for each subset of the columns, for `Comparison.inclusion`.
    """
    inputs.same_index(predictors=predictors, y=y)
    design, data = inputs.finite("predictors", predictors), column("y", y)
    design = inputs.with_ndim("predictors", design[:, None] if design.ndim == 1 else design, 2)
    names = [
        str(name)
        for name in (
            predictors.columns if isinstance(predictors, pd.DataFrame) else (f"x{j}" for j in range(design.shape[1]))
        )
    ]
    if len(design) != len(data) or len(data) < len(names) + 2:
        raise InputError(
            f"`predictors` has shape {design.shape} and `y` {data.shape}; they need the same rows, "
            "two more than the columns."
        )
    centred = _centred(design)
    spread = _varying("y", _centred(data), len(data) - 1, _rounding(data))
    _refuse_degenerate(names, design, data)
    if subsets and len(names) > MAX_SUBSET_PREDICTORS:
        raise InputError(f"`subsets` takes up to {MAX_SUBSET_PREDICTORS} predictors, not {len(names)}.")

    def build(chosen: list[int]) -> pm.Model:
        with pm.Model(coords={"predictor": [names[j] for j in chosen]}) as model:
            mean, sigma = pm.Flat("intercept", initval=data.mean()), _noise("sigma", spread)
            if chosen:
                # On orthonormal predictors the prior is independent normals, which sample well.
                basis, triangle = np.linalg.qr(centred[:, chosen])
                ratio = (
                    pm.InverseGamma("g", 0.5, len(data) * inputs.positive("scale", scale) ** 2 / 2)
                    if g is None
                    else inputs.positive("g", g)
                )
                rotated = pm.Normal("rotated_slopes", 0, sigma * ratio**0.5, shape=len(chosen), initval=basis.T @ data)
                pm.Deterministic("slopes", np.linalg.inv(triangle) @ rotated, dims="predictor")
                mean = mean + basis @ rotated
            pm.Normal("y", mean, sigma, observed=data)
        return model

    shared = ["intercept", "log_sigma"]
    if not subsets:
        return Rivals({"alternative": build(list(range(len(names)))), "null": build([])}, shared)
    models = {}
    terms = {}
    for size in range(len(names), -1, -1):
        for chosen in combinations(range(len(names)), size):
            included = [names[j] for j in chosen]
            models[_model_name(included)] = build(list(chosen))
            terms[_model_name(included)] = included
    return Rivals(models, shared, terms)
