import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from harness.servers import keep_clients_on_loopback

keep_clients_on_loopback()

pytest_plugins = ["tests.cluster", "tests.screen", "tests.servers"]
ROOT = Path(__file__).resolve().parents[1]

settings.register_profile(
    "seeded", derandomize=True, deadline=None, max_examples=25, suppress_health_check=list(HealthCheck)
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def data():
    """The folder of public data for measuring. Tests that use it skip where it is absent."""
    folder = Path(os.environ.get("SPARSENB_DATA", ROOT.parent / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("no public data: set SPARSENB_DATA")
    return folder
