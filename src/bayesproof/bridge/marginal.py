"""Fit each coordinate's own distribution, and the map that makes it normal.

The derivative of a coordinate's log density is taken to be piecewise linear. Two sources inform it:
the likelihood of the draws, and the gradients, whose conditional mean is that very derivative. For
a coordinate that is independent of the rest, the gradients give it with no noise at all.
"""

import numpy as np
from scipy import special

from bayesproof.bridge.spline import Splines, interval_sums
from bayesproof.bridge.target import Sample
from bayesproof.inputs import Array
from bayesproof.threads import in_blocks

_NODES_PER_INTERVAL = 3
_COLUMNS_AT_ONCE = 64
# A shape term must raise twice the log likelihood by this much; more than AIC's 2, as draws are correlated.
_PRICE_OF_A_TERM = 6.0
_STIFFNESS = 30.0
#: Between any two knots there is the mass of this many draws.
_LEAST_DRAWS = 0.1


def fit_marginals(sample: Sample, keep_normal: bool = False) -> Splines | None:
    """Maps for the coordinates that are clearly not normal, or with `keep_normal`, for all."""
    n, d = sample.x.shape
    if n < 200:
        return None

    def fit_block(block: slice) -> list[Array]:
        x = np.ascontiguousarray(sample.x[:, block].T)
        score = None if sample.score is None else _tamed(np.ascontiguousarray(sample.score[:, block].T))
        with np.errstate(all="ignore"):
            knots = _place_knots(x, 49 if n > 5000 else 33 if d < 40 else 21)
            nodes, integrals = _integrated_hats(knots)
            derivative, shaped = _fit_derivative(x, score, knots, nodes, integrals)
            z, slope, growth = _tabulate(nodes, np.matvec(integrals, derivative), _refine(derivative), n)
            kept = (shaped | keep_normal) & (np.diff(z) > 0).all(1) & np.isfinite(z + np.log(slope)).all(1)
        return [table[kept] for table in (np.arange(d)[block], z, nodes, slope, growth)]

    blocks = in_blocks(fit_block, d, _COLUMNS_AT_ONCE)
    tables = [np.concatenate(parts) for parts in zip(*blocks, strict=True)]
    return Splines(*tables) if len(tables[0]) else None


def _tamed(score: Array) -> Array:
    """An earlier layer can leave a few gradients far beyond the rest, and they would decide a regression."""
    limit = 4 * np.partition(np.abs(score), -6, axis=1)[:, [-6]]
    return np.clip(score, -limit, limit)


def _place_knots(x: Array, count: int) -> Array:
    """Mostly even in normal scores, and partly in distance, so that gaps between modes get knots too."""
    n = x.shape[1]
    scores = np.linspace(1, -1, 129) * special.ndtri(0.5 / n)
    ranks = np.unique((special.ndtr(scores) * n).astype(int).clip(0, n - 1))
    quantiles = np.sort(x)[:, ranks]
    low, centre, high = (quantiles[:, [np.searchsorted(ranks, q * n)]] for q in (0.16, 0.5, 0.84))
    width = high - low + 1e-7 * (quantiles[:, -1:] - quantiles[:, :1])
    distance = np.arcsinh((quantiles - centre) / width)
    first, span, normal = distance[:, :1], distance[:, -1:] - distance[:, :1], special.ndtri((ranks + 0.5) / n)
    measure = 0.2 * (distance - first) / span + 0.8 * (normal - normal[0]) / (normal[-1] - normal[0])
    even = np.linspace(0, 1, count)
    placed = np.array([np.interp(even, m, q) for m, q in zip(measure, distance, strict=True)])
    # A chain that sticks repeats a value, and knots must not crowd there.
    return centre + width * np.sinh(0.8 * placed + 0.2 * (first + span * even))


def _refine(at_knots: Array) -> Array:
    """Linear interpolation from knots to nodes, along the last axis."""
    t = np.arange(_NODES_PER_INTERVAL) / _NODES_PER_INTERVAL
    inner = at_knots[..., :-1, None] + np.diff(at_knots)[..., None] * t
    return np.concatenate([inner.reshape(*at_knots.shape[:-1], -1), at_knots[..., -1:]], axis=-1)


