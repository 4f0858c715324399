"""Reference material that lies beside a maintainer's checkout, and is not part of the project."""

import json
from pathlib import Path

import pytest

REFERENCE = Path(__file__).parents[2] / "shared" / "reference"
needs_reference = pytest.mark.skipif(not REFERENCE.is_dir(), reason="../shared/reference is absent")


def reference_list(file, key):
    return json.loads((REFERENCE / file).read_text())[key] if REFERENCE.is_dir() else []
