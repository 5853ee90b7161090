import pytest
from support.folders import known_run


@pytest.fixture(scope="session")
def known(tmp_path_factory):
    return known_run(tmp_path_factory.mktemp("analyse") / "it's [known]")
