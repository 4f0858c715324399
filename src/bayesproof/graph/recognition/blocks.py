"""An independent part of a recognised posterior."""

from dataclasses import dataclass
from typing import Any

from bayesproof.conjugate import Family
from bayesproof.errors import ImproperPriorError
from bayesproof.inputs import Array


@dataclass(frozen=True)
class Block:
    """A member of a conjugate family, and for each of its parameters the atoms that it stands for."""

    posterior: Family[Any]
    atoms: dict[str, Array]


def improper_posterior(name: str) -> ImproperPriorError:
    return ImproperPriorError(
        f"The posterior of `{name}` is improper: its prior is, and the data do not pin it down. Give it a proper "
        "prior, or more data."
    )
