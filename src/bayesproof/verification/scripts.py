"""The models in a user's Python file, each with the claims that the file makes about it."""

import runpy
import sys
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from inspect import isfunction, signature
from pathlib import Path
from typing import Any

from pymc.model.core import BaseModel

from bayesproof.errors import InputError
from bayesproof.solution import Solution

_MAX_DEPTH = 4

#: A variable's name, and the keys that lead into it.
type Place = tuple[Any, ...]


def read_script(path: Path) -> dict[str, Callable[[], tuple[Any, Any]]]:
    """By name, functions that return a model and a claim about it, or None for the claim."""
    sys.path.insert(0, str(path.resolve().parent))
    try:
        names = runpy.run_path(str(path))
    except Exception as error:
        raise InputError(f"{path} failed to run: {type(error).__name__}: {error}") from error
    module = names["__name__"]
    values = {
        place: value
        for name, held in names.items()
        if not name.startswith("__")
        for place, value in _contents((name,), held, module)
    }
    models = {
        place: value
        for place, value in values.items()
        if not place[0].startswith("_") and _is_model(place, value, names)
    }
    if not models:
        raise InputError(f"{path} defines no PyMC model at its top level.")
    claims = {
        place: value
        for place, value in values.items()
        if place not in models and (isinstance(value, Solution) or _makes("Solution", place, value, module))
    }
    pairs = {}
    for place, model in models.items():
        # Taken whatever its type, so that one which is no Solution is reported.
        pairs[_label(place)] = model, values.get((f"{place[0]}_claim", *place[1:]))
    is_lone = len({id(model) for model in models.values()}) == 1
    if is_lone and names.get("claim") is not None and not any(place[0] == "claim" for place in claims):
        claims["claim",] = names["claim"]
    for place, claim in claims.items():
        if any(claim is tied for _, tied in pairs.values()):
            continue
        first = next(iter(pairs))
        if not is_lone:
            raise InputError(
                f"{path} has several models, and `{_label(place)}` cannot be tied to one. Name each claim after its "
                f"model, as in {next(iter(models))[0]}_claim; for a dict of models, that is a dict with the same keys."
            )
        model, tied = pairs[first]
        pairs[first if tied is None else f"{first}:{_label(place)}"] = model, claim
    return {name: partial(_built, *pair) for name, pair in pairs.items()}


def _contents(place: Place, value: Any, module: str) -> Iterator[tuple[Place, Any]]:
    """The value, and all that it holds if it is a container or an object of one of the file's own classes."""
    yield place, value
    items: Any = ()
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, list | tuple | set):
        items = enumerate(value)
    elif getattr(value, "__module__", None) == module or type(value).__name__ == "SimpleNamespace":
        items = getattr(value, "__dict__", {}).items()
    for key, item in items if len(place) < _MAX_DEPTH else ():
        if not isinstance(item, int | float | str):
            yield from _contents((*place, key), item, module)


def _is_model(place: Place, value: Any, names: dict[str, Any]) -> bool:
    if isinstance(value, BaseModel):
        return len(place) == 1 or (len(place) == 2 and isinstance(names[place[0]], Mapping))
    return _makes("Model", place, value, names["__name__"])


def _makes(kind: str, place: Place, value: Any, module: str) -> bool:
    """Only a function that plainly builds one is called; others may do anything."""
    if not isfunction(value) or value.__module__ != module or len(place) > 1 or place[0] == "main":
        return False
    builds = kind in value.__code__.co_names or kind in str(signature(value).return_annotation)
    return builds and all(p.default is not p.empty for p in signature(value).parameters.values())


def _label(place: Place) -> str:
    return place[0] + "".join(f"[{key}]" for key in place[1:])


def _built(model: Any, claim: Any) -> tuple[Any, Any]:
    made = claim() if isfunction(claim) else claim
    if made is None and claim is not None:
        raise InputError(f"`{claim.__name__}` makes a Solution, but does not return it.")
    return model() if isfunction(model) else model, made
