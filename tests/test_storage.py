from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
import pytest
import xarray as xr
from scipy import stats

import bayesproof as bp
from bayesproof import models


@pytest.fixture(scope="module")
def results():
    model = models.multinomial({"a/b": 3, "ü": 1, "100%": 2})
    idata = bp.sample(model, random_seed=0)
    wrong = bp.Solution({"p": stats.dirichlet([4, 2, 2])})
    return {
        "idata": idata,
        "evidence": bp.evidence(model, idata, method="bridge", random_seed=0),
        "comparison": bp.compare({"biased": models.coin(), ("fair", 0.5): models.coin(prior=0.5)}, prior=[1, 3]),
        "report": bp.verify(model, wrong, idata=idata, random_seed=0),
    }


def test_everything_comes_back(results, tmp_path):
    bp.save(tmp_path / "fit.nc", *results.values())
    saved = bp.load(tmp_path / "fit.nc")
    xr.testing.assert_identical(saved.idata, results["idata"])
    assert vars(saved.evidence) == vars(results["evidence"])
    assert saved.comparison.table.equals(results["comparison"].table)
    assert saved.report.to_dict() == results["report"].to_dict()
    assert saved.report.table.equals(results["report"].table)
    assert saved.report.plot().axes
    assert len(az.summary(az.from_netcdf(tmp_path / "fit.nc"))) == 3


def test_what_netcdf_cannot_hold_comes_back_too(tmp_path):
    ragged = np.empty(2, object)
    ragged[:] = [1.0, None], [True]
    variables = {
        "speed": ("chain", [1.0, np.nan], {"unit": None}),
        "stages": ("chain", ragged),
        "flag": ("chain", [True, False]),
    }
    dataset = xr.Dataset(variables, {"chain": np.array([1, "x"], object)}, {"options": {"a": (1, 2)}, "is_done": True})
    tree = xr.DataTree.from_dict({"/": xr.Dataset(attrs={"title": "t"}), "posterior": dataset})
    bp.save(tmp_path / "odd.nc", idata=tree)
    xr.testing.assert_identical(bp.load(tmp_path / "odd.nc").idata, tree)


def test_an_interrupted_write_leaves_the_old_file(results, tmp_path, monkeypatch):
    def interrupted(self, path, **options):
        Path(path).write_bytes(b"half")
        raise KeyboardInterrupt

    bp.save(tmp_path / "fit.nc", results["evidence"])
    monkeypatch.setattr(xr.DataTree, "to_netcdf", interrupted)
    with pytest.raises(KeyboardInterrupt):
        bp.save(tmp_path / "fit.nc", results["idata"])
    assert [path.name for path in tmp_path.iterdir()] == ["fit.nc"]
    assert bp.load(tmp_path / "fit.nc").evidence.log_evidence == results["evidence"].log_evidence


def test_format_1_still_opens():
    saved = bp.load(Path(__file__).parent / "data" / "format-1.nc")
    assert saved.idata.posterior["theta"].shape == (2, 100)
    assert saved.evidence.log_evidence == pytest.approx(-np.log(251), abs=1e-3)
    assert saved.comparison.log_bayes_factor("biased", "fair") == pytest.approx(-0.49253939158049)
    assert saved.report.diagnosis[0].right == pytest.approx(142)


def test_other_files_are_refused(tmp_path, monkeypatch, results):
    (tmp_path / "text.nc").write_text("not netCDF")
    results["idata"].to_netcdf(tmp_path / "plain.nc")
    for name in ("text.nc", "plain.nc"):
        with pytest.raises(bp.InputError, match="not written by"):
            bp.load(tmp_path / name)
    with monkeypatch.context() as patch:
        patch.setattr("bayesproof.storage.FORMAT_VERSION", 99)
        bp.save(tmp_path / "future.nc", results["evidence"])
    with pytest.raises(bp.InputError, match="newer"):
        bp.load(tmp_path / "future.nc")
    with pytest.raises(bp.InputError, match="Model"):
        bp.save(tmp_path / "model.nc", pm.Model())
