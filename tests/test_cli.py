import json
import subprocess
import sys

import pytest

from bayesproof import models
from bayesproof.cli import main

SCRIPT = """
import pymc as pm, bayesproof as bp
from scipy import stats

print("noise")
with pm.Model() as mine:
    pm.Binomial("k", 10, pm.Beta("p", 1, 1), observed=3)
mine_claim = bp.Solution({{"p": stats.beta(4, {failures})}})

def other():
    with pm.Model() as model:
        pm.Binomial("k", 10, pm.Beta("p", 2, 2), observed=3)
    return model

if __name__ == "__main__":
    raise SystemExit("run as a script")
"""


def test_list(capsys):
    assert main(["list"]) == 0
    assert [line.split()[0] for line in capsys.readouterr().out.splitlines()] == [
        *models.LECTURES,
        *models.NON_CONJUGATE,
    ]


def test_names_with_a_seed(capsys, tmp_path):
    outputs = []
    for _ in range(2):
        assert main(["verify", "coin_biased", "coin_fair", "--seed", "1", "--html", str(tmp_path / "page.html")]) == 0
        outputs.append(capsys.readouterr().out)
    assert outputs[0] == outputs[1]
    assert "-5.52545" in outputs[0]
    assert "2 of 2 models pass" in outputs[0]
    assert (tmp_path / "page.html").read_text(encoding="utf-8").count("data:image/png") == 2


@pytest.mark.parametrize(("failures", "status", "verdict"), [(8, 0, "pass"), (7, 1, "fail")])
def test_a_file_as_json(capsys, tmp_path, failures, status, verdict):
    path = tmp_path / "my models.py"
    path.write_text(SCRIPT.format(failures=failures))
    assert main(["verify", str(path), "--json", "--seed", "1"]) == status
    reports = json.loads(capsys.readouterr().out)
    assert {name: report["verdict"] for name, report in reports.items()} == {
        f"{path}:mine": verdict,
        f"{path}:other": "pass",
    }


@pytest.mark.parametrize(
    ("content", "words"),
    [(None, "neither"), ("x = 1", "defines no PyMC model"), ("1 / 0", "ZeroDivisionError")],
)
def test_mistakes_exit_with_2(capsys, tmp_path, content, words):
    if content:
        (tmp_path / "file.py").write_text(content)
    with pytest.raises(SystemExit, match="2"):
        main(["verify", str(tmp_path / "file.py")])
    assert words in capsys.readouterr().err


def test_help_loads_no_numerical_library():
    code = "import sys, bayesproof.cli; sys.exit('numpy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
