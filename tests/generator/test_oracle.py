import ast
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.compile.mode import Mode
from scipy import integrate, stats

from tests.generator import cases, claims
from tests.generator.grammar import ImplausibleError
from tests.generator.integration import OutOfReachError, log_mean
from tests.generator.oracle import Oracle, Restriction
from tests.generator.priors import JOINT, Prior, Variable
from tests.generator.program import Column, Layout, Observation, Program, run, source

STANDARD = Prior("Normal", {"mu": "0", "sigma": "1"})
Y = np.array([0.3, -0.5, 1.2])


def program(variables, family, arguments, data, **details):
    observation = Observation("y", family, arguments, Column("data", np.asarray(data)), **details)
    return Program(len(data), variables=variables, observations=[observation])


def three_means(**details):
    return program([Variable("m", STANDARD, size=3, **details)], "Normal", {"mu": "m", "sigma": "1"}, Y)


def assert_gives(oracle, expected):
    estimate = oracle.log_evidence(np.random.default_rng(0))
    assert estimate.se < 0.01
    assert abs(estimate.value - expected) < 5 * estimate.se


def test_a_product_of_flags_is_enumerated():
    flags = [Variable("s", Prior("Bernoulli", {"p": "0.3"})), Variable("z", Prior("Bernoulli", {"p": "0.5"}), size=3)]
    y = np.array([3.0, 0, 3])
    off, on = stats.norm.pdf(y), stats.norm.pdf(y, 3)
    expected = np.log(0.7 * off.prod() + 0.3 * ((off + on) / 2).prod())
    assert_gives(Oracle(program(flags, "Normal", {"mu": "3 * s * z", "sigma": "1"}, y)), expected)


def test_a_likelihood_that_cuts_the_prior_leaves_it_unnormalised():
    chance = Variable("q", Prior("Normal", {"mu": "0.3", "sigma": "0.2"}))
    expected = np.log(integrate.quad(lambda q: stats.norm.pdf(q, 0.3, 0.2) * (1 - q) ** 256, 0, 1)[0])
    assert_gives(Oracle(program([chance], "Bernoulli", {"p": "q"}, np.zeros(256, int))), expected)


def test_both_signs_of_a_squared_scale_are_counted():
    y = np.array([3.0, 5, 4])
    expected = np.log(2 * integrate.quad(lambda z: stats.norm.pdf(z) * stats.norm.pdf(y, 0, z**2).prod(), 0, 9)[0])
    assert_gives(Oracle(program([Variable("z", STANDARD)], "Normal", {"mu": "0", "sigma": "z**2"}, y)), expected)


def test_an_ordered_prior_is_renormalised():
    posterior = stats.norm(Y / 2, 0.5**0.5)
    in_order = integrate.quad(lambda m: posterior.cdf(m)[0] * posterior.pdf(m)[1] * posterior.sf(m)[2], -9, 9)[0]
    expected = stats.norm.logpdf(Y, 0, 2**0.5).sum() + np.log(6 * in_order)
    assert_gives(Oracle(three_means(transform="ordered")), expected)


def test_ties_are_resolved_before_an_order_cuts_the_prior():
    tied = stats.multivariate_normal.logpdf(Y, cov=[[2, 1, 0], [1, 2, 0], [0, 0, 2]])
    in_order = stats.norm.cdf((Y[2] / 2 - Y[:2].sum() / 3) / np.sqrt(1 / 2 + 1 / 3))
    restriction = Restriction({("m", 0): ("m", 1)}, ((("m", 1), ("m", 2)),))
    assert_gives(Oracle(three_means(), restriction), tied + np.log(2 * in_order))


def test_a_hierarchy_with_a_missing_row():
    variables = [Variable("c", STANDARD), Variable("m", Prior("Normal", {"mu": "c", "sigma": "1"}), size=3)]
    hierarchy = program(variables, "Normal", {"mu": "m", "sigma": "1"}, Y, missing=(1,))
    assert_gives(Oracle(hierarchy), stats.multivariate_normal.logpdf(Y[::2], cov=[[3, 1], [1, 3]]))


def test_a_needle_is_out_of_reach():
    with pytest.raises(OutOfReachError):
        log_mean(lambda scores: -1e8 * (scores**2).sum(axis=1), 2, np.random.default_rng(0))


def test_errors_are_honest_on_conjugate_models():
    scores = []
    for seed in range(30):
        writer, posteriors = cases.conjugate_draft(seed, 1)
        try:
            estimate = Oracle(writer.program).log_evidence(writer.rng)
        except OutOfReachError:
            continue
        scores.append((estimate.value - claims.log_evidence(writer.program, posteriors)) / estimate.se)
    assert len(scores) >= 15
    assert np.abs(scores).max() < 5
    assert np.sqrt(np.mean(np.square(scores))) < 1.5


def plausible_draft(seed):
    for attempt in range(1, 500):
        try:
            return cases.draft(seed, attempt)
        except ImplausibleError:
            continue


def log_densities(seed):
    """At a few points, the oracle's log density, and PyMC's for the model as it is written."""
    writer = plausible_draft(seed)
    variables = writer.program.variables
    oracle = Oracle(replace(writer.program, observations=[replace(o, missing=()) for o in writer.program.observations]))
    values = oracle.values_at(writer.rng.normal(size=(4, len(oracle.free))))
    model = run(source(oracle.program, Layout.draw(oracle.program, writer.style)))["model"]
    logs = oracle.log_likelihood(values)
    separate = [variable for variable in variables if variable.prior.family not in JOINT]
    for variable in separate:
        law = variable.prior.law(values)
        logs += (law.logpmf if variable.is_discrete else law.logpdf)(values[variable.name]).sum(axis=1)
    for variable in model.free_RVs:
        model.set_initval(variable, None)
    model = remove_value_transforms(model)
    terms = [model[part.name] for part in (*separate, *writer.program.observations)]
    log_density = model.compile_logp(terms, mode=Mode("py", "fast_compile").including("canonicalize"))
    points = [{v.name: values[v.name][i] if v.size else values[v.name][i, 0] for v in variables} for i in range(4)]
    return logs, [log_density(point) for point in points]


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("seed", range(12))
def test_the_oracle_integrates_the_density_that_pymc_gives_the_written_model(seed):
    np.testing.assert_allclose(*log_densities(seed), rtol=1e-8, atol=1e-8)


def test_only_the_runner_imports_the_library():
    importers = {
        path.name
        for path in Path(__file__).parent.glob("*.py")
        for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
        if isinstance(node, ast.Import | ast.ImportFrom) and "bayesproof" in ast.unparse(node)
    }
    assert importers == {"running.py"}


def likelihood_at_the_truth(writer):
    """With its densities in a unit of one."""
    unit = writer.program.unit
    values = {v.name: np.reshape(writer.truth[v.name], (1, -1)) for v in writer.program.variables}
    values |= {v.name: values[v.name] * unit**v.power for v in writer.program.variables if v.power}
    densities = sum(observation.densities for observation in writer.program.observations)
    return Oracle(writer.program).log_likelihood(values)[0] + densities * np.log(unit)


def test_respelling_and_rescaling_leave_the_likelihood_alone():
    pairs = []
    for attempt in range(1, 60):
        with suppress(ImplausibleError):
            pairs.append([likelihood_at_the_truth(cases.large_draft(0, attempt, spelling)) for spelling in range(2)])
    assert len(pairs) >= 10
    np.testing.assert_allclose(*np.transpose(pairs), rtol=1e-9)
