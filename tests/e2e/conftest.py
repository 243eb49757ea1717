"""Fixtures of the end-to-end tests: one control plane a process, emptied after each test."""

import contextlib

import pytest

from respread.sandbox import Sandbox
from tests.e2e.kit.cluster import Cluster
from tests.e2e.kit.operators import Operators
from tests.e2e.kit.proxy import Proxy
from tests.e2e.kit.reset import reset, revive

_PASSED = pytest.StashKey[bool]()


def pytest_collection_modifyitems(items):
    """Run the tests that share an operator in a row, since any other test ends its process."""
    items.sort(key=lambda item: "operator" in item.fixturenames)


@pytest.fixture(scope="session")
def sandbox():
    with Sandbox() as started:
        yield started


@pytest.fixture(scope="session")
def operators(sandbox):
    return Operators(sandbox)


@pytest.fixture
def cluster(request, sandbox, operators):
    """A cluster with no nodes and no pods, and a fresh namespace."""
    operators.begin_test(shares="operator" in request.fixturenames)
    view = Cluster(sandbox)
    yield view
    with contextlib.ExitStack() as steps:  # They run last to first, even if one fails.
        steps.callback(operators.settle, view)
        steps.callback(reset, sandbox)
        steps.callback(view.cleanup.close)
        steps.callback(operators.end_test, request.node.stash.get(_PASSED, False))
        revive(sandbox)


@pytest.fixture
def installed(cluster, operators):
    """`manifests/base` is applied, and no operator runs."""
    operators.install()


@pytest.fixture
def operator(cluster, operators):
    """A leading operator on `manifests/base`, with the webhook. Tests share its process."""
    return operators.shared()


@pytest.fixture
def start_operator(cluster, operators):
    """start_operator(*flags, full=, webhook=, identity=, env=, server=, wait=) -> Operator"""
    return operators.start


@pytest.fixture
def proxy(sandbox):
    with contextlib.closing(Proxy(sandbox)) as started:
        yield started


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call(item):
    """Fail a test whose operator lacked a right or crashed, and explain every failure."""
    if "cluster" not in getattr(item, "funcargs", {}):
        return (yield)
    operators = item.funcargs["operators"]
    try:
        result = yield
        if not item.get_closest_marker("expects_forbidden"):
            refused = operators.forbidden()
            assert not refused, f"RBAC refused the operator: {refused[:5]}"
        if not item.get_closest_marker("expects_traceback"):
            crashes = operators.tracebacks()
            assert not crashes, f"the operator logged a traceback: {crashes[0]}"
    except BaseException:
        for title, text in operators.report():
            item.add_report_section("call", title, text)
        raise
    item.stash[_PASSED] = True
    return result
