"""Statements for `hypotheses` and priors for `with_prior`, each with what it means."""

import re
from collections import defaultdict
from dataclasses import replace
from itertools import pairwise

from tests.generator.grammar import ImplausibleError
from tests.generator.oracle import Restriction
from tests.generator.priors import JOINT
from tests.generator.program import in_units

_FLIPPED = {"<": ">", "<=": ">=", "==": "=="}


def _typical(writer, variable, share):
    """A round number inside the prior's support, as source text."""
    return in_units(float(f"{variable.prior.law(writer.truth).ppf(share):.2g}"), variable.power)


def _pools(program):
    """Sets of elements that have the same prior."""
    pools = defaultdict(list)
    for variable in program.variables:
        is_free = not (variable.is_discrete or variable.is_component or variable.prior.family in JOINT)
        if is_free and variable.transform in (None, "none") and not variable.is_custom:
            pools[str(variable.prior)] += [(variable, index) for index in range(variable.width)]
    return list(pools.values())


def _ranks(writer, pool):
    """Rising ranks of tied elements. A number may be tied to a rank, or be one."""
    variable = pool[0][0]
    count = min(len(pool), writer.pick(1, 2, 3, 3, 3, 4))
    ranks = []
    for position in writer.rng.permutation(len(pool))[:count]:
        element = (pool[position][0].name, pool[position][1])
        if ranks and writer.rng.random() < 0.45:
            ranks[-1].append(element)
        else:
            ranks.append([element])
    number = _typical(writer, variable, writer.pick(0.3, 0.5, 0.7))
    match writer.pick("point", "bound", "interval", *["none"] * 5 * (count > 1)):
        case "point":
            writer.pick(*ranks).append(number)
        case "bound":
            ranks.insert(writer.rng.integers(len(ranks) + 1), [number])
        case "interval":
            ranks = [[_typical(writer, variable, 0.2)], *ranks, [_typical(writer, variable, 0.8)]]
    return ranks


def _clauses(writer, ranks, words):
    """The ranks as one chain or as separate comparisons, read in either direction."""
    shuffled = [[rank[i] for i in writer.style.permutation(len(rank))] for rank in ranks]
    sides = [(side, level) for level, rank in enumerate(shuffled) for side in rank]
    less = writer.spell("<", "<", "<", "<=")
    links = [(a, "==" if low == high else less, b) for (a, low), (b, high) in pairwise(sides)]
    chains = []
    for first, sign, second in links:
        if not chains or writer.style.random() < 0.4:
            chains.append([words(first)])
        chains[-1] += [sign, words(second)]
    return [" ".join(writer.spell(chain, [_FLIPPED.get(word, word) for word in reversed(chain)])) for chain in chains]


def statement(writer):
    """The text of a statement, and its meaning: ties first, and then the inequalities cut the prior."""
    program = writer.program
    pools = sorted(_pools(program), key=len, reverse=True)
    if not pools:
        raise ImplausibleError
    chosen = [pools.pop(0 if writer.rng.random() < 0.8 else writer.rng.integers(len(pools)))]
    if pools and writer.rng.random() < 0.2:
        chosen.append(writer.pick(*pools))
    sizes = {variable.name: variable.size for variable in program.variables}

    def words(side):
        if isinstance(side, str):
            return repr(float(f"{eval(side, {'unit': program.unit}):.6g}"))
        name, index = side
        return f"{name}[{writer.spell(index, index, index, index - sizes[name])}]" if sizes[name] else name

    clauses, ties, orders = [], {}, []
    for pool in chosen:
        ranks = _ranks(writer, pool)
        clauses += _clauses(writer, ranks, words)
        # A rank's number, if it has one, comes last.
        ties |= {element: rank[-1] for rank in ranks for element in rank[:-1]}
        sides = list(pairwise(rank[-1] for rank in ranks))
        orders += [pair for pair in sides if not all(isinstance(side, str) for side in pair)]
    return " and ".join(writer.style.permutation(clauses)), Restriction(ties, tuple(orders))


def swap(writer):
    """Source for the argument of `with_prior`, and the program and restriction that it should give."""
    program = writer.program
    candidates = [v for v in program.variables if v.sort != "other" and v.transform in (None, "ordered")]
    if not candidates:
        raise ImplausibleError
    variable = writer.pick(*candidates, *[v for v in candidates if v.transform] * 3)
    is_nested = any(
        other.name in re.findall(r"\w+", str(variable.prior.arguments.values())) for other in program.variables
    )
    form = writer.pick("other", "other", "other" if is_nested else "same", "other" if variable.transform else "number")
    if form == "number":
        number = _typical(writer, variable, writer.pick(0.3, 0.5, 0.7))
        ties = {(variable.name, index): number for index in range(variable.width)}
        return f'{{"{variable.name}": {number}}}', program, Restriction(ties)
    prior = variable.prior if form == "same" else writer.prior(variable.sort, variable.power)
    variables = [replace(v, prior=prior, is_custom=False) if v is variable else v for v in program.variables]
    return f'{{"{variable.name}": {prior}}}', replace(program, variables=variables), Restriction()
