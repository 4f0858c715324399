"""From a claim that fails to the parameter or constant at fault, its right value, and the likely slip."""

from collections.abc import Callable, Iterator
from itertools import combinations
from typing import Any

import numpy as np
from scipy import optimize, special

from bayesproof.conjugate.special import LOG_2PI
from bayesproof.errors import BayesproofError
from bayesproof.graph.declared import Declared
from bayesproof.graph.distributions import Distribution, as_distribution
from bayesproof.graph.identity import Points
from bayesproof.graph.likelihoods import standard_form, total
from bayesproof.graph.variables import family
from bayesproof.inputs import Array
from bayesproof.verification.report import Finding

# What people call SciPy's parameters.
_NAMES = {
    "beta": {"a": "alpha", "b": "beta"},
    "betabinom": {"a": "alpha", "b": "beta"},
    "betanbinom": {"a": "alpha", "b": "beta"},
    "gamma": {"a": "shape"},
    "invgamma": {"a": "shape"},
    "lomax": {"c": "shape"},
    "norm": {"loc": "mean", "scale": "sd"},
    "pareto": {"b": "shape"},
}
_REAL = ("loc", "mean", "mu")
_CONSTANTS = {
    "Binomial": "the binomial coefficient",
    "NegBinomial": "the binomial coefficient",
    "Multinomial": "the multinomial coefficient",
    "Poisson": "the factor 1/x!",
    "LogNormal": "the Jacobian 1/x",
    "Pareto": "the factor 1/x",
}


def _close(a: float, b: float, scale: float = 0.0) -> bool:
    return bool(abs(a - b) <= 2e-5 * max(abs(b), scale))


def right_and_got(got: float, right: float) -> str:
    """Both values, to enough digits to tell them apart."""
    digits = (
        int(np.clip(2 - np.log10(abs(got - right) / max(abs(got), abs(right), 1e-300) + 1e-15), 6, 15))
        if np.isfinite(got - right)
        else 6
    )
    return f"should be {right:.{digits}g}, got {got:.{digits}g}"


def _value_slip(name: str, got: float, right: float, others: list[tuple[float, float]], n: int) -> str | None:
    if any(_close(got, b) and _close(a, right) for a, b in others):
        return "two parameters swapped"
    gap, is_real = got - right, name in _REAL
    if abs(gap) < 1e-4 * abs(right) and not (_close(abs(gap), 1) or _close(abs(gap), 0.5)):
        return None
    slips = [(not is_real and _close(got * right, 1), "a rate taken for a scale, or the reverse")]
    if right > 0 and got > 0 and not is_real:
        slips += [
            (_close(got, right**2), "a variance given for a standard deviation"),
            (_close(got**2, right), "a standard deviation given for a variance"),
            (_close(got * right**2, 1), "a precision given for a standard deviation"),
        ]
    slips += [
        (_close(gap, -1), "n − 1 for n, or a count that is one short"),
        (_close(gap, 1), "n + 1 for n, or a count that is one over"),
        (_close(gap, -0.5), "(n − 1)/2 for n/2"),
        (_close(gap, 0.5), "(n + 1)/2 for n/2"),
        (
            n > 1
            and any(_close(got**k * (n - 1), right**k * n) or _close(got**k * n, right**k * (n - 1)) for k in (1, 2)),
            "n − 1 for n",
        ),
        (_close(gap, n / 2), "n for n/2"),
        (_close(got, 2 * right) or _close(2 * got, right), "a lost factor of 2"),
        (_close(got, -right), "a wrong sign"),
    ]
    return next((slip for matches, slip in slips if matches), None)


