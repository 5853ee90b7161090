import pytest
from support.chains import Runs


@pytest.fixture
def run(tmp_path):
    return Runs(tmp_path)
