import pytest
from support.command import Job
from support.sandbox import sandbox


@pytest.fixture
def job(tmp_path):
    return Job(tmp_path)


@pytest.fixture(scope="module")
def provider():
    """For tests that do not count on the provider's own statistics."""
    with sandbox(canned=True, rate="unlimited", latency=0, jitter=0, price=0.01) as served:
        yield served
