"""Sample a model, check the draws, and sample better if they fail."""

import warnings
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from pymc.sampling.mcmc import assign_step_methods
from pymc.step_methods import NUTS
from pytensor.graph.traversal import toposort
from scipy import special

from bayesproof import chains, inputs
from bayesproof.errors import BadDrawsError, ConvergenceWarning, InputError, UnsupportedModelError
from bayesproof.graph import coordinates, symmetry
from bayesproof.graph.certificate import certify, with_fallback
from bayesproof.graph.compiling import compiling
from bayesproof.graph.declared import Declared
from bayesproof.graph.density import Density
from bayesproof.graph.draws import from_tree, statistic, to_tree
from bayesproof.graph.faults import explain_impossible
from bayesproof.graph.interpret import is_foreign, values_or_nan
from bayesproof.graph.nuts import Settings, run_nuts
from bayesproof.graph.power_tails import with_short_tails
from bayesproof.graph.predictive import with_summed_drawn
from bayesproof.graph.probes import possible_point
from bayesproof.graph.reference import total
from bayesproof.graph.scales import rescaled
from bayesproof.graph.walls import inside_walls
from bayesproof.inputs import Array

MAX_STORED_VALUES = 500_000_000
_MAX_SLICED = 10
#: In coordinates that suit them, so few parameters need no more than 2^SHORT_DEPTH steps a draw.
_FEW_PARAMETERS, SHORT_DEPTH = 30, 7


