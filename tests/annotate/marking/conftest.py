import os
from pathlib import Path

import pytest

from tests.annotate.marking.program import use_stand_ins, write_things


@pytest.fixture
def things(tmp_path, monkeypatch):
    """A dataset of two classes that the library lacks, in the current folder. No model is loaded."""
    use_stand_ins(monkeypatch.setattr)

    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parents[3]), prepend=os.pathsep)
    monkeypatch.chdir(tmp_path)
    return write_things(tmp_path / "things")