def _integrated_hats(knots: Array) -> tuple[Array, Array]:
    """Nodes, and the matrices that take a derivative at the knots to a log density at the nodes."""
    nodes, hats = _refine(knots), _refine(np.eye(knots.shape[1])).T
    steps = np.diff(nodes)[..., None] * (hats[1:] + hats[:-1]) / 2
    return nodes, np.concatenate([np.zeros_like(steps[:, :1]), steps.cumsum(1)], axis=1)


def _shapes(knots: Array) -> Array:
    """Derivatives at the knots from smooth to wiggly. The first two span the normal distributions."""
    count = knots.shape[1]
    t = np.linspace(-1, 1, count)
    waves = np.cos(np.outer(t + 1, np.arange(5, count - 1)) * np.pi / 2)
    shapes = np.tile(np.column_stack([t**0, t, t**2, t**3, t, t**4, waves]), (len(knots), 1, 1))
    shapes[:, :, 1] = knots - knots[:, [count // 2]]
    return np.linalg.qr(shapes)[0]


def _to_knots(left: Array, right: Array) -> Array:
    """Add each interval's two contributions to the knots at its ends."""
    total = np.zeros((len(left), left.shape[1] + 1))
    total[:, :-1] = left
    total[:, 1:] += right
    return total


def _regression(sums: Array, shapes: Array, n: int) -> tuple[Array, Array]:
    """The precision, and precision × estimate, of regressing the gradients on the shapes."""
    one, t, tt, s, st, ss = np.moveaxis(sums, -1, 0)
    beside = (shapes[:, :-1] * (t - tt)[..., None]).mT @ shapes[:, 1:]
    gram = (shapes * _to_knots(one - 2 * t + tt, tt)[..., None]).mT @ shapes + beside + beside.mT
    moment = np.vecmat(_to_knots(s - st, st), shapes)
    total = ss.sum(1)
    residual = total - np.vecdot(moment, _solve(gram, moment))
    noise = (np.maximum(residual, 0) + 1e-6 * total) / n
    weight = np.where(noise > 0, 1 / noise, 0)
    return gram * weight[:, None, None], moment * weight[:, None]


def _ridged(matrix: Array) -> Array:
    identity = np.eye(matrix.shape[-1])
    return matrix + identity * (1e-10 * matrix + 1e-12)


def _solve(matrix: Array, vector: Array) -> Array:
    return np.linalg.solve(_ridged(matrix), vector[..., None])[..., 0]


def _fit_derivative(x: Array, score: Array | None, knots: Array, nodes: Array, integrals: Array) -> tuple[Array, Array]:
    """The derivative of the log density at the knots, and which rows need more than a normal."""
    n, shapes = x.shape[1], _shapes(knots)
    count = knots.shape[1]
    sums = interval_sums(x, np.zeros_like(x) if score is None else score, knots)
    precision, moment = _regression(sums, shapes, n)
    # Next to nothing, except where draws are few: there the derivative is held near a straight line.
    widths = np.diff(knots)
    bends = np.diff(np.diff(shapes, axis=1) / widths[..., None], axis=1) * (widths[:, 1:] * widths[:, :-1])[..., None]
    precision = precision + _STIFFNESS * bends.mT @ bends
    one, t, tt = np.moveaxis(sums[..., :3], -1, 0)
    at_knots = np.vecmat(one, integrals[:, :-1:_NODES_PER_INTERVAL])
    observed = moment + np.vecmat(at_knots + _to_knots(widths * (t - tt / 2), widths * tt / 2), shapes)
    basis = integrals @ shapes
    # Simpson's 3/8 rule over each interval's four nodes.
    inner = (widths[..., None] * np.array([1, 3, 3]) / 8).reshape(len(x), -1)
    weights = np.concatenate([inner, np.zeros((len(x), 1))], axis=1)
    weights[:, _NODES_PER_INTERVAL::_NODES_PER_INTERVAL] += widths / 8
    log_weights = np.log(weights)

    def objective(c: Array) -> tuple[Array, Array]:
        log_mass = np.matvec(basis, c) + log_weights
        peak = log_mass.max(1, keepdims=True)
        mass = np.exp(log_mass - peak)
        total = mass.sum(1, keepdims=True)
        value = np.vecdot(observed - np.matvec(precision, c) / 2, c) - n * (peak + np.log(total))[:, 0]
        return value, mass / total

    def maximise(c: Array, free: Array) -> tuple[Array, Array]:
        """Damped Newton steps over the `free` coefficients; also the last curvature."""
        value, mass = objective(c)
        both, rate = free[:, :, None] & free[:, None, :], np.ones(len(x))
        for _ in range(25):
            mean = np.vecmat(mass, basis)
            centred = (basis - mean[:, None]) * np.sqrt(n * mass)[..., None]
            curvature = np.where(both, precision + centred.mT @ centred, np.eye(count))
            gradient = (observed - np.matvec(precision, c) - n * mean) * free
            step = _solve(curvature, gradient)
            if not (np.vecdot(step, gradient) > 0.2).any():
                break
            trial = c + rate[:, None] * step
            new_value, new_mass = objective(trial)
            better = new_value > value
            c[better], value[better], mass[better] = trial[better], new_value[better], new_mass[better]
            rate = np.where(better, np.minimum(1, 2 * rate), rate / 4)
        return c, curvature

    # Start from the histogram, which is close whatever the shape.
    histogram = np.log(_to_knots(one, one) + 1) - np.log(_to_knots(widths, widths))
    at, heights = basis[:, ::_NODES_PER_INTERVAL], _to_knots(one, one) / 2 + 1
    at = at - (np.vecmat(heights, at) / heights.sum(1, keepdims=True))[:, None]
    weighted = at * heights[..., None]
    start = _solve(precision + weighted.mT @ at, moment + np.vecmat(histogram, weighted))
    full, curvature = maximise(start, np.ones((len(x), count), bool))
    # With the shapes made orthogonal in order, each one's gain can be read off alone.
    root = np.linalg.cholesky(_ridged(curvature))
    components = np.vecmat(full, root)
    order = np.cumsum(components[:, 1:] ** 2 - _PRICE_OF_A_TERM, axis=1).argmax(1) + 2
    free = np.arange(count) < order[:, None]
    start = np.linalg.solve(root.mT, (components * free)[..., None])[..., 0] * free
    return np.matvec(shapes, maximise(start, free)[0]), order > 2


def _tabulate(nodes: Array, log_density: Array, derivative: Array, n: int) -> tuple[Array, Array, Array]:
    """Normal scores, slopes and tail growth of the map from a standard normal to this density."""
    width, density = np.diff(nodes), np.exp(log_density - log_density.max(1, keepdims=True))
    # One wild gradient can empty a stretch, which n draws could never show to be empty.
    spacing = _NODES_PER_INTERVAL * np.gradient(nodes, axis=1)
    log_density = np.log(np.maximum(density, _LEAST_DRAWS / n * np.trapezoid(density, nodes)[:, None] / spacing))
    rise = np.diff(log_density)
    log_mass = np.maximum(log_density[:, :-1], log_density[:, 1:]) - (width * np.diff(derivative) / 12).clip(-1, 1)
    mass = width * np.exp(log_mass) * special.exprel(-np.abs(rise))
    total = mass.sum(1, keepdims=True)
    # Each tail gets the mass that its slope implies, within what n draws could have missed.
    edge, inward = np.exp(log_density[:, [0, -1]]) / total, derivative[:, [0, -1]] * [1, -1]
    tails = np.clip(edge / np.maximum(inward, 1e-300), 0.3 / n, np.where(inward > 0, 20 / n, 2 / n))
    cumulative = np.concatenate([tails[:, :1], tails[:, :1] + (mass / total).cumsum(1)], axis=1)
    whole = cumulative[:, -1:] + tails[:, 1:]
    z = special.ndtri(cumulative / whole)
    slope = np.exp(-z * z / 2 - log_density) * total * whole / np.sqrt(2 * np.pi)
    secant = np.diff(nodes) / np.diff(z)
    beside = np.concatenate([secant[:, :1], np.maximum(secant[:, 1:], secant[:, :-1]), secant[:, -1:]], axis=1)
    slope = np.minimum(slope, 3 * beside)
    # The growth that continues the density smoothly, and never a tail lighter than an exponential's.
    growth = inward * slope[:, [0, -1]] - np.abs(z[:, [0, -1]])
    trend = np.log(slope[:, [0, -1]] / slope[:, [12, -13]]) / np.abs(z[:, [0, -1]] - z[:, [12, -13]])
    return z, slope, np.clip(np.maximum(growth, trend), 0.3, 4.0)
