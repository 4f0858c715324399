"""Read a statement about a model's parameters. The text is data; nothing in it is run."""

import ast
import operator
import re
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Variable

from bayesproof.errors import InputError
from bayesproof.graph.declared import Declared
from bayesproof.graph.dims import as_tensors
from bayesproof.graph.linear import at_start
from bayesproof.graph.names import axis_labels, position, spellings

_ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
}
_SIGNS = {ast.UAdd: 1.0, ast.USub: -1.0}
_INDEX = r"""(?:'[^']*'|"[^"]*"|[^\[\],])+"""


@dataclass(frozen=True)
class Margin:
    """An inequality, which holds where every entry of `graph` is positive; or zero too, unless it `is_strict`."""

    graph: Variable
    is_strict: bool


@dataclass(frozen=True)
class Statement:
    """Its graphs are functions of the `natural` inputs of the model in which it was read."""

    #: Each is zero where its equality holds.
    differences: list[Variable]
    margins: list[Margin]
    names: set[str]

    @property
    def graphs(self) -> list[Variable]:
        return [*self.differences, *(margin.graph for margin in self.margins)]


def read(declared: Declared, text: str) -> Statement:
    references, source = _references(declared, text)
    try:
        tree = ast.parse(source.strip(), mode="eval").body
    except (SyntaxError, ValueError):
        tree = ast.Constant(None)
    statement = Statement([], [], {name for name, _ in references.values()})
    for relation, left, right in _relations(tree, text):
        used = {n.id: references[n.id] for side in (left, right) for n in ast.walk(side) if isinstance(n, ast.Name)}
        values = {key: _graph(declared, name, indices) for key, (name, indices) in used.items()}
        try:
            with np.errstate(all="ignore"):
                difference = pt.as_tensor(_value(right, values, text) - _value(left, values, text))
            at_start(declared)[difference]
        except (ValueError, OverflowError) as error:
            if isinstance(error, InputError):
                raise
            raise InputError(f"The shapes or numbers in {text!r} do not fit together: {error}") from None
        if isinstance(relation, ast.Eq):
            statement.differences.append(difference)
        else:
            margin = difference if isinstance(relation, ast.Lt | ast.LtE) else -difference
            statement.margins.append(Margin(margin, isinstance(relation, ast.Lt | ast.Gt)))
    return statement


def _references(declared: Declared, text: str) -> tuple[dict[str, tuple[str, list[str]]], str]:
    """Each name with its indices, and the text with a plain identifier for it: `1|site[New York]` is not Python."""
    model = declared.model
    references: dict[str, tuple[str, list[str]]] = {}
    hidden = {variable.name for variable in (*model.observed_RVs, *model.potentials)}
    known = {spelling: name for spelling, name in spellings(model).items() if name not in hidden}
    names = "|".join([*map(re.escape, sorted(known, key=len, reverse=True)), r"[^\W\d]\w*"])

    def identifier(match: re.Match[str]) -> str:
        if match["name"] in known:
            key = f"_{len(references)}"
            references[key] = known[match["name"]], [index.strip() for index in re.findall(_INDEX, match["indices"])]
            return key
        if match["name"] == "and":
            return match[0]
        parameters = [f.name for f in declared.free] + list(declared.deterministics)
        raise InputError(
            f"In {text!r}, `{match['name']}` is not one of the model's parameters, {parameters}. A statement may use "
            'those, numbers, arithmetic, comparisons and "and".'
        )

    pattern = rf"(?<![\w.])(?P<name>{names})(?!\w)(?P<indices>(?:\[{_INDEX}(?:,{_INDEX})*\])*)"
    return references, re.sub(pattern, identifier, text)


def _relations(tree: ast.expr, text: str) -> list[tuple[ast.cmpop, ast.expr, ast.expr]]:
    if isinstance(tree, ast.BoolOp) and isinstance(tree.op, ast.And):
        return [relation for part in tree.values for relation in _relations(part, text)]
    if not isinstance(tree, ast.Compare) or any(isinstance(op, ast.NotEq) for op in tree.ops):
        raise InputError(f'{text!r} is not a statement such as "theta == 0.5", "a < b < c" or "0 < x and x < y".')
    return [(op, *sides) for op, sides in zip(tree.ops, pairwise([tree.left, *tree.comparators]), strict=True)]


def _graph(declared: Declared, name: str, indices: list[str]) -> Variable:
    if name in declared.natural:
        graph = declared.natural[name]
    elif name in declared.deterministics:
        (graph,) = declared.in_natural([declared.deterministics[name]])
    else:
        (graph,) = as_tensors([declared.model[name]])
    shape = np.shape(at_start(declared)[graph])
    if len(indices) > len(shape):
        raise InputError(f"`{name}[{', '.join(indices)}]` is outside `{name}`, which has shape {shape}.")
    axes = axis_labels(declared.model, name, shape)
    index = tuple(position(name, labels, text) for labels, text in zip(axes, indices, strict=False))
    return graph[index] if index else graph


def _value(node: ast.expr, values: dict[str, Variable], text: str) -> Any:
    match node:
        case ast.Constant(value=int() | float() as number):
            return np.float64(number)
        case ast.UnaryOp() if type(node.op) in _SIGNS:
            return _SIGNS[type(node.op)] * _value(node.operand, values, text)
        case ast.BinOp() if type(node.op) in _ARITHMETIC:
            return _ARITHMETIC[type(node.op)](_value(node.left, values, text), _value(node.right, values, text))
        case ast.Name():
            return values[node.id]
    raise InputError(f"Each side in {text!r} must be a number, a variable, an element of one, or arithmetic on those.")
