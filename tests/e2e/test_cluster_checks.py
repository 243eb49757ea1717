"""`make test-cluster`, as far as it goes where no container runs."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.pod_faults import NeverReady, PullFailure
from tests.cluster.namespace import LABEL
from tests.e2e.kit import wait_for

ROOT = Path(__file__).parents[2]


@pytest.fixture
def audited(cluster, operator):
    """An administrator's kubeconfig. The audit log has only accounts of this namespace."""
    account = f"--serviceaccount={SYSTEM_NAMESPACE}:checks"
    kubectl = cluster.sandbox.kubectl
    kubectl("create", "serviceaccount", "checks", "-n", SYSTEM_NAMESPACE)
    kubectl("create", "clusterrolebinding", "checks", "--clusterrole=cluster-admin", account)
    yield cluster.sandbox.kubeconfig_for(SYSTEM_NAMESPACE, "checks")
    cluster.api.delete("clusterrolebindings", "checks")
    cluster.api.delete("serviceaccounts", "checks", SYSTEM_NAMESPACE)


def start(kubeconfig, arguments="", **environment):
    installed = [f"BIN={Path(sys.executable).parent}", "INSTALLED="]
    return subprocess.Popen(
        ["make", "-s", "test-cluster", *installed, f"CLUSTER={kubeconfig}", f"ARGS={arguments}"],
        cwd=ROOT,
        env=os.environ | environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        start_new_session=True,
    )


def failure(process):
    output, _ = process.communicate()
    assert process.returncode, output
    assert "Traceback" not in output
    return output


def writes(cluster, mark):
    return [each for each in cluster.audit.writes(mark) if each.user.endswith(":checks")]


def assert_nothing_is_left(cluster):
    assert cluster.api.list("namespaces", labels=LABEL) == []
    records = cluster.api.list("configmaps", SYSTEM_NAMESPACE, labels="respread.io/record")
    assert [each for each in records if "respread-test-" in str(each["metadata"])] == []
    assert cluster.leftovers() == []


def test_it_uses_no_kubeconfig_but_the_named_one(cluster, tmp_path):
    usual = {"KUBECONFIG": str(cluster.kubeconfig), "RESPREAD_KUBECONFIG": str(cluster.kubeconfig)}
    assert "CLUSTER=path/to/kubeconfig" in failure(start("", **usual))
    assert f"no kubeconfig at {tmp_path}/absent" in failure(start(tmp_path / "absent", **usual))


def test_it_writes_nothing_to_a_cluster_that_cannot_pass(cluster, audited):
    mark = cluster.audit.mark()
    cluster.add_zones("ab")
    cluster.nodes.cordon("b1")
    elsewhere = start(audited, "--operator-namespace default")
    assert "no operator has run in default" in failure(elsewhere)
    assert "too few zones" in failure(start(audited))
    pause = {"metadata": {"name": "respread-pause"}, "data": {"reason": "disk swap"}}
    cluster.api.create({"apiVersion": "v1", "kind": "ConfigMap"} | pause, SYSTEM_NAMESPACE)
    assert "the operator is paused (disk swap)" in failure(start(audited))
    assert writes(cluster, mark) == []


@pytest.mark.parametrize(
    ("flag", "cause"),
    [("--paused", "paused by its flag --paused"), ("--no-webhook", "serves no webhook")],
)
def test_it_refuses_an_operator_whose_flags_would_fail_it(cluster, start_operator, flag, cause):
    cluster.add_zones("ab")
    start_operator(flag).wait_leading()
    assert cause in failure(start(cluster.kubeconfig))
    assert cluster.api.list("namespaces", labels=LABEL) == []


def test_it_refuses_an_operator_that_has_stopped(cluster, start_operator):
    cluster.add_zones("ab")
    operator = start_operator()
    operator.wait_leading()
    operator.stop()
    assert "no replica holds its Lease" in failure(start(cluster.kubeconfig))
    assert cluster.api.list("namespaces", labels=LABEL) == []


def test_it_passes_and_writes_only_in_its_namespace(cluster, audited):
    cluster.add_zones("abc")
    mark = cluster.audit.mark()
    process = start(audited, "--no-traffic --timeout 90s")
    output, _ = process.communicate()
    assert process.returncode == 0, output
    passed = [line.split()[1] for line in output.splitlines() if line.startswith("ok ")]
    assert passed == ["webhook:", "placeholder:", "nomination:", "surge:", "cleanup:"]
    (place,) = {each.namespace or each.name for each in writes(cluster, mark)}
    assert place.startswith("respread-test-")
    assert_nothing_is_left(cluster)


def test_it_names_an_image_that_cannot_be_pulled(cluster, operator):
    cluster.add_zones("ab")
    cluster.sandbox.kubelets.inject(PullFailure(), image="absent:1")
    output = failure(start(cluster.kubeconfig, "--no-traffic --server-image absent:1"))
    assert "cannot pull absent:1" in output
    assert "see --server-image" in output
    assert_nothing_is_left(cluster)


def test_it_names_the_option_for_a_cluster_whose_logs_cannot_be_read(cluster, operator):
    cluster.add_zones("ab")  # No kubelet serves logs here.
    output = failure(start(cluster.kubeconfig, "--timeout 30s"))
    assert "cannot read the client's log" in output
    assert "see --no-traffic" in output
    assert_nothing_is_left(cluster)


def test_ctrl_c_leaves_nothing(cluster, operator):
    cluster.add_zones("ab")
    cluster.sandbox.kubelets.inject(NeverReady(), image="slow:1")
    process = start(cluster.kubeconfig, "--no-traffic --server-image slow:1")
    wait_for(lambda: cluster.api.list("pods", labels="app=server"), "the server's pods")
    os.killpg(process.pid, signal.SIGINT)
    assert "FAIL  interrupted" in failure(process)
    assert_nothing_is_left(cluster)
