"""The case that belongs to a seed: a model, a call on it, and what the call should give."""

from dataclasses import dataclass, field, replace

import numpy as np

from tests.generator import claims, edits
from tests.generator.grammar import ImplausibleError, Writer
from tests.generator.integration import Estimate, OutOfReachError
from tests.generator.likelihoods import observe
from tests.generator.oracle import Oracle
from tests.generator.program import Layout, source

KINDS = {"evidence": 0.6, "statement": 0.16, "swap": 0.11, "claim": 0.08, "invariance": 0.05}
_ATTEMPTS = 500
# Sufficient statistics start at 256 rows, and a flag for each of 11 rows is more states than are summed jointly.
_FEW_ROWS = (1, 2, 3, 3, 4, 5, 6, 6, 8, 10, 11, 12, 20, 40)
_MANY_ROWS = (255, 256, 256, 257, 300)


@dataclass(frozen=True)
class Theme:
    """What a model is mostly about. It weights the grammar's choices, and rules none out."""

    rows: tuple = _FEW_ROWS
    budgets: tuple = (0, 0, 1, 1, 2, 2, 2, 2, 3, 3, 3, 4, 4, 5, 6, 11)
    emphasis: dict = field(default_factory=dict)


_MUCH_DATA = Theme(
    _MANY_ROWS,
    (1, 1, 2, 2, 3),
    {"successes": 2.5, "counts": 1, "categories": 1, "loose": 3.5, "zeros": 3, "plain": 1.5},
)
_LATENT_STATES = Theme(budgets=(0, 0, 0, 1), emphasis={"gate": 5, "switch": 3, "both": 2, "categories": 0.1})
_NOISE = Theme(
    rows=(3, 4, 6, 10, 20),
    budgets=(1, 2, 3),
    emphasis={"measurements": 10, "about_the_noise": 10, "expression": 3, "known": 8, "arithmetic": 6, "magnitude": 6},
)


@dataclass(frozen=True)
class Case:
    kind: str
    #: Source that defines `model`.
    model: str
    #: Source that uses the library as `bp`, and defines `result`.
    call: str
    #: The log evidence, or for a claim whether it is right.
    expected: Estimate | bool
    oracle: Oracle | None = None
    #: Why the oracle gave up on each earlier draft.
    redrawn: tuple = ()

    def __str__(self):
        if self.kind == "claim":
            answer = f"The claim is {'right' if self.expected else 'wrong'}."
        else:
            answer = f"Expected: {self.expected.value:.6f} ± {self.expected.se:.2g}"
        return f"{self.model}\nimport bayesproof as bp\n\n{self.call}\nprint(result)\n# {answer}"


def kind_of(seed):
    return str(np.random.default_rng(seed).choice(list(KINDS), p=list(KINDS.values())))


def generate(seed):
    kind = kind_of(seed)
    make = {"evidence": _evidence, "statement": _statement, "swap": _swap, "claim": _claim, "invariance": _invariance}
    redrawn = []
    for attempt in range(1, _ATTEMPTS):
        try:
            return replace(make[kind](seed, attempt), redrawn=tuple(redrawn))
        except ImplausibleError:
            continue
        except OutOfReachError as error:
            redrawn.append(str(error))
    raise RuntimeError(f"Seed {seed} gave no case in {_ATTEMPTS} attempts.")


def _unit(rng):
    return 10.0 ** int(rng.integers(-6, 7)) if rng.random() < 0.5 else 1.0


def draft(seed, attempt, emphasis=(), least_budget=0):
    """A writer that holds a model small enough for the oracle."""
    rng, style = np.random.default_rng([seed, attempt]).spawn(2)
    # Some themes are redrawn more often than others, so the choice is the seed's and not the attempt's.
    themes = [_MUCH_DATA, _LATENT_STATES, _NOISE, Theme()]
    shares = [0.25, 0, 0, 0.75] if emphasis else [0.25, 0.18, 0.14, 0.43]
    theme = np.random.default_rng([seed, 0, 1]).choice(themes, p=shares)
    rows = int(rng.choice(theme.rows))
    budget = int(rng.choice(theme.budgets))
    levels = (2, 3, 3, 4) if budget < 10 else (9, 10, 11)
    writer = Writer(rng, style, rows, max(budget, least_budget), theme.emphasis | dict(emphasis), levels)
    observe(writer, depth=writer.pick(1, 2, 2, 3))
    writer.program.unit = _unit(rng)
    return writer


