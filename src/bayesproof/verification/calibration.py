"""Calibration by simulation, for models with no formula to check against."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pymc as pm
from scipy import special, stats

from bayesproof import inputs
from bayesproof.analysis.comparison import prior_weights
from bayesproof.analysis.evidence import evidence_of
from bayesproof.analysis.parallel import run_all
from bayesproof.analysis.sampling import sample_declared
from bayesproof.bridge.estimator import Options
from bayesproof.errors import InputError, UnsupportedModelError
from bayesproof.graph.audit import audit
from bayesproof.graph.declared import Declared
from bayesproof.graph.draws import from_tree
from bayesproof.graph.editing import with_data
from bayesproof.graph.identity import Points
from bayesproof.graph.nuts import Settings
from bayesproof.graph.predictive import simulate
from bayesproof.graph.variables import element_names
from bayesproof.inputs import Array
from bayesproof.verification import sampled
from bayesproof.verification.report import Report
from bayesproof.verification.verify import read_rate

_RANKS = 100
_TOLERATED_FAILURES = 0.02
_NOTES_SHOWN = 8


def calibrate(
    model: Any = None,
    *,
    simulations: int = 200,
    simulate_from: Any = None,
    prior: Mapping[str, float] | Sequence[float] | None = None,
    false_alarm_rate: float = 0.001,
    executor: Executor | None = None,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> Report:
    """Simulate from the prior, fit, and see whether the answers are right on average.

    For one model, the true parameters' ranks among the draws must be uniform, and so must the true log
    likelihood's. For a dict of models, one is drawn with the weights `prior` for each simulation, and the
    posterior model probabilities must come true as often as they say. `simulate_from`, of the same
    form, makes the data in place of the model itself, to check one implementation against another.
    """
    count, rate = inputs.whole_number("simulations", simulations, at_least=20), read_rate(false_alarm_rate)
    sources = model if simulate_from is None else simulate_from
    job: Callable[..., Any]
    if isinstance(model, Mapping):
        if len(model) < 2 or not isinstance(sources, Mapping) or list(sources) != list(model):
            raise InputError("Give at least two models by name, and the same names in `simulate_from`.")
        weights = prior_weights(list(model), prior)
        job = partial(
            _one_choice,
            [Declared(m).model for m in model.values()],
            [_source(m) for m in sources.values()],
            weights,
        )
    else:
        job = partial(_one_rank, Declared(model).model, _source(sources))
    results = run_all(
        [partial(job, rng) for rng in inputs.generator(random_seed).spawn(count)],
        executor,
        "Simulating",
        progressbar,
    )
    errors = [result for result in results if isinstance(result, Exception)]
    done: list[Any] = [result for result in results if not isinstance(result, Exception)]
    if len(done) < 10:
        raise errors[0]
    notes: list[str] = []
    if isinstance(model, Mapping):
        tests, curves = _choice_tests(list(model), done)
        notes += _commonest_notes(list(model), done)
    else:
        tests, curves = _rank_tests(done)
    tables = sampled.judge(tests, rate)
    # No term of any statistic is further than 1 from its mean, which bounds what the lost fits could have done.
    lost = len(errors) / count
    for table in tables:
        could_fail = (table["sampled"] - table["exact"]).abs() + lost > table["detectable"]
        table.loc[could_fail & (table["status"] == "pass"), "status"] = "inconclusive"
    failures = [f"{len(errors)} of {count} fits failed, and are left out. The first: {errors[0]}"] if errors else []
    if lost > _TOLERATED_FAILURES:
        return Report.of(tables, rate, doubts=tuple(failures), notes=tuple(notes), curves=curves)
    return Report.of(tables, rate, notes=(*failures, *notes), curves=curves)


def _source(model: Any) -> pm.Model:
    declared = Declared(model)
    audit(declared, dict.fromkeys(declared.potentials, "prior"))  # Refuses an improper prior.
    if declared.potentials or any(declared.added_transforms(f) for f in declared.free):
        raise UnsupportedModelError(
            "Simulation ignores Potentials and added transforms, so it cannot calibrate this model."
        )
    if not declared.observed:
        raise InputError("The model has no observed variable to simulate.")
    return declared.model


def _one_rank(model: pm.Model, source: pm.Model, rng: np.random.Generator) -> dict[str, float]:
    truth, data = simulate(Declared(source), rng)
    declared = Declared(with_data(model, data))
    idata = sample_declared(declared, Settings(draws=500, chains=2), rng, progressbar=False, retry=False)
    # Thinned, as correlated draws would pile the ranks up at the ends.
    draws = declared.constrain(from_tree(declared, idata).reshape(-1, declared.size)[:: 1000 // _RANKS][: _RANKS - 1])
    if missing := draws.keys() - truth.keys():
        raise InputError(f"`simulate_from` lacks the variable `{min(missing)}`.")
    both: Points = {name: np.concatenate([truth[name][None], values]) for name, values in draws.items()}
    columns = {
        label: column
        for f in declared.free
        for label, column in zip(element_names(f.name, f.shape), both[f.name].reshape(_RANKS, -1).T, strict=True)
    }
    # Parameters' ranks alone would pass a fit that ignored the data.
    columns["log likelihood"] = np.sum(
        declared.evaluate_natural([declared.natural_terms[o.name].sum() for o in declared.observed], both),
        axis=0,
    )
    return {name: ((v[1:] < v[0]).sum() + rng.random() * (v == v[0]).sum()) / _RANKS for name, v in columns.items()}


def _rank_tests(results: list[dict[str, float]]) -> tuple[list[sampled.Tests], dict[str, Any]]:
    names, ranks = list(results[0]), np.array([list(result.values()) for result in results])
    count, gaps = len(ranks), stats.kstest(ranks, "uniform").statistic
    tests = [
        sampled.Tests("mean rank", names, 0.5, ranks.mean(0), (12 * count) ** -0.5, np.inf, against="simulations"),
        sampled.Tests(
            "spread of ranks",
            names,
            0.25,
            np.abs(ranks - 0.5).mean(0),
            (48 * count) ** -0.5,
            np.inf,
            against="simulations",
        ),
        sampled.Tests(
            "largest CDF gap",
            names,
            0.0,
            gaps,
            count**-0.5 / 2,
            None,
            against="simulations",
            limit=lambda share: 2 * count**0.5 * stats.kstwo.isf(share, count),
        ),
    ]
    return tests, {"ranks": {names[k]: ranks[:, k].tolist() for k in sorted(np.argsort(-gaps)[:6])}}


@dataclass(frozen=True)
class _Choice:
    """The model that made the data, and each model's posterior probability and the notes on its evidence."""

    true: int
    probabilities: Array
    notes: list[tuple[str, ...]]