class _Family:
    """A claimed distribution's parameters as one vector that can be varied freely."""

    def __init__(self, claimed: Distribution, summarise: Callable[[Distribution, Array], Array]) -> None:
        self.claimed, self._summarise = claimed, summarise
        values = {name: np.asarray(value, float) for name, value in claimed.parameters.items()}
        self.entries = [
            (name, index)
            for name, value in values.items()
            for index in np.ndindex(value.shape)
            if len(index) < 2 or index[0] <= index[1]
        ]
        self.values, self.start = values, np.array([values[name][index] for name, index in self.entries])

    def summary(self, vector: Array, rows: Array) -> Array:
        values = {name: value.copy() for name, value in self.values.items()}
        for (name, index), x in zip(self.entries, vector, strict=True):
            values[name][index] = values[name][index[::-1]] = x
        try:
            remade = self.claimed.remake(**{k: v[()] for k, v in values.items()})  # type: ignore[misc]
            return self._summarise(as_distribution(remade, ""), rows)
        except (ValueError, np.linalg.LinAlgError, BayesproofError):
            return np.full(len(rows), np.nan)

    def guesses(self, chosen: list[int], rows: Array) -> Iterator[Array]:
        """The claim itself, then what the usual slips would have made of it, for when it is far off."""
        got = self.start[chosen]
        yield got
        with np.errstate(all="ignore"):
            yield from (1 / got, np.sqrt(got), got**2, got**-0.5, got[::-1], got + 1, np.abs(got) + 1)
        inverses = {name: np.linalg.pinv(value) if value.ndim == 2 else value for name, value in self.values.items()}
        yield np.array([inverses[self.entries[i][0]][self.entries[i][1]] for i in chosen])
        if rows.ndim == 1:
            yield np.where([self.entries[i][0] in _REAL for i in chosen], np.median(rows), got)
            yield np.where([self.entries[i][0] == "scale" for i in chosen], np.abs(rows).min(), got)

    def fit(self, chosen: list[int], rows: Array, misfit: Callable[[Array], Array], tolerance: float) -> Array | None:
        """Values of the chosen entries that bring the misfit within tolerance, if there are any."""
        is_free = np.array([self.entries[i][0] in _REAL or len(set(self.entries[i][1])) > 1 for i in chosen])

        def vector(step: Array, guess: Array) -> Array:
            full = self.start.copy()
            full[chosen] = np.where(is_free, guess + step * (np.std(rows) + 1e-300), guess * np.exp(step.clip(-50, 50)))
            return full

        def residuals(step: Array, guess: Array) -> Array:
            return np.nan_to_num(misfit(self.summary(vector(step, guess), rows)), nan=1e30, posinf=1e30, neginf=-1e30)

        zero = np.zeros(len(chosen))
        usable = [g for g in self.guesses(chosen, rows) if np.isfinite(g).all()]
        for guess in sorted(usable, key=lambda g: np.abs(residuals(zero, g)).max())[:2]:
            found = optimize.least_squares(
                residuals, zero, args=(guess,), xtol=1e-15, ftol=1e-13, gtol=None, max_nfev=60, x_scale="jac"
            )
            if np.abs(found.fun).max() <= tolerance:
                return vector(found.x, guess)
        return None


def diagnose_distribution(
    part: str,
    variable: str,
    claimed: Distribution,
    rows: Array,
    truth: Array,
    tolerance: float,
    n: int,
    is_normalised: bool,
) -> list[Finding]:
    """Refit the claimed family to the true log density at `rows`, changing as few parameters as will do."""
    kept = np.isfinite(truth)
    rows, truth = rows[kept], truth[kept]

    def misfit(values: Array) -> Array:
        return values - truth - (0 if is_normalised else np.mean(values - truth))

    if claimed.remake is not None and len(rows):
        most = len(rows) if is_normalised else len(rows) - 2
        if findings := _fewest_changes(
            part, variable, _Family(claimed, Distribution.total), rows, misfit, tolerance, n, most
        ):
            return findings
    with np.errstate(invalid="ignore"):
        residual = truth - claimed.total(rows) if len(rows) else truth
    text = f"The {part} of `{variable}` is wrong" + (f", and no {claimed.family} is right." if claimed.remake else ".")
    return [diagnose_residual(part, {variable: rows}, residual, tolerance, text)]


def _fewest_changes(
    part: str,
    variable: str,
    fitted: _Family,
    rows: Array,
    misfit: Callable[[Array], Array],
    tolerance: float,
    n: int,
    most: int,
) -> list[Finding]:
    groups = [[i for i, (name, _) in enumerate(fitted.entries) if name == key] for key in fitted.values]
    for subset in (subset for count in range(len(groups)) for subset in combinations(groups, count + 1)):
        chosen = [i for group in subset for i in group]
        with np.errstate(all="ignore"):
            right = fitted.fit(chosen, rows, misfit, tolerance) if len(chosen) <= min(most, 40) else None
        if right is not None and (findings := _parameter_findings(part, variable, fitted, right, n)):
            return findings
    return []


