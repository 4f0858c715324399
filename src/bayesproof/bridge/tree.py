"""Let each coordinate's whole distribution depend on one other coordinate, its parent.

This is the shape of a latent series that is far from normal, and of a coefficient with a scale of its own.
"""

from dataclasses import dataclass

import numpy as np
from scipy.sparse import csgraph

from bayesproof.bridge import surface
from bayesproof.bridge.affine import mean_and_sd
from bayesproof.bridge.flow import Layer, Pullback
from bayesproof.bridge.target import Sample
from bayesproof.inputs import Array
from bayesproof.threads import in_blocks

_LINKS_AT_ONCE = 16


@dataclass(frozen=True)
class Tree(Layer):
    """With u = (parent − a) / b and r = (child − c − d u) / e, the child's z is S(r, u). Roots pass through."""

    #: Rows of (parent, child), each parent before its children.
    links: Array
    #: Rows of (a, b, c, d, e).
    lines: Array
    surfaces: Array
    name = "tree"

    @property
    def cost(self) -> float:
        return 30.0 * len(self.links)

    def push(self, z: Array) -> tuple[Array, Array, Pullback]:
        x, log_det = surface.push(np.ascontiguousarray(z), self.links, self.lines, self.surfaces)
        return x, log_det, lambda score: surface.back(x, score.copy(), self.links, self.lines, self.surfaces)[1]

    def invert(self, x: Array) -> Array:
        return surface.back(np.ascontiguousarray(x), np.zeros(x.shape), self.links, self.lines, self.surfaces)[0]


def _choose_links(standard: Array) -> Array:
    """The forest that holds the most dependence (Chow and Liu 1968), as seen in values and their sizes."""
    n, d = standard.shape
    features = np.hstack([standard, np.abs(standard)], dtype=np.float32).clip(-3, 3)
    features -= features.mean(0)
    features /= np.linalg.norm(features, axis=0)
    squares = np.minimum((features.T @ features) ** 2, 0.9999).reshape(2, d, 2, d)
    information = -np.log1p(-squares).sum((0, 2)) / 2
    # Past what correlated draws of independent coordinates would show, and enough to pay for a map.
    linked = np.triu(information > (25 + 5 * np.log(d)) / n, 1)
    forest = csgraph.minimum_spanning_tree(-information.astype(float) * linked)
    links = []
    for root in np.unique(csgraph.connected_components(forest, directed=False)[1], return_index=True)[1]:
        order, parents = csgraph.breadth_first_order(forest, root, directed=False)
        links += [(parents[child], child) for child in order[1:]]
    return np.array(links, dtype=int)


def fit_tree(sample: Sample) -> Tree | None:
    mean, sd = mean_and_sd(sample.x)
    standard = (sample.x - mean) / sd
    links = _choose_links(standard) if len(standard) >= 1000 else np.empty((0, 2))
    if not len(links):
        return None

    def fit_block(block: slice) -> tuple[Array, Array]:
        parents, children = links[block].T
        u, v = standard.T[parents], standard.T[children]
        correlation = (u * v).mean(1)
        left = np.sqrt(np.maximum(1 - correlation**2, 1e-12))
        r, scale = (v - correlation[:, None] * u) / left[:, None], left * sd[children]
        score = None if sample.score is None else sample.score.T[children] * scale[:, None]
        lines = mean[parents], sd[parents], mean[children], correlation * sd[children], scale
        return np.column_stack(lines), surface.fit(r, u, score)

    blocks = in_blocks(fit_block, len(links), _LINKS_AT_ONCE)
    return Tree(links, *(np.concatenate(parts) for parts in zip(*blocks, strict=True)))
