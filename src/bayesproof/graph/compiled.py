"""One compiled function for each structure of model, shared by the sampler and the bridge.

It is a C function with nutpie's signature. The data are not compiled in: its last argument points
to a table of their addresses and shapes, so any number of data sets and threads can use it at once.
"""

import ctypes
import threading
from collections import OrderedDict, deque
from collections.abc import Hashable
from dataclasses import dataclass
from functools import partial
from math import prod
from typing import Any

import numba
import numpy as np
import pytensor
import pytensor.tensor as pt
from nutpie.compile_pymc import address_as_void_pointer
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import get_mode
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable

from bayesproof.graph.compiling import as_tuple, compiling, wrapper
from bayesproof.graph.guards import guarded
from bayesproof.graph.interpret import checks_as_switches, substitute
from bayesproof.graph.rewrites import Rewrite
from bayesproof.graph.stable import stabilise, with_absorbing_zeros
from bayesproof.graph.structure import Structure
from bayesproof.inputs import Array
from bayesproof.numba_cache import cached_njit

CACHE_SIZE = 64

_DOUBLES = numba.types.CPointer(numba.float64)
_SIGNATURE = numba.int64(numba.uint64, _DOUBLES, _DOUBLES, _DOUBLES, numba.types.voidptr)
_CALLABLE = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_uint64, *[ctypes.c_void_p] * 4)
# nutpie reads 3 as a gradient that is not finite and 4 as such a log density, and recovers from both.
# It stops at a gradient of exactly zero, which flat and piecewise linear densities have.
_SOURCE = """
def log_density(size, point, gradient, result, table_address):
    table = carray(table_address, ({table_size},), np.int64)
    result[0] = np.nan
    arguments = (carray(point, ({size},)),) + {arguments}
    try:
        value, slope = inner(*arguments)
    except Exception:
        return 4
    result[0] = value.item()
    total = 0.0
    for i in range({size}):
        gradient[i] = slope[i] if slope[i] != 0 else 1e-12
        total += slope[i]
    return 4 if not np.isfinite(result[0]) else 0 if np.isfinite(total) else 3
"""


@dataclass(frozen=True)
class _Code:
    function: Any
    has_gradient: bool
    #: What the model's Python operations have raised lately.
    errors: deque[Exception]


_cache: OrderedDict[Hashable, _Code] = OrderedDict()
_lock = threading.Lock()


class Compiled:
    """Compiled code bound to one set of data."""

    def __init__(self, structure: Structure, without: frozenset[Rewrite], zeros_absorb: bool = False) -> None:
        key = structure.key, Rewrite.STABLE_LOGS in without, zeros_absorb
        compile_anew = partial(_compile, structure, without, zeros_absorb)
        with _lock:
            if Rewrite.CACHE in without:
                code = compiling(compile_anew)
            elif key in _cache:
                code = _cache[key] = _cache.pop(key)
            else:
                code = _cache[key] = compiling(compile_anew)
            if len(_cache) > CACHE_SIZE:
                _cache.popitem(last=False)
        self.errors = code.errors
        self._code, self._arrays = code, structure.arrays
        self._table = np.array([0, *(n for a in self._arrays for n in (a.ctypes.data, *a.shape))], dtype=np.int64)
        self.address, self.data_address = code.function.address, self._table.ctypes.data
        self.has_gradient = code.has_gradient
        self.size = sum(prod(v.type.shape) for v in structure.parameters)

    def __call__(self, points: Array) -> tuple[Array, Array | None]:
        points = np.array(points, dtype=float, order="C", copy=None if points.flags.writeable else True)
        if points.shape[1:] != (self.size,):
            raise ValueError(f"expected rows of {self.size} values, got shape {points.shape}")
        values, gradients = _rows(_CALLABLE(self.address), points, self._table)
        return values, gradients if self.has_gradient else None


@cached_njit(nogil=True)
def _rows(function: Any, points: Array, table: Array) -> tuple[Array, Array]:
    values, gradients = np.empty(len(points)), np.zeros_like(points)
    x, g, v, stride = points.ctypes.data, gradients.ctypes.data, values.ctypes.data, 8 * points.shape[1]
    for i in range(len(points)):
        row, gradient = address_as_void_pointer(x + i * stride), address_as_void_pointer(g + i * stride)
        function(points.shape[1], row, gradient, address_as_void_pointer(v + 8 * i), table.ctypes)
    return values, gradients


def _gradient(output: Variable, parameters: list[Variable]) -> Variable | None:
    if not all(v.dtype.startswith("float") for v in parameters):
        return None
    try:
        return pt.concatenate([g.ravel() for g in pt.grad(output, parameters, disconnected_inputs="ignore")])
    except (NotImplementedError, NullTypeGradError):
        return None


def _compile(structure: Structure, without: frozenset[Rewrite], zeros_absorb: bool) -> _Code:
    output, parameters, slots = structure.rebuild()
    graphs = checks_as_switches([output])
    output = rewrite_pregrad((graphs if Rewrite.STABLE_LOGS in without else stabilise(graphs))[0])
    gradient = _gradient(output, parameters)
    if gradient is not None and zeros_absorb:
        gradient = with_absorbing_zeros(gradient, output)
    ends = np.cumsum([prod(v.type.shape) for v in parameters])
    point = pt.tensor(shape=(int(ends[-1]),), dtype="float64")
    pieces = {}
    for v, end in zip(parameters, ends, strict=True):
        piece = point[int(end) - prod(v.type.shape) : int(end)].reshape(v.type.shape)
        # A count k stands for the whole interval around k, which makes its probability a density.
        pieces[v] = (piece if v.dtype.startswith("float") else pt.floor(piece + 0.5)).astype(v.dtype)
    outputs = substitute([output, pt.zeros_like(point) if gradient is None else gradient], pieces)
    errors: deque[Exception] = deque(maxlen=1)
    outputs = guarded(outputs, errors)
    mode = get_mode("NUMBA").including("local_check_parameter_to_ninf_switch")
    with pytensor.config.change_flags(numba__cache=pytensor.config.numba__cache and Rewrite.CACHE not in without):
        outputs = [v.astype("float64") for v in outputs]
        inner = pytensor.function([point, *slots], outputs, mode=mode, on_unused_input="ignore").vm.jit_fn
        return _Code(_wrap(inner, int(ends[-1]), slots), gradient is not None, errors)


def _wrap(inner: Any, size: int, slots: list[Variable]) -> Any:
    arguments, entry = [], 1
    for slot in slots:
        shape = "".join(f"table[{entry + 1 + axis}], " for axis in range(slot.ndim))
        dtype = "bool_" if slot.dtype == "bool" else slot.dtype
        arguments.append(f"carray(pointer(table[{entry}]), ({shape}), np.{dtype})")
        entry += 1 + slot.ndim
    source = _SOURCE.format(size=size, table_size=entry, arguments=as_tuple(arguments))
    names = {"carray": numba.carray, "pointer": address_as_void_pointer}
    function, may_be_kept = wrapper(source, "log_density", inner, names)
    return numba.cfunc(_SIGNATURE, cache=may_be_kept)(function)
