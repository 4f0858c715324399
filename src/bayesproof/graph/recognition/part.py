"""The closed form of some of a model's variables, and of all of them as a product of such parts."""

from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from bayesproof.graph.identity import Points
from bayesproof.inputs import Array


class Part(Protocol):
    @property
    def log_integral(self) -> float: ...

    def log_density(self, points: Points) -> Array: ...

    def draw(self, size: int, rng: np.random.Generator) -> Points: ...

    def mode(self) -> Points: ...

    def marginals(self) -> dict[str, Any]: ...

    def predictives(self) -> dict[str, Any]: ...


@dataclass(frozen=True)
class Product:
    parts: list[Part]

    @property
    def log_integral(self) -> float:
        return float(sum(part.log_integral for part in self.parts))

    def log_density(self, points: Points) -> Array:
        return np.asarray(sum(part.log_density(points) for part in self.parts))

    def draw(self, size: int, rng: np.random.Generator) -> Points:
        return {name: value for part in self.parts for name, value in part.draw(size, rng).items()}

    def mode(self) -> Points:
        return {name: value for part in self.parts for name, value in part.mode().items()}

    def marginals(self) -> dict[str, Any]:
        return {name: value for part in self.parts for name, value in part.marginals().items()}

    def predictives(self) -> dict[str, Any]:
        return {name: value for part in self.parts for name, value in part.predictives().items()}
