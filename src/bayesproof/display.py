"""How results print in a terminal and in a notebook, and how long work shows its progress."""

import sys
import unicodedata
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from html import escape
from importlib import import_module
from typing import Any

import pandas as pd
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

_IN_ASCII = {
    "±": "+/-",
    "−": "-",
    "–": "-",
    "×": "x",
    "≤": "<=",
    "≥": ">=",
    "≈": "~",
    "∞": "inf",
    "√": "sqrt",
    "→": "->",
}


def printable(text: str) -> str:
    """The text, with whatever standard output cannot encode spelt out or escaped."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"

    def spelt(character: str) -> str:
        if character.encode(encoding, "ignore"):
            return character
        name = unicodedata.name(character, "")
        if name.startswith("GREEK SMALL LETTER"):
            return name.removeprefix("GREEK SMALL LETTER ").lower().replace("lamda", "lambda")
        return _IN_ASCII.get(character) or character.encode("ascii", "backslashreplace").decode()

    return text if text.isascii() else text.translate({ord(character): spelt(character) for character in set(text)})


def format_number(value: float) -> str:
    return f"{value:.6g}"


def format_with_error(value: float, error: float) -> str:
    """The value to the digits that its error supports."""
    if not error > 0:
        return f"{value:.6f}"
    decimals = max(1 - int(f"{error:e}".partition("e")[2] or 0), 0)
    return f"{value:.{decimals}f} ± {error:.{decimals}f}" if decimals < 7 else f"{value:.6f} ± {error:.0e}"


class Displayed:
    """A result that is a headline, a table and some notes. All of its text is escaped in HTML."""

    def _parts(self) -> tuple[str, pd.DataFrame | None, list[str]]:
        raise NotImplementedError

    def __repr__(self) -> str:
        headline, table, notes = self._parts()
        lines = [headline, *notes]
        if table is not None and not table.empty:
            lines.insert(1, table.to_string(float_format=format_number, na_rep="", index=False))
        return printable("\n".join(lines))

    def _repr_html_(self) -> str:
        headline, table, notes = self._parts()
        html = f"<p><strong>{escape(headline)}</strong></p>"
        if table is not None and not table.empty:
            with pd.option_context("display.max_colwidth", None):
                html += table.to_html(float_format=format_number, na_rep="", index=False, border=0)
        # These classes stop MathJax from reading dollar signs in names as mathematics.
        html += "".join(f"<p>{escape(note)}</p>" for note in notes)
        return f'<div class="tex2jax_ignore mathjax_ignore">{html}</div>'

    def plot(self, *args: Any, **options: Any) -> Any:
        """Draw this result and return the Matplotlib figure."""
        # By name, as plots sit above every result and Matplotlib is slow to import.
        return import_module("bayesproof.plots").plot(self, *args, **options)


@contextmanager
def progress(description: str, enabled: bool) -> Iterator[Callable[[float, float, str], None]]:
    """A bar on standard error that vanishes when done; yields `update(done, total, note)`."""
    if not enabled:
        yield lambda done, total, note: None
        return
    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    console = Console(stderr=True)
    shown = console.is_terminal or console.is_jupyter
    with Progress(*columns, console=console, transient=True, disable=not shown) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total, note: bar.update(
            task, completed=done, total=total, description=f"{description} {note}"
        )