def _parameter_findings(part: str, variable: str, fitted: _Family, right: Array, n: int) -> list[Finding]:
    with np.errstate(invalid="ignore"):
        errors = np.where(right == fitted.start, 0, np.abs(right - fitted.start) / np.maximum(np.abs(right), 1e-300))
    wrong = np.flatnonzero(errors > max(1e-5 * errors.max(), 1e-10) if errors.max() < 1 else errors > 1e-6)
    pairs, kind, findings = [(fitted.start[i], right[i]) for i in wrong], fitted.claimed.family, []
    label = f"The predictive of `{variable}`" if part == "predictive" else f"`{variable}`"
    for i in wrong[np.argsort(-errors[wrong], kind="stable")][:4]:
        (key, index), got, value = fitted.entries[i], float(fitted.start[i]), float(right[i])
        name, extra = _NAMES.get(kind, {}).get(key, key), ""
        if (kind, key) == ("gamma", "scale") and got:
            name, extra, got, value = (
                "rate",
                f" (SciPy's scale {right_and_got(got, value)})",
                1 / got,
                1 / value,
            )
        slip = _value_slip(name, got, value, [p for p in pairs if p[0] != fitted.start[i]], n)
        name += f"[{', '.join(map(str, index))}]" if index else ""
        findings.append(
            Finding(part, variable, f"{label}: {name} {right_and_got(got, value)}{extra}.", name, got, value, slip)
        )
    return findings


def diagnose_residual(part: str, points: Points, residual: Array, tolerance: float, text: str) -> Finding:
    """Name the term that the claimed log density lacks, if it is a simple one."""
    only = next(iter(points)) if len(points) == 1 else None
    if not np.isfinite(residual).all() or not len(residual):
        return Finding(part, only, f"{text} It is zero or undefined where the model's density is not, or the reverse.")
    terms: dict[tuple[str, str], Array] = {}
    with np.errstate(all="ignore"):
        for name, x in points.items():
            shapes = {"log({})": np.log(x), "{}": x, "{}²": x**2, "1/{}": 1 / x, "log(1 − {})": np.log1p(-x)}
            terms |= {
                (name, form.format(name)): v.reshape(len(x), -1).sum(1)
                for form, v in shapes.items()
                if np.isfinite(v).all()
            }
    scalars = {name: x for name, x in points.items() if x.ndim == 1}
    for (a, x), (b, y) in ((p, q) for p in scalars.items() for q in scalars.items() if p[0] != q[0]):
        terms |= {(a, f"{b}·{a}"): x * y, (a, f"{b}·{a}²"): x**2 * y}
    for keys in (keys for count in (1, 2, 3) if len(terms) < 30 or count < 3 for keys in combinations(terms, count)):
        design = np.column_stack([np.ones(len(residual)), *(terms[key] for key in keys)])
        weights = np.linalg.lstsq(design, residual)[0]
        if len(residual) > len(keys) + 2 and np.abs(design @ weights - residual).max() <= 10 * tolerance:
            lacking = " ".join(
                f"{'+−'[int(w < 0)]} {abs(w):.6g}·{key[1]}" for w, key in zip(weights[1:], keys, strict=True)
            )
            is_jacobian = all(
                key[1].startswith("log") and _close(abs(w), 1) for w, key in zip(weights[1:], keys, strict=True)
            )
            slip = "a lost Jacobian, or an exponent that is off by one" if is_jacobian else None
            return Finding(
                part, keys[-1][0], f"{text} Its log density lacks the term {lacking}.", keys[-1][1], slip=slip
            )
    return Finding(part, only, text)


