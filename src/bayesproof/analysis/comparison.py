"""Bayes factors and posterior model probabilities."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import pairwise
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from bayesproof import inputs
from bayesproof.analysis.evidence import evidence_of
from bayesproof.analysis.inclusion import inclusion_table, terms_in_name
from bayesproof.analysis.parallel import run_all
from bayesproof.analysis.same_data import check_same_data, transformed_models
from bayesproof.bridge.estimator import Options
from bayesproof.conjugate.distributions import mixture
from bayesproof.display import Displayed
from bayesproof.errors import IncomparableError, InputError, naming
from bayesproof.graph.audit import Audit, audit, improper_signature
from bayesproof.graph.dataset import describe_data
from bayesproof.graph.declared import Declared
from bayesproof.inputs import Array
from bayesproof.results import OPTIONAL, Dataset, Evidence

# Jeffreys' grades, by the least Bayes factor that earns each.
_GRADES = ((100, "decisive"), (30, "very strong"), (10, "strong"), (3, "moderate"), (0, "weak"))


@dataclass(frozen=True, repr=False, eq=False)
class Comparison(Displayed):
    """Models of the same data, weighed against each other."""

    #: Under `shared_improper` these are known only up to one common constant.
    _evidences: Mapping[str, Evidence]
    prior: Mapping[str, float]
    shared_improper: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()
    #: Each model's terms, where whatever built the models gave them.
    terms: Mapping[str, tuple[str, ...]] = field(default_factory=dict, metadata=OPTIONAL)

    def __post_init__(self) -> None:
        for name, evidence in self._evidences.items():
            if not evidence.log_evidence < np.inf:
                raise InputError(f"Model {name!r} has a log evidence of {evidence.log_evidence}.")
        if not any(e.log_evidence > -np.inf and self.prior[name] for name, e in self._evidences.items()):
            raise InputError(
                "The data are impossible under every model that has prior weight. Add one that allows them."
            )

    @property
    def evidences(self) -> Mapping[str, Evidence]:
        if self.shared_improper:
            raise IncomparableError("Under improper priors only Bayes factors exist, not evidences.")
        return self._evidences

    def _get(self, name: str) -> Evidence:
        if name not in self._evidences:
            raise InputError(f"There is no model {name!r}; the models are {list(self._evidences)}.")
        return self._evidences[name]

    def log_bayes_factor(self, a: str, b: str) -> float:
        """In favour of `a`."""
        if self._get(a).log_evidence == self._get(b).log_evidence == -np.inf:
            raise IncomparableError(
                f"The data are impossible under both {a!r} and {b!r}, so they have no Bayes factor."
            )
        return float(self._get(a).log_evidence - self._get(b).log_evidence)

    def log_bayes_factor_se(self, a: str, b: str) -> float:
        return 0.0 if self._get(a) is self._get(b) else float(np.hypot(self._get(a).se, self._get(b).se))

    @property
    def table(self) -> pd.DataFrame:
        """A row for each model, the most probable first. Bayes factors are against that model."""
        names = list(self._evidences)
        logs, errors = np.array([(e.log_evidence, e.se) for e in self._evidences.values()]).T
        prior = np.array([self.prior[name] for name in names])
        with np.errstate(divide="ignore"):
            log_posterior = special.log_softmax(logs - logs.max() + np.log(prior))
        probability = np.exp(log_posterior)
        best = names[int(log_posterior.argmax())]
        probability_se = probability * np.sqrt(
            (_sum_of_others(probability) * errors) ** 2 + _sum_of_others((probability * errors) ** 2)
        )
        table = pd.DataFrame(
            {
                "log_evidence": np.nan if self.shared_improper else logs,
                "se": errors,
                "method": [e.method for e in self._evidences.values()],
                "log_bayes_factor": [self.log_bayes_factor(name, best) for name in names],
                "log_bayes_factor_se": [self.log_bayes_factor_se(name, best) for name in names],
                "prior_probability": prior,
                "probability": probability,
                "probability_se": probability_se,
            },
            index=pd.Index(names, name="model", tupleize_cols=False),
        )
        return table.iloc[np.argsort(-log_posterior, kind="stable")]

    @property
    def interpretation(self) -> str:
        """One sentence on the two models that predict the data best."""
        first, second = sorted(self._evidences, key=lambda name: -self._evidences[name].log_evidence)[:2]
        log_factor = self.log_bayes_factor(first, second)
        if log_factor == np.inf:
            return f"The data are possible under {first!r} and impossible under {second!r}, whose Bayes factor is 0."
        if log_factor <= 2 * self.log_bayes_factor_se(first, second) + 1e-9:
            return f"The data favour neither {first!r} nor {second!r}: their evidences are equal within the error."
        grade = next(word for least, word in _GRADES if log_factor >= np.log(max(least, 1)))
        factor = f"{np.exp(log_factor):.3g}" if log_factor < 600 else f"10^{log_factor / np.log(10):.0f}"
        return (
            f"The data are {factor} times as probable under {first!r} as under {second!r}, which is {grade} evidence."
        )

    def average(self, predictions: Mapping[str, Any], random_seed: inputs.Seed = None) -> Any:
        """Weigh each model's prediction by its posterior probability.

        Numbers give their average, scalar SciPy distributions their mixture, and arrays of draws (on the
        first axis, as `predict` returns) a pooled array of draws.
        """
        predictions = dict(predictions)
        if set(predictions) != set(self._evidences):
            raise InputError(f"`predictions` must have an entry for each of {list(self._evidences)}.")
        weights, each = self.table["probability"][list(predictions)].to_numpy(), list(predictions.values())
        if all(hasattr(one, "dist") and not np.ndim(one.support()[0]) for one in each):
            return mixture(weights, each)
        rng = inputs.generator(random_seed)
        arrays = [
            one.rvs((4000, *np.shape(one.support()[0])), rng)
            if hasattr(one, "dist")
            else inputs.finite("predictions", one)
            for one in each
        ]
        if len({array.shape[1:] for array in arrays}) > 1 or len({array.ndim for array in arrays}) > 1:
            raise InputError(f"The predictions differ in shape: {[array.shape for array in arrays]}.")
        if not arrays[0].ndim:
            return float(weights @ arrays)
        counts = rng.multinomial(min(map(len, arrays)), weights)
        return rng.permutation(
            np.concatenate(
                [rng.choice(array, count, replace=False) for array, count in zip(arrays, counts, strict=True)]
            )
        )

    def inclusion(self, terms: Mapping[str, Collection[str]] | None = None) -> pd.DataFrame:
        """For each term, the probability that the model includes it, and the log Bayes factor for inclusion.

        `terms` lists each model's terms. The models of `regression_test` bring theirs; those of any others are
        by default read from names such as "age + weight".
        """
        terms = terms or {
            name: self.terms[name] if name in self.terms else terms_in_name(name) for name in self._evidences
        }
        if set(terms) != set(self._evidences):
            raise InputError(f"`terms` must have an entry for each of {list(self._evidences)}.")
        return inclusion_table(self.table, terms)

    def notes_by_model(self) -> list[str]:
        holders = defaultdict(list)
        for name, evidence in self._evidences.items():
            for note in dict.fromkeys(evidence.notes):
                holders[note].append(repr(name))
        return [f"Model{'s' * (len(names) > 1)} {', '.join(names)}: {note}" for note, names in holders.items()]

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        short = {
            "log_bayes_factor": "log_bf",
            "log_bayes_factor_se": "log_bf_se",
            "prior_probability": "prior",
        }
        table = self.table.dropna(axis=1).rename(columns=short).reset_index()
        for column in table.columns[table.columns.str.endswith("se")]:
            table[column] = table[column].map("{:.1e}".format).replace("0.0e+00", "0")
        return self.interpretation, table, [*self.notes, *self.notes_by_model()]


def _sum_of_others(values: Array) -> Array:
    """For each value, the sum of all the others, with no subtraction to lose the small ones."""
    before = np.concatenate([[0], values[:-1].cumsum()])
    after = np.concatenate([values[:0:-1].cumsum()[::-1], [0]])
    return before + after


def compare(
    models: Mapping[str, Any],
    *,
    prior: Mapping[str, float] | Sequence[float] | None = None,
    shared_improper: Collection[str] = (),
    potentials: Mapping[str, str] | None = None,
    method: str = "auto",
    target_se: float | None = None,
    executor: Executor | None = None,
    random_seed: inputs.Seed = None,
    progressbar: bool = True,
) -> Comparison:
    """Compare models of the same data by their evidences.

    models
        By name: a model, a `(model, idata)` pair, or an `Evidence`.
    prior
        The models' prior weights, by name or in order. They are equal by default.
    shared_improper
        Variables that have the same improper prior, and the same meaning, in every model. The
        result then has Bayes factors but no evidences.
    executor
        A `concurrent.futures` executor to fit the models on. The results are those of a serial run.
        If one model is refused, the error's `completed` holds the others' evidences.

    The other arguments are those of `evidence`, for each model to which they apply.
    """
    if not isinstance(models, Mapping) or len(models) < 2:
        raise InputError("`models` must be a dict of at least two models by name.")
    shared_improper = shared_improper or getattr(models, "shared_improper", ())
    target_se = target_se or getattr(models, "target_se", None)
    shared = shared_names(shared_improper)
    weights, options = prior_weights(list(models), prior), Options("auto", target_se, progressbar)
    pending = read_models(models, potentials or {}, shared)
    data = {name: describe_data(*pending[name][:2]) if name in pending else models[name].data for name in models}
    originals = transformed_models({name: entry[:2] for name, entry in pending.items()}, data)
    _check_data(data, originals)
    rngs = inputs.generator(random_seed).spawn(len(pending))
    options = replace(options, progressbar=progressbar and executor is None)
    jobs = [
        partial(evidence_of, *entry, method, options, rng) for entry, rng in zip(pending.values(), rngs, strict=True)
    ]
    evidences: dict[str, Any] = dict(models) | dict(
        zip(pending, run_all(jobs, executor, "Comparing", progressbar and executor is not None), strict=True)
    )
    for name, outcome in evidences.items():
        if isinstance(outcome, Exception):
            outcome.completed = {k: e for k, e in evidences.items() if isinstance(e, Evidence) and not shared}  # type: ignore[attr-defined]
            with naming(f"Model {name!r}"):
                raise outcome
    # Again, as it takes a fit to learn which values a custom likelihood scores by a probability.
    notes = _check_data({name: evidence.data for name, evidence in evidences.items()}, originals)
    terms = {name: tuple(listed) for name, listed in getattr(models, "terms", {}).items() if name in models}
    return Comparison(evidences, dict(zip(models, weights.tolist(), strict=True)), shared, notes, terms)


def _check_data(data: Mapping[str, Dataset | None], originals: Mapping[str, str]) -> tuple[str, ...]:
    seen = {name: dataset for name, dataset in data.items() if dataset and name not in originals}
    return (
        *check_same_data(seen),
        *(
            f"Model {name!r} observes a transform of the data of {original!r}, with the right Jacobian."
            for name, original in originals.items()
        ),
        *(
            f"Model {name!r} has a custom likelihood, which is taken to score by a probability the same values as the "
            "other models do."
            for name, dataset in seen.items()
            if dataset.discrete is None
        ),
    )


def prior_weights(names: list[str], prior: Any) -> Array:
    if isinstance(prior, Mapping | pd.Series):
        if set(prior.keys()) != set(names):
            raise InputError(f"`prior` must have a weight for each of {names}, but has {list(prior.keys())}.")
        prior = [prior[name] for name in names]
    weights = np.ones(len(names)) if prior is None else inputs.non_negative("prior", prior)
    if weights.shape != (len(names),) or not weights.sum():
        raise InputError(f"`prior` must have {len(names)} weights, not all zero.")
    return weights / weights.sum()


def shared_names(shared_improper: Collection[str]) -> tuple[str, ...]:
    return (shared_improper,) if isinstance(shared_improper, str) else tuple(shared_improper)


def read_models(
    models: Mapping[str, Any], potentials: Mapping[str, str], shared: tuple[str, ...]
) -> dict[str, tuple[Declared, Audit, Any]]:
    """Audit every model before any is sampled, so that a refusal comes at once."""
    pending = {}
    used: set[str] = set()
    for name, entry in models.items():
        if isinstance(entry, Evidence):
            continue
        model, idata = entry if isinstance(entry, tuple | list) and len(entry) == 2 else (entry, None)
        with naming(f"Model {name!r}"):
            declared = Declared(model)
            terms = {*declared.potentials, *(o.name for o in declared.observed)}
            roles = {key: role for key, role in potentials.items() if {key, declared.model.name_for(key)} & terms}
            used |= roles.keys()
            pending[name] = (
                declared,
                audit(declared, roles, [*shared, *map(declared.model.name_for, shared)]),
                idata,
            )
    if unused := potentials.keys() - used:
        raise InputError(f"`potentials` names `{min(unused)}`, which is in none of the models.")
    if shared:
        _check_shared(models, pending, shared)
    return pending


def _check_shared(
    models: Mapping[str, Any], pending: dict[str, tuple[Declared, Audit, Any]], shared: tuple[str, ...]
) -> None:
    for name in models:
        improper = (
            {pending[name][0].model.name_of(term) for term in pending[name][1].improper} if name in pending else set()
        )
        if lacking := [variable for variable in shared if variable not in improper]:
            raise IncomparableError(
                f"Model {name!r} has no improper prior on `{lacking[0]}`, so its arbitrary constant would not cancel. "
                "Only variables that are improper in every model can be shared; give the others proper priors."
            )
    signatures = {name: improper_signature(declared, audited) for name, (declared, audited, _) in pending.items()}
    for a, b in pairwise(signatures):
        if signatures[a] != signatures[b]:
            raise IncomparableError(
                f"Models {a!r} and {b!r} do not have the same improper prior on {list(shared)}, so the constants "
                "would not cancel. Declare it in the same way, with the same shape, in both."
            )
