"""Fixtures for the servers on loopback."""

import uuid

import fsspec
import pytest

from harness.servers import http_server, s3_server


@pytest.fixture
def web(tmp_path):
    """An HTTP server of the test's folder."""
    with http_server(tmp_path) as server:
        yield server


@pytest.fixture(scope="session")
def _s3_for_all():
    with s3_server() as server:
        yield server


@pytest.fixture
def s3(_s3_for_all):
    """The S3 server, for its counts and faults."""
    yield _s3_for_all
    _s3_for_all.reset()


@pytest.fixture
def bucket(s3):
    """The URL of a new, empty bucket."""
    name = uuid.uuid4().hex
    fsspec.filesystem("s3").mkdir(name)
    s3.reset()
    return f"s3://{name}"