def _data_constants(declared: Declared) -> Iterator[tuple[float, str]]:
    n = sum(o.data.size for o in declared.observed)
    yield -n * LOG_2PI / 2, "the factor (2π)^(−n/2)"
    for o in declared.observed:
        kind, form = family(o.rv), standard_form(declared, o)
        if form is not None:
            yield (
                total(form.constant(), form.shape),
                _CONSTANTS.get(kind, "the part of the likelihood that depends on the data alone"),
            )
        if kind in ("Bernoulli", "Categorical"):
            counts = np.unique(o.data, return_counts=True)[1]
            coefficient = special.gammaln(o.data.size + 1) - special.gammaln(counts + 1).sum()
            yield (
                float(coefficient),
                f"the {'binomial' if kind == 'Bernoulli' else 'multinomial'} coefficient, "
                "which belongs to counts and not to a sequence",
            )
        elif o.data.dtype.kind == "f" and (o.data > 0).all():
            yield -float(np.log(o.data).sum()), "the Jacobian 1/x"
    yield -LOG_2PI / 2, "one factor (2π)^(−1/2)"
    yield float(np.log(2)), "a factor of 2"
    yield n * float(np.log(2)) / 2, "a factor 2^(n/2)"


def diagnose_constant(
    declared: Declared, got: float, right: float, tolerance: float, posterior_is_right: bool
) -> Finding:
    lead = "The posterior is right, but its constant is not: the" if posterior_is_right else "The"
    slips: list[tuple[Any, str]] = []
    with np.errstate(all="ignore"):
        for constant, name in _data_constants(declared):
            if abs(constant) > 10 * tolerance:
                slips += [
                    (right - constant, f"the loss of {name}"),
                    (right + constant, f"one too many of {name}"),
                ]
        slips += [
            (-right, "a wrong sign"),
            (np.exp(right), "the evidence itself, not its log"),
            (right / np.log(10), "a log to base 10"),
        ]
    slip = next((name for value, name in slips if abs(value - got) <= 3 * tolerance + 1e-12 * abs(right)), None)
    text = f"{lead} log evidence {right_and_got(got, right)} (off by {got - right:.6g})."
    return Finding("constant", None, text, "log_evidence", got, right, slip)


def diagnose_mass(variable: str, log_mass: float, tolerance: float) -> Finding:
    """For a function that is not normalised: `variable`'s posterior, or the joint one if that is ""."""
    subject = f"The function for `{variable}`" if variable else "`log_density`"
    halves = 2 * log_mass / LOG_2PI
    is_two_pi = abs(halves) > 0.5 and abs(halves - np.rint(halves)) < 3 * tolerance
    text = f"{subject} has the wrong constant: the log of its integral {right_and_got(log_mass, 0.0)}."
    slip = "a wrong power of 2π" if is_two_pi else None
    return Finding("constant", variable or None, text, "log mass", log_mass, 0.0, slip)


def diagnose_value(part: str, variable: str, got: float, right: float, n: int) -> Finding:
    text = f"The MAP estimate of `{variable}` " + (
        "does not exist." if np.isnan(right) else f"{right_and_got(got, right)}."
    )
    return Finding(part, variable, text, part, got, right, _value_slip("mean", got, right, [], n))


def uniformity_features(claimed: Distribution, values: Array, is_periodic: bool) -> Array:
    """(point, feature) Legendre polynomials of the CDF. Under the right marginal their means are all zero."""
    with np.errstate(all="ignore"):
        uniform = 2 * claimed.marginals.cdf(values).reshape(len(values), -1) - 1
    if is_periodic:
        # The CDF of an angle jumps where the circle is cut, and a grid needs functions that do not.
        turns = np.pi * uniform[..., None] * [1, 2]
        return np.concatenate([np.sin(turns), np.cos(turns)], axis=-1).reshape(len(values), -1)
    return np.polynomial.legendre.legvander(uniform, 4)[..., 1:].reshape(len(values), -1)


def diagnose_by_fit(
    variable: str, claimed: Distribution, values: Array, weights: Array, tolerance: float, is_periodic: bool
) -> list[Finding]:
    """Where the true marginal is known only as weighted points: refit the family until its CDF is uniform on them."""
    if claimed.remake is not None and values.ndim == 1:
        fitted = _Family(claimed, lambda one, rows: weights @ uniformity_features(one, rows, is_periodic))
        if findings := _fewest_changes("posterior", variable, fitted, values, lambda moments: moments, tolerance, 0, 3):
            return findings
    return [Finding("posterior", variable, f"The posterior of `{variable}` is wrong.")]
