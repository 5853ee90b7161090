import pytest
from hypothesis import HealthCheck, settings

settings.register_profile(
    "quick",
    derandomize=True,
    deadline=None,
    max_examples=50,
    database=None,
    suppress_health_check=HealthCheck,
)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    """No test sees the user's own state, keys or proxies."""
    monkeypatch.setenv("QUERYMILL_HOME", str(tmp_path / "home"))
    monkeypatch.setenv("NO_PROXY", "127.0.0.1,localhost")
    monkeypatch.setenv("TEST_KEY", "secret-key-0123456789")
    monkeypatch.delenv("QUERYMILL_CONFIG", raising=False)
    return tmp_path / "home"