def _one_choice(models: list[pm.Model], sources: list[pm.Model], weights: Array, rng: np.random.Generator) -> _Choice:
    chosen = int(rng.choice(len(models), p=weights))
    data = simulate(Declared(sources[chosen]), rng)[1]
    evidences = []
    for model in models:
        declared = Declared(with_data(model, data))
        evidences.append(evidence_of(declared, audit(declared, None), None, "auto", Options(effort=0.05), rng))
    probabilities = special.softmax(np.log(weights) + [evidence.log_evidence for evidence in evidences])
    return _Choice(chosen, probabilities, [evidence.notes for evidence in evidences])


def _commonest_notes(names: list[str], results: list[_Choice]) -> list[str]:
    counts = Counter(
        (name, note) for result in results for name, notes in zip(names, result.notes, strict=True) for note in notes
    )
    shown = [f"{name}, in {times} fit(s): {note}" for (name, note), times in counts.most_common(_NOTES_SHOWN)]
    return shown + [f"{len(counts) - len(shown)} rarer notes are left out."] * (len(counts) > len(shown))


def _choice_tests(names: list[str], results: list[_Choice]) -> tuple[list[sampled.Tests], dict[str, Any]]:
    """Given its stated probability p, a model is the true one with probability p, whatever else p is weighted by."""
    probability = np.array([result.probabilities for result in results])
    came_true = np.array([result.true for result in results])[:, None] == np.arange(len(names))
    tests, count = [], len(results)
    for check, weight in (
        ("how often true", np.ones_like(probability)),
        ("how often true, by confidence", 2 * probability - 1),
    ):
        # The extra unit keeps one surprise among near certainties from counting as many.
        error = np.sqrt((weight**2 * probability * (1 - probability)).sum(0) + 1) / count
        tests.append(
            sampled.Tests(
                check,
                names,
                (weight * probability).mean(0),
                (weight * came_true).mean(0),
                error,
                np.inf,
                against="simulations",
            )
        )
    shown = range(1 if len(names) == 2 else len(names))
    return tests, {
        "choices": {
            names[k]: {"probability": probability[:, k].tolist(), "true": came_true[:, k].tolist()} for k in shown
        }
    }
