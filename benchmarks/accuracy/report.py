"""The benchmark's tables, in Markdown, and its figure."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy import stats

from benchmarks.accuracy.cases import CASES
from benchmarks.accuracy.peers import ON_OUR_DRAWS, PEERS
from benchmarks.accuracy.runs import OUT, read, results_file
from benchmarks.tables import markdown


def _rmse(rows):
    errors = np.array([row["error"] for row in rows], float)
    return np.sqrt(np.mean(errors[np.isfinite(errors)] ** 2)) if np.isfinite(errors).any() else np.nan


def _summary(name, seeds):
    ours = pd.DataFrame(read(name, "bayesproof")[:seeds])
    given = ours[ours["refusal"].isna()]
    peers = {method: read(name, method) for method in PEERS}
    sampling, seconds, z = ours["sampling"].median(), ours["seconds"].median(), given["error"] / given["se"]
    rmse = {"bayesproof": _rmse(given.to_dict("records"))} | {method: _rmse(rows) for method, rows in peers.items()}
    times = {
        m: np.median([r["seconds"] for r in rows]) + sampling * (m in ON_OUR_DRAWS) for m, rows in peers.items() if rows
    }
    # On a model with no data SMC returns 0 by construction, which is no estimate.
    ranked = [m for m in times if rmse[m] > 0]
    best = min((rmse[m] for m in ranked if m in ON_OUR_DRAWS), default=np.nan)
    work = min((rmse[m] ** 2 * times[m] for m in ranked), default=np.nan)

    def cell(method):
        if results_file(name, method).with_suffix(".unsupported").exists():
            return "n/a"
        if not peers[method] or np.isnan(rmse[method]):
            return "failed" if peers[method] or results_file(name, method).with_suffix(".failed").exists() else "cap"
        return f"{rmse[method]:.2g}" + (f" ({len(peers[method])})" if len(peers[method]) < seeds else "")

    return {
        "case": name + " *" * CASES[name].held_out,
        "kind": CASES[name].kind,
        "d": int(ours["size"].iloc[0]),
        "rmse": rmse,
        "cells": {method: cell(method) for method in PEERS},
        "gain": best / rmse["bayesproof"],
        "times": times,
        "work gain": work / (rmse["bayesproof"] ** 2 * (sampling + seconds)),
        "sampling": sampling,
        "estimate": seconds,
        "compilation": ours["compilation"].iloc[0],
        "covered": (z.abs() < 2).to_numpy(),
        "refused": len(ours) - len(given),
        "held out": CASES[name].held_out,
    }


def write(names, seeds):
    rows = [_summary(name, seeds) for name in names]
    errors = [
        {
            "Case": r["case"],
            "Kind": r["kind"],
            "d": r["d"],
            "bayesproof": f"{r['rmse']['bayesproof']:.2g}",
            **r["cells"],
            "Gain": f"{float(f'{r["gain"]:.2g}'):,g}",
        }
        for r in rows
    ]
    times = [
        {
            "Case": r["case"],
            "Compile": f"{r['compilation']:.1f}",
            "Sample": f"{r['sampling']:.2f}",
            "Estimate": f"{r['estimate']:.2f}",
            **{
                m: f"{r['times'][m] - r['sampling'] * (m in ON_OUR_DRAWS):.2g}" if m in r["times"] else ""
                for m in PEERS
            },
            "Error² × time gain": f"{r['work gain']:.2g}",
            "Within 2 se": f"{r['covered'].mean():.0%}",
            "Refused": r["refused"],
        }
        for r in rows
    ]

    def mean(key, held_out=None):
        values = [r[key] for r in rows if np.isfinite(r[key]) and held_out in (None, r["held out"])]
        return f"{stats.gmean(values):,.0f}" if values else "none"

    totals = [
        ("RMSE gain, geometric mean", mean("gain")),
        ("The same on the held-out cases", mean("gain", True)),
        ("Least RMSE gain", f"{min(r['gain'] for r in rows):.1f}"),
        ("Error² × time gain, geometric mean", mean("work gain")),
        ("Truth within 2 se, all runs", f"{np.mean([r['covered'].mean() for r in rows]):.1%}"),
        ("The same on the worst case", f"{min(r['covered'].mean() for r in rows):.0%}"),
        (
            "Cases over the time limit",
            ", ".join(r["case"] for r in rows if r["estimate"] > max(1, r["sampling"])) or "none",
        ),
        *(
            (
                f"{n}: RMSE over its published error",
                f"{r['rmse']['bayesproof'] / CASES[n].published_error:.2g}",
            )
            for n, r in zip(names, rows, strict=True)
            if CASES[n].published_error
        ),
    ]
    text = "\n\n".join(map(markdown, ([{"Figure": a, "Measured": b} for a, b in totals], errors, times)))
    (OUT / "accuracy.md").write_text(text + "\n", encoding="utf-8")
    _figure(rows)
    return text


def _figure(rows):
    figure, axes = plt.subplots(figsize=(8, 1.2 + 0.27 * len(rows)), layout="constrained")
    labels = [f"{r['case']} ({r['d']})" for r in rows]
    for method, marker in zip(["bayesproof", *PEERS], "osDv^x", strict=True):
        style = {"color": "k"} if method == "bayesproof" else {"alpha": 0.7, "ms": 5}
        axes.plot([r["rmse"][method] for r in rows], labels, marker, label=method, **style)
    axes.set(xscale="log", xlabel="RMSE of the log evidence (parameters in brackets; * held out of tuning)")
    axes.invert_yaxis()
    axes.grid(alpha=0.3)
    figure.legend(loc="outside upper center", ncols=6, frameon=False, columnspacing=0.6, handletextpad=0.1)
    figure.savefig(OUT / "accuracy.png", dpi=100)
