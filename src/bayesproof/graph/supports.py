"""Priors whose support has fewer dimensions than their value has elements."""

import numpy as np
from pytensor.graph.basic import Variable

from bayesproof.errors import UnsupportedModelError
from bayesproof.graph.constants import nearby_points
from bayesproof.graph.declared import Declared
from bayesproof.graph.variables import Free, family, own_transform, parameters

#: By the name of the transform that maps onto each.
_THIN_SUPPORTS = {
    "simplex": "weights that sum to one",
    "zerosum": "values that sum to zero",
    "cholesky_corr": "the factors of correlation matrices",
    "cholesky-cov": "symmetric matrices",
}


def _components(rv: Variable) -> list[Variable]:
    return [part for each in parameters(rv)[1:] for part in _components(each)] if family(rv) == "Mixture" else [rv]


def refuse_if_off_support(declared: Declared, free: Free) -> None:
    """PyMC's density does not always vanish off such a support, so another space would be integrated over."""
    for rv in _components(free.rv):
        own = own_transform(rv)
        if own is None or own.name not in _THIN_SUPPORTS:
            continue
        if rv is free.rv and free.transform is not None and not declared.added_transforms(free):
            continue
        # Only a value on the support comes back from a round trip through the distribution's own transform.
        returned = own.backward(own.forward(free.rv, *rv.owner.inputs), *rv.owner.inputs)
        points = declared.constrain(nearby_points(declared, np.full(2, 1e-3)))
        (values,) = declared.evaluate_natural(declared.in_natural([returned]), points)
        if not np.allclose(values, points[free.name], rtol=1e-9, atol=1e-12):
            raise UnsupportedModelError(
                f"The prior of `{free.name}` is on {_THIN_SUPPORTS[own.name]}, but its transform does not keep to "
                f"those. Give it the transform of a plain {family(rv)}, as `default_transform`, and no other."
            )
