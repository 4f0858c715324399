"""The one way in which a model is copied or edited: list the changes, then build a new model with all of them."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any, Literal

import pymc as pm
import pytensor.tensor as pt
from pymc.model.fgraph import deepcopy_shared_variable
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors, walk_toposort

from bayesproof.graph.dims import with_dims_of

type Role = Literal["free", "observed", "potential", "deterministic", "data", "named"]


@dataclass(frozen=True)
class Entry:
    """All that a model records under one name."""

    role: Role
    variable: Variable
    dims: tuple[str | None, ...] | None = None
    transform: Any = None
    initval: Any = None
    observations: Variable | None = None


def as_tensor(variable: Variable) -> Variable:
    """The variable without the dimension names that `pymc.dims` gives it."""
    return pt.as_tensor(variable, allow_xtensor_conversion=True)


def twin(variable: Variable) -> Variable:
    """Another variable that is made in the same way."""
    return variable.owner.clone().outputs[variable.index]


class Draft:
    """Changes are written in terms of the old model's variables, in any order. The old model is never changed."""

    def __init__(self, model: Any) -> None:
        self.model = model
        groups: dict[Role, list[Variable]] = {
            "free": model.free_RVs,
            "observed": model.observed_RVs,
            "potential": model.potentials,
            "deterministic": model.deterministics,
            "data": model.data_vars,
        }
        roles = {variable: role for role, group in groups.items() for variable in group}
        self.entries = {
            name: Entry(
                roles.get(variable, "named"),
                variable,
                model.named_vars_to_dims.get(name),
                model.rvs_to_transforms.get(variable),
                model.rvs_to_initial_values.get(variable),
                model.rvs_to_values[variable] if roles.get(variable) == "observed" else None,
            )
            for name, variable in model.named_vars.items()
        }
        #: Those of the old model whose prior the new one lacks.
        self._redefined: list[Variable] = []
        self._replacements: dict[Variable, Variable] = {}

    def add(self, name: str, entry: Entry) -> str:
        """Returns the name, lengthened if it was taken."""
        while name in self.entries or name in self.model.coords:
            name += "_"
        self.entries[name] = entry
        return name

    def update(self, name: str, **fields: Any) -> None:
        self.entries[name] = replace(self.entries[name], **fields)

    def redefine(self, name: str, role: Role, tensor: Variable, transform: Any = None, initval: Any = None) -> None:
        """Give the name, and all that used it, a new meaning. Its dimensions stay."""
        old = self.entries[name]
        self._redefined.append(old.variable)
        self._replacements[old.variable] = old.variable.type.filter_variable(with_dims_of(old.variable, tensor))
        # A Deterministic may be no more than another variable, which must keep its own name.
        variable = tensor.copy() if role == "deterministic" else tensor
        self.entries[name] = Entry(role, variable, old.dims, transform, initval)

    def build(self, keep: Collection[str] = ()) -> pm.Model:
        """The new model, with data of its own. Hyperpriors that are left with no use go, unless `keep` needs them."""
        copies = self._copies()
        model = pm.Model(name=self.model.prefix, check_bounds=self.model.check_bounds, model=None)
        model._coords = dict(self.model.coords)
        model._dim_lengths = {dim: copies[length] for dim, length in self.model.dim_lengths.items()}
        unused = self._unused(copies, keep)
        for name, entry in self.entries.items():
            variable = copies[entry.variable]
            if unused and not unused.isdisjoint(ancestors([variable])):
                continue
            variable.name = name
            variable.tag.__update__(entry.variable.tag)
            if entry.role == "free":
                model.free_RVs.append(variable)
                model.create_value_var(variable, default_transform=None, transform=entry.transform)
                model.set_initval(variable, entry.initval)
            elif entry.role == "observed":
                model.observed_RVs.append(variable)
                value = copies[entry.observations]
                model.create_value_var(variable, default_transform=None, transform=None, value_var=value)
            elif entry.role != "named":
                groups = {"potential": model.potentials, "deterministic": model.deterministics, "data": model.data_vars}
                groups[entry.role].append(variable)
            model.add_named_variable(variable, entry.dims)
        return model

    def _copies(self) -> dict[Variable, Variable]:
        def sources(variable: Variable) -> Iterable[Variable]:
            if variable in self._replacements:
                return [self._replacements[variable]]
            return variable.owner.inputs if variable.owner else []

        outputs = [v for e in self.entries.values() for v in (e.variable, e.observations) if v is not None]
        copies: dict[Variable, Variable] = {}
        nodes = {}
        for variable in walk_toposort([*outputs, *self.model.dim_lengths.values()], sources):
            node = variable.owner
            if variable in self._replacements:
                copies[variable] = copies[self._replacements[variable]]
            elif node is None:
                is_mutable = isinstance(variable, SharedVariable)
                copies[variable] = deepcopy_shared_variable(variable) if is_mutable else variable
            else:
                if node not in nodes:
                    nodes[node] = node.clone_with_new_inputs([copies[v] for v in node.inputs], strict=False)
                copies[variable] = nodes[node].outputs[variable.index]
        return copies

    def _unused(self, copies: dict[Variable, Variable], keep: Collection[str]) -> set[Variable]:
        above = set(ancestors(v for old in self._redefined if old.owner for v in old.owner.inputs))
        suspects = {rv.name for rv in self.model.free_RVs if rv in above}
        needed = [
            copies[entry.variable]
            for name, entry in self.entries.items()
            if name in keep or (entry.role in ("free", "observed", "potential") and name not in suspects)
        ]
        free = {copies[self.entries[name].variable] for name in suspects if self.entries[name].role == "free"}
        return free.difference(ancestors(needed))