def _options(program, seed):
    roles = f"potentials={program.roles}, " if program.roles else ""
    return f"{roles}random_seed={seed}, progressbar=False"


def _written(writer):
    return source(writer.program, Layout.draw(writer.program, writer.style))


def _judged_by(oracle, kind, writer, call):
    return Case(kind, _written(writer), call, oracle.log_evidence(writer.rng), oracle)


def _evidence(seed, attempt):
    writer = draft(seed, attempt)
    program = writer.program
    parameters = sum(variable.width for variable in program.variables)
    is_smooth = not any(v.is_discrete for v in program.variables) and not any(o.missing for o in program.observations)
    method = writer.pick(
        "auto", "auto", "auto", "bridge", "bridge", "quadrature" if is_smooth and parameters <= 3 else "auto"
    )
    call = f'result = bp.evidence(model, method="{method}", {_options(program, seed)})'
    return _judged_by(Oracle(program), "evidence", writer, call)


def _statement(seed, attempt):
    writer = draft(seed, attempt, {"indexed": 6, "copied": 3, "effects": 3, "ordered": 0.1}, least_budget=3)
    text, restriction = edits.statement(writer)
    options = _options(writer.program, seed)
    call = f'statement = "{text}"\nresult = bp.hypotheses(model, statement, {options}).evidences[statement]'
    case = _judged_by(Oracle(writer.program, restriction), "statement", writer, call)
    # The statement is weighed against the whole model, which must be a fair one too.
    Oracle(writer.program).log_evidence(writer.rng)
    return case


def _swap(seed, attempt):
    writer = draft(seed, attempt, {"indexed": 2, "ordered": 4}, least_budget=2)
    priors, program, restriction = edits.swap(writer)
    call = f"result = bp.evidence(bp.with_prior(model, {priors}), {_options(program, seed)})"
    return _judged_by(Oracle(program, restriction), "swap", writer, call)


def conjugate_draft(seed, attempt):
    """A writer that holds one or two conjugate pairs, and their posteriors."""
    rng, style = np.random.default_rng([seed, attempt]).spawn(2)
    writer = Writer(rng, style, int(rng.choice(_FEW_ROWS + _MANY_ROWS)), budget=0)
    writer.program.unit = _unit(rng)
    return writer, [claims.conjugate_pair(writer, name) for name in ("y", "y2")[: writer.pick(1, 1, 2)]]


def _claim(seed, attempt):
    writer, posteriors = conjugate_draft(seed, attempt)
    text, is_right = claims.claim(writer, posteriors, claims.log_evidence(writer.program, posteriors))
    # At the default rate, a long run would see a right claim fail by chance.
    call = f"claim = {text}\nresult = bp.verify(model, claim, false_alarm_rate=1e-5, {_options(writer.program, seed)})"
    return Case("claim", _written(writer), call, is_right)


def large_draft(seed, attempt, spelling):
    """The same model for each spelling, with its own names, order and unit."""
    rng = np.random.default_rng([seed, attempt])
    style = np.random.default_rng([seed, attempt, spelling + 1])
    emphasis = {"indexed": 8, "design": 4, "total": 4, "nested": 1, "categories": 0.1, "mixture": 0.1}
    writer = Writer(rng, style, int(rng.choice((60, 120, 255, 256, 600))), 40, emphasis, levels=(6, 10, 11, 20))
    observe(writer, depth=2)
    if sum(variable.width for variable in writer.program.variables) < 8:
        raise ImplausibleError
    writer.program.unit = _unit(style)
    return writer


def _invariance(seed, attempt):
    first, second = (large_draft(seed, attempt, spelling) for spelling in range(2))
    densities = sum(observation.densities for observation in first.program.observations)
    shift = densities * np.log(first.program.unit / second.program.unit)
    model = f"{_written(first)}first = model\n\n{_written(second)}"
    call = (
        f"before = bp.evidence(first, {_options(first.program, seed)})\n"
        f"after = bp.evidence(model, {_options(second.program, seed + 1)})\n"
        "change = after.log_evidence - before.log_evidence\n"
        "result = bp.Evidence(change, float(np.hypot(before.se, after.se)), after.method)"
    )
    return Case("invariance", model, call, Estimate(float(shift), 1e-7))
