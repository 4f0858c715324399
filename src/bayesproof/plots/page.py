"""Reports as one HTML page that needs nothing else."""

import base64
import io
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
import pandas as pd

from bayesproof.plots import checks
from bayesproof.verification.report import Report, summarise

_PAGE = """<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<title>bayesproof verification</title>
<style>
body {{ font: 15px/1.45 system-ui, sans-serif; max-width: 62rem; margin: 2rem auto; padding: 0 1rem; color: #222; }}
table {{ border-collapse: collapse; display: block; overflow-x: auto;
  font-variant-numeric: tabular-nums; margin: 1rem 0; }}
th, td {{ padding: .2rem .7rem; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap; }}
th:first-child, td:first-child {{ text-align: left; }}
summary {{ cursor: pointer; font-weight: 600; padding: .3rem 0; }}
img {{ max-width: 100%; }}
.pass {{ color: #17692f; }} .fail, .error {{ color: #b3261e; }} .inconclusive {{ color: #8a5a00; }}
</style></head><body><h1>bayesproof verification</h1>
{body}
</body></html>
"""


def _image(report: Report) -> str:
    kind, buffer = checks.kinds_of(report)[0], io.BytesIO()
    figure = checks.report(report, kind)
    figure.savefig(buffer, format="png")
    plt.close(figure)
    return f'<img alt="{kind} plot" src="data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}">'


def write_page(outcomes: Mapping[str, Any], path: str | Path | None) -> str:
    """`outcomes` are reports, or the errors that took their place."""
    with pd.option_context("display.max_colwidth", None):
        sections = [summarise(outcomes).to_html(index=False, border=0)] if len(outcomes) > 1 else []
    for name, outcome in outcomes.items():
        is_report = isinstance(outcome, Report)
        verdict = outcome.verdict if is_report else "error"
        content = (
            outcome._repr_html_() + (_image(outcome) if len(outcome.table) else "")
            if is_report
            else f"<p>{escape(str(outcome))}</p>"
        )
        state = " open" if verdict != "pass" or len(outcomes) == 1 else ""
        sections.append(
            f'<details{state}><summary>{escape(name)}: <span class="{verdict}">{verdict}</span></summary>'
            f"{content}</details>"
        )
    page = _PAGE.format(body="\n".join(sections))
    if path is not None:
        Path(path).write_text(page, encoding="utf-8")
    return page
