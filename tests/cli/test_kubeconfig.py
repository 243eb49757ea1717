import os

import pytest
import yaml

from respread.kube import kubeconfig
from tests.cli.saved import write


def config(name, current=True, **user):
    return yaml.safe_dump(
        {
            "current-context": name if current else "",
            "contexts": [{"name": name, "context": {"cluster": "c", "user": name}}],
            "clusters": [{"name": "c", "cluster": {"server": f"https://{name}"}}],
            "users": [{"name": name, "user": user}],
            "preferences": {},
        }
    )


def test_a_list_is_merged_and_the_first_to_name_a_thing_wins(tmp_path, monkeypatch):
    plugin = {"apiVersion": "v", "command": "./bin/login", "env": None}
    paths = [
        str(tmp_path / "missing"),
        write(tmp_path, "", "empty"),
        "",
        write(tmp_path, config("one", current=False, exec=plugin | {"command": "aws"}), "1/config"),
        write(tmp_path, config("two", tokenFile="token", exec=plugin), "2/config"),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(paths))
    target = kubeconfig.load()
    assert (target.cluster.server, target.namespace) == ("https://one", "default")
    assert target.user.token_file == str(tmp_path / "2/token")
    assert target.user.exec.command == str(tmp_path / "2/bin/login")
    assert kubeconfig.load(context="one").user.exec.command == "aws"
    assert kubeconfig.load(paths[-1]).cluster.server == "https://two"


def test_names_that_look_like_numbers(tmp_path):
    path = write(tmp_path, config("0123", token="1e5").replace("'", ""))
    assert kubeconfig.load(path).user.token == "1e5"


def test_in_a_pod_with_no_kubeconfig_its_service_account_is_used(tmp_path, monkeypatch):
    write(tmp_path, "t", "token")
    write(tmp_path, "shop\n", "namespace")
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    target = kubeconfig.load()
    assert (target.cluster.server, target.namespace) == ("https://[::1]:6443", "shop")


@pytest.mark.parametrize(
    ("text", "context", "words"),
    [
        ("", None, "no kubeconfig at"),
        (config("a", current=False), None, "no current context"),
        (config("a"), "b", "no context 'b'"),
        (config("a").replace("server", "sever"), None, "no server for cluster 'c'"),
        ("users: [{token: 'SECRET", None, "cannot read the kubeconfig .*line"),
        ("users: SECRET", None, "users: expected array"),
    ],
    ids=range(6),
)
def test_errors_name_the_cause_and_no_secret(tmp_path, text, context, words):
    with pytest.raises(kubeconfig.KubeconfigError, match=words) as caught:
        kubeconfig.load(write(tmp_path, text), context)
    assert "SECRET" not in str(caught.value)
