"""Fixtures of the end-to-end tests: one control plane a process, emptied after each test."""

import pytest

from respread.sandbox import Sandbox
from tests.e2e.kit.cluster import Cluster
from tests.e2e.kit.reset import reset, revive


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox() as started:
        yield started


@pytest.fixture
def cluster(sandbox):
    """A cluster with no nodes and no pods, and a fresh namespace."""
    view = Cluster(sandbox)
    yield view
    revive(sandbox)
    try:
        view.cleanup.close()
    finally:
        reset(sandbox)
