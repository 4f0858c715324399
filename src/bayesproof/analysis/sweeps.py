"""What `sensitivity` and `sequential` share: each has the user build many models, and fits them afterwards."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from bayesproof.graph.editing import snapshot
from bayesproof.results import Evidence


def held(entry: Any) -> Any:
    """A model, a `(model, idata)` pair or an `Evidence` as it is now: the next may be this one after `pm.set_data`."""
    if isinstance(entry, Evidence):
        return entry
    if isinstance(entry, tuple | list) and len(entry) == 2:
        return snapshot(entry[0], deterministics=False), entry[1]
    return snapshot(entry, deterministics=False)


def grouped_notes(steps: Sequence[tuple[str, Iterable[str]]]) -> list[str]:
    """Each note once, with the labels of the steps that have it."""
    holders = defaultdict(list)
    for label, notes in steps:
        for note in dict.fromkeys(notes):
            holders[note].append(label)
    return [note if len(at) == len(steps) > 1 else f"At {', '.join(at)}: {note}" for note, at in holders.items()]