def sample(
    model: Any = None,
    *,
    draws: int = 1000,
    chains: int = 4,
    tune: int | None = None,
    target_accept: float = 0.8,
    retry: bool = True,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> xr.DataTree:
    """Draw from the posterior by NUTS, or by PyMC's step methods if the model has no gradient.

    Discrete variables with few enough states are summed out for NUTS, and then drawn exactly.
    The compiled model is reused by any later one of the same structure. If the draws diverge or
    mix badly, and `retry` is on, sampling is repeated with smaller steps, in better coordinates or by slices.
    A fault that remains gives a `ConvergenceWarning`, and is kept in the posterior's `convergence`
    attribute. Unconstrained values are in the group `unconstrained_posterior`.
    """
    settings = Settings(
        draws=inputs.whole_number("draws", draws, at_least=8),
        chains=inputs.whole_number("chains", chains, at_least=1),
        tune=Settings.tune if tune is None else inputs.whole_number("tune", tune, at_least=1),
        target_accept=float(inputs.probabilities("target_accept", inputs.positive("target_accept", target_accept))),
    )
    idata = sample_declared(Declared(model), settings, inputs.generator(random_seed), progressbar, retry)
    if (fault := idata["posterior"].attrs["convergence"]) != "ok":
        warnings.warn(f"These draws cannot be trusted: {fault}.", ConvergenceWarning, stacklevel=2)
    return idata


def sample_declared(
    declared: Declared, settings: Settings, rng: np.random.Generator, progressbar: bool, retry: bool = True
) -> xr.DataTree:
    if not declared.free:
        raise InputError(
            "The model has no free variable, so there is nothing to sample. `evidence` gives its likelihood."
        )
    if settings.chains * (settings.draws + settings.tune) * declared.size > MAX_STORED_VALUES:
        raise InputError(
            f"That is more than {MAX_STORED_VALUES:,} values (chains × iterations × parameters). Ask for fewer draws."
        )

    def certified_run(density: Density) -> Run | None:
        run = converge(density, settings, rng, progressbar, retry)
        if run is not None:
            certify(run.density, run.rows)
        return run

    plain = Density.of(declared)
    run = None if any(f.is_discrete for f in plain.free) else with_fallback(plain, certified_run)
    if run is None:
        return _checked_against_sums(plain, sample_by_pymc(declared, settings, rng, progressbar), rng)
    # So many divergences mean a wall that leans across the coordinates. Slices need no smoothness.
    if retry and run.statistics["diverging"].mean() > 0.2 and declared.size <= _MAX_SLICED and not plain.summed:
        start = declared.constrain(run.density.to_model(run.draws[:1, -1]))
        options = {"step": pm.Slice(model=declared.model), "initvals": {k: v[0] for k, v in start.items()}}
        return sample_by_pymc(declared, settings, rng, progressbar, **options)
    rows, shares = with_summed_drawn(declared, run.density.summed, run.density.to_model(run.rows), rng)
    values, statistics = rows.reshape(settings.chains, settings.draws, -1), dict(run.statistics)
    # As PyMC reports it: the density of the model's own unconstrained values.
    statistics["logp"] = statistics["logp"] + (shares - run.density.log_jacobian_at(run.rows)).reshape(values.shape[:2])
    fault = convergence_fault(declared, values, statistics["diverging"])
    attrs = {
        "inference_library": "bayesproof",
        "tuning_steps": run.settings.tune,
        "target_accept": run.settings.target_accept,
    }
    return to_tree(
        declared,
        values,
        statistics,
        attrs | {"convergence": fault or "ok", "changes": " ".join(run.density.changes)},
    )


def _checked_against_sums(plain: Density, idata: xr.DataTree, rng: np.random.Generator) -> xr.DataTree:
    """PyMC's chains all start in one discrete state. If none can leave it they agree, but exact draws do not."""
    attrs = idata["posterior"].attrs
    if plain.summed and attrs["convergence"] == "ok":
        values = from_tree(plain.declared, idata)
        exact, _ = with_summed_drawn(plain.declared, plain.summed, values.reshape(-1, values.shape[-1]), rng)
        both = np.concatenate([values, exact.reshape(values.shape)])
        attrs["convergence"] = convergence_fault(plain.declared, both, None) or "ok"
    return idata


def sample_by_pymc(
    declared: Declared, settings: Settings, rng: np.random.Generator, progressbar: bool, **options: Any
) -> xr.DataTree:
    if "initvals" not in options and (error := explain_impossible(declared)):
        output = total(list(declared.terms.values()))
        start = possible_point(declared, lambda rows: values_or_nan(output, declared.given, declared.split(rows)))
        if start is None:
            raise error
        options["initvals"] = {name: values[0] for name, values in declared.constrain(start[None]).items()}
    if "step" not in options and NUTS in assign_step_methods(declared.model)[1]:
        options["nuts"] = {"target_accept": settings.target_accept}
    run = partial(
        pm.sample,
        settings.draws,
        # PyMC's own step methods adapt more slowly than nutpie's.
        tune=1000 if settings.tune == Settings.tune else settings.tune,
        chains=settings.chains,
        cores=1,
        model=declared.model,
        random_seed=rng,
        progressbar=progressbar,
        quiet=not progressbar,
        compute_convergence_checks=False,
        idata_kwargs={"include_transformed": True},
        **options,
    )
    try:
        idata = compiling(run)
    except (IndexError, ValueError) as error:
        if any(is_foreign(node.op) for node in toposort(list(declared.terms.values()))):
            raise
        raise UnsupportedModelError(
            f"PyMC's sampler failed: {str(error).partition('\n')[0]}. It also tries values outside a discrete "
            "variable's support, so use `switch` or `clip` where such a variable sets an index or a length."
        ) from error
    if idata["posterior"].sizes["chain"] < settings.chains or idata["posterior"].sizes["draw"] < settings.draws:
        raise KeyboardInterrupt
    fault = convergence_fault(declared, from_tree(declared, idata), statistic(idata, "diverging"))
    posterior = idata["posterior"].to_dataset().assign_attrs(convergence=fault or "ok")
    if transformed := [f.value_name for f in declared.free if f.transform and f.value_name in posterior]:
        idata["unconstrained_posterior"] = posterior[transformed]
    idata["posterior"] = posterior.drop_vars(transformed)
    return idata


def convergence_fault(declared: Declared, values: Array, diverging: Array | None) -> str | None:
    """What is wrong with (chain, draw, value) draws of the model, if anything."""
    values = values.copy()
    for free in declared.free:
        if "circular" in free.transform_names:
            values[..., free.columns] = np.sin(values[..., free.columns] + 1)
    return fault_of_draws(values, declared.column_names, diverging)


def fault_of_draws(draws: Array, names: list[str], diverging: Array | None) -> str | None:
    # Among many parameters some will look bad by chance, so the limit on R-hat grows with their number.
    freedom, effective = 2 * len(draws) - 1, min(100, draws.shape[1] / 10)
    max_rhat = np.sqrt(1 + special.chdtri(freedom, 1e-4 / len(names)) / freedom / effective)
    if fault := chains.Mixing.of(draws).fault(names, min(max_rhat, 1.1), min_ess=100):
        return fault
    return divergence_fault(diverging)


def divergence_fault(diverging: Array | None) -> str | None:
    if diverging is not None and diverging.mean() > 0.001:
        return f"{diverging.sum()} of {diverging.size} transitions diverged"
    return None


def prepared(density: Density, also_random: bool = False, rows: Array | None = None) -> Density:
    """The coordinates to begin with."""
    density = coordinates.in_prior_units(density)
    return coordinates.compressed_tails(density, coordinates.sparse_variables(density.declared, also_random), rows)


def smoothed(density: Density, rows: Array, also_random: bool = False) -> tuple[Density, Array]:
    """Coordinates with no long tails and no walls near these rows of the model's values; and the rows in them."""
    density = prepared(density, also_random, rows)
    return inside_walls(density, density.from_model(rows))


@dataclass(frozen=True)
class Run:
    """(chain, draw, parameter) draws, in the coordinates of `density`."""

    density: Density
    settings: Settings
    draws: Array
    statistics: dict[str, Array]

    @property
    def rows(self) -> Array:
        return np.concatenate(self.draws)

    @cached_property
    def folded(self) -> symmetry.Folding:
        return symmetry.fold(self.density, self.draws)

    @cached_property
    def mixing_fault(self) -> str | None:
        """Chains that differ only by their labelling are as good as they can be."""
        names = self.density.names
        fault = fault_of_draws(self.draws, names, None)
        # Draws that cannot be folded rule out an evidence, but not another attempt at sampling.
        with suppress(UnsupportedModelError, BadDrawsError):
            return fault and fault_of_draws(self.folded.draws, names, None)
        return fault

    def covers(self, other: "Run") -> bool:
        """Whether its draws reach each chain of the other run that stayed where the density is as high as theirs."""
        middles = self.density.from_model(other.density.to_model(np.median(other.draws, axis=1)))
        is_high = self.density.compiled(middles)[0] > self.statistics["logp"].min()
        is_inside = ((middles >= self.draws.min((0, 1))) & (middles <= self.draws.max((0, 1)))).all(1)
        return bool((is_inside | ~is_high).all())

    @property
    def divergences(self) -> int:
        return int(self.statistics["diverging"].sum())

    @property
    def is_slow(self) -> bool:
        return bool(self.statistics["maxdepth_reached"].mean() > 0.1)


def converge(
    plain: Density, settings: Settings, rng: np.random.Generator, progressbar: bool, retry: bool = True
) -> Run | None:
    """The first run that passes the checks, or else the best; None if there is no gradient to follow."""

    def attempt(density: Density, settings: Settings) -> Run:
        return Run(density, settings, *run_nuts(density.compiled, density.starts(rng), settings, rng, progressbar))

    def badness(run: Run) -> tuple[bool, int, bool]:
        return bool(run.mixing_fault), run.divergences, run.is_slow

    if not plain.free:
        (value,), shape = plain.evaluate(np.empty((1, 0))), (settings.chains, settings.draws)
        statistics = {"logp": np.full(shape, value), "diverging": np.zeros(shape, bool)}
        return Run(plain, settings, np.empty((*shape, 0)), statistics) if np.isfinite(value) else None
    first = prepared(plain)
    if not first.compiled.has_gradient:
        return None
    try:
        best = attempt(first, settings)
    except InputError:
        # Summing over an impossible state leaves the density finite, but not its gradient.
        if len(plain.free) < len(plain.declared.free):
            return None
        raise
    # A run this short cannot pass, whatever is done.
    if not retry or settings.draws * settings.chains < 400:
        return best
    # Chains can miss the neck of a funnel with no symptom at all, so this remedy does not wait for one.
    for density, changed in _other_coordinates(plain, best):
        best = min(
            attempt(density, changed),
            best,
            key=lambda run: (bool(run.mixing_fault), run.divergences > 4 + best.divergences),
        )
    # Chains that reach the end of a long tail may diverge there, and yet are better than those that fall short.
    if (density := with_short_tails(best.density, best.rows)) is not best.density:
        best = attempt(density, _careful(best))
    for remedy in (_decorrelated, _smaller_steps, _smaller_steps):
        if not any(badness(best)):
            break
        for density, changed in remedy(plain, best):
            try:
                previous, again = best, attempt(density, changed)
            except BadDrawsError:
                # nutpie can fail to adapt, and the earlier draws may yet serve.
                continue
            # Decorrelated chains all begin in one mode, and would agree by leaving the others out.
            if remedy is not _decorrelated or again.covers(previous):
                best = min(best, again, key=badness)
            # Walls make divergences at any step size.
            if remedy is _smaller_steps and best.divergences > previous.divergences / 2:
                return best
    return best


def _careful(run: Run) -> Settings:
    """The settings for a retry. One that does not cure a stall is kept from costing as much as the stall."""
    settings = run.settings
    depth = SHORT_DEPTH if run.is_slow and run.draws.shape[-1] <= _FEW_PARAMETERS else settings.maxdepth
    return replace(
        settings, tune=max(settings.tune, 1000), target_accept=max(settings.target_accept, 0.9), maxdepth=depth
    )


def _other_coordinates(plain: Density, run: Run) -> Iterator[tuple[Density, Settings]]:
    rows = run.density.to_model(run.rows)
    is_bad = bool(run.divergences > 2 or run.mixing_fault)
    density = rescaled(plain, rows, is_bad)
    if density is not plain or is_bad or coordinates.with_long_tails(plain.declared, rows):
        density = smoothed(density, rows, also_random=is_bad)[0]
        if density.changes != run.density.changes:
            yield density, _careful(run)


def _decorrelated(plain: Density, run: Run) -> Iterator[tuple[Density, Settings]]:
    if (run.mixing_fault or run.is_slow) and run.draws.shape[-1] <= coordinates.MAX_WHITENED:
        best = np.unravel_index(run.statistics["logp"].argmax(), run.draws.shape[:2])
        density = coordinates.whitened(run.density, run.draws[best])
        yield (
            density,
            replace(_careful(run), adaptation="low_rank" if density is run.density else "diag"),
        )


def _smaller_steps(plain: Density, run: Run) -> Iterator[tuple[Density, Settings]]:
    if run.divergences:
        yield (
            run.density,
            replace(_careful(run), target_accept=1 - (1 - run.settings.target_accept) / 4),
        )
