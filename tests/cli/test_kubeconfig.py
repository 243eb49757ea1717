import json
import os
import ssl
import subprocess
import sys
import tempfile

import pytest
import yaml

from respread.kube import config as kubeconfig
from respread.kube.config import Login, LoginError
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


def plugin(folder, name, token):
    """Writes a credential plugin that prints `token`, and returns its entry in a kubeconfig."""
    answer = json.dumps({"apiVersion": "v", "kind": "ExecCredential", "status": {"token": token}})
    (folder / "bin").mkdir(parents=True, exist_ok=True)
    os.chmod(write(folder, f"#!/bin/sh\necho '{answer}'\n", f"bin/{name}"), 0o700)
    return {"apiVersion": "v", "command": name, "env": None}


def authorization(*flags):
    return Login(*flags).credentials().authorization


@pytest.fixture
def in_a_pod(tmp_path, monkeypatch):
    for name, text in {"token": "t\n", "namespace": "shop\n", "ca.crt": "authority"}.items():
        write(tmp_path, text, name)
    monkeypatch.setattr(kubeconfig, "SERVICE_ACCOUNT", tmp_path)
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "::1")
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", "6443")
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.delenv("KUBECONFIG")


def test_a_list_is_merged_and_the_first_to_name_a_thing_wins(tmp_path, monkeypatch):
    on_the_path = plugin(tmp_path, "aws", "from the path")
    beside = plugin(tmp_path / "2", "login", "from beside") | {"command": "./bin/login"}
    write(tmp_path, "from a file\n", "3/token")
    paths = [
        str(tmp_path / "missing"),
        write(tmp_path, "", "empty"),
        "",
        write(tmp_path, config("one", current=False, exec=on_the_path), "1/config"),
        write(tmp_path, config("two", exec=beside), "2/config"),
        write(tmp_path, config("three", tokenFile="token", token="old", exec=beside), "3/config"),
    ]
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join(paths))
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))
    assert (Login().server, Login().namespace) == ("https://one", "default")
    assert authorization() == "Bearer from beside"
    assert authorization(None, "three") == "Bearer from a file"
    assert authorization(None, "one") == "Bearer from the path"
    assert Login(paths[-2]).server == "https://two"


def test_names_that_look_like_numbers(tmp_path):
    path = write(tmp_path, config("0123", token="1e5").replace("'", ""))
    assert authorization(path) == "Bearer 1e5"


@pytest.mark.parametrize(
    "text",
    [
        config("a", token="t") + "---\n",
        config("a", token="t") + "---\n" + config("b", token="other"),
        config("a", token="t").replace("token: t", "token:\tt\t"),
        json.dumps(yaml.safe_load(config("a", token="t")), indent="\t"),
    ],
    ids=["a closing separator", "two documents", "tabs around a value", "JSON with tabs"],
)
def test_text_that_kubectl_accepts(tmp_path, text):
    assert authorization(write(tmp_path, text)) == "Bearer t"


def test_a_kubeconfig_from_a_pipe_is_refused_with_the_cause():
    reading, writing = os.pipe()
    with open(reading):
        with open(writing, "w") as pipe:
            pipe.write(config("a", token="t"))
        with pytest.raises(LoginError, match=f"/dev/fd/{reading} is a pipe.*use a file"):
            Login(f"/dev/fd/{reading}").credentials()


def test_in_a_pod_with_no_kubeconfig_its_service_account_is_used(in_a_pod, tmp_path):
    login = Login()
    assert (login.server, login.namespace, login.in_pod) == ("https://[::1]:6443", "shop", True)
    assert login.credentials() == ("Bearer t", [], b"", b"authority")
    write(tmp_path, "rotated", "token")
    assert login.credentials().authorization == "Bearer rotated"


def test_in_a_pod_a_kubeconfig_in_the_home_folder_comes_first(in_a_pod, tmp_path):
    write(tmp_path, config("a"), ".kube/config")
    assert (Login().server, Login().in_pod) == ("https://a", False)


@pytest.mark.parametrize("command", ["run", "cleanup", "plan", "status"])
@pytest.mark.parametrize("how", ["--context", "--kubeconfig", "KUBECONFIG"])
def test_in_a_pod_no_command_takes_its_cluster_for_one_that_was_named(in_a_pod, command, how):
    # Were it to fall back, it would stop at the pod's authority, which is no certificate.
    flags, env = ([how, "other"], {}) if how.startswith("-") else ([], {how: "other"})
    code = (
        "import pathlib; from respread.kube import config; from respread.cli import main;"
        "config.SERVICE_ACCOUNT = pathlib.Path.home(); main.main()"
    )
    done = subprocess.run(
        [sys.executable, "-c", code, command, *flags],
        env=os.environ | env,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 1 and "no kubeconfig at" in done.stderr


def test_a_login_keeps_its_context_and_its_server(tmp_path, monkeypatch):
    first = write(tmp_path, config("a", token="a"), "first")
    monkeypatch.setenv("KUBECONFIG", os.pathsep.join([str(tmp_path / "earlier"), first]))
    login = Login()
    write(tmp_path, config("b", token="b").replace("https://b", "https://a"), "earlier")
    assert login.credentials().authorization == "Bearer a"
    write(tmp_path, config("b", token="b"), "earlier")
    with pytest.raises(LoginError, match="changed to another server"):
        login.credentials()


def test_every_field_of_impersonation_becomes_a_header(tmp_path):
    user = {"as": "u", "as-uid": 7, "as-groups": ["a", "b"], "as-user-extra": {"x/y": ["1", "2"]}}
    assert Login(write(tmp_path, config("a", **user))).credentials().impersonation == [
        ("Impersonate-User", "u"),
        ("Impersonate-Uid", "7"),
        ("Impersonate-Group", "a"),
        ("Impersonate-Group", "b"),
        ("Impersonate-Extra-x%2Fy", "1"),
        ("Impersonate-Extra-x%2Fy", "2"),
    ]


def test_no_token_is_sent_in_the_clear(tmp_path):
    assert authorization(write(tmp_path, config("a", token="t").replace("https", "http"))) == ""


def test_inline_keys_are_left_in_no_file(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(scratch))
    keys = {"client-certificate-data": "YQ==", "client-key-data": "Yg=="}
    login = Login(write(tmp_path, config("a", **keys)))
    assert [login.credentials().certificate for _ in range(2)] == [b"a\nb"] * 2
    assert not list(scratch.iterdir())


def test_certificates_are_checked_but_not_by_the_strict_rules_that_old_authorities_fail(tmp_path):
    login = Login(write(tmp_path, config("a")))
    tls = login.tls(login.credentials())
    assert tls.check_hostname and tls.verify_mode == ssl.CERT_REQUIRED
    assert not tls.verify_flags & ssl.VERIFY_X509_STRICT


@pytest.mark.parametrize(
    ("server", "proxy"), [("a", "http://proxy:1"), ("exempt", None), ("127.0.0.1", None)]
)
def test_the_proxy_variables(tmp_path, monkeypatch, server, proxy):
    monkeypatch.setenv("https_proxy", "proxy:1")
    monkeypatch.setenv("no_proxy", "exempt")
    assert Login(write(tmp_path, config(server))).proxy == proxy


@pytest.mark.parametrize(
    "proxy",
    ["me:SECRET@proxy:x", "me:SECRET#1@proxy:1", "me:[SECRET@proxy", "corp\\me:SECRET@proxy"],
)
@pytest.mark.parametrize("where", ["proxy-url", "https_proxy"])
def test_a_proxy_that_is_no_url_is_not_quoted(tmp_path, monkeypatch, proxy, where):
    text = config("a").replace("server:", f"{where}: http://{proxy}\n    server:")
    monkeypatch.setenv(where, proxy)
    monkeypatch.setenv("no_proxy", "exempt")
    with pytest.raises(LoginError, match="the proxy is not a URL") as caught:
        Login(write(tmp_path, text))
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize(
    ("text", "context", "words"),
    [
        ("", None, "no kubeconfig at"),
        (config("a", current=False), None, "no current context"),
        (config("a"), "b", "no context 'b'"),
        (config("a").replace("server", "sever"), None, "no server for cluster 'c'"),
        ("users: [{token: 'SECRET", None, "cannot read the kubeconfig .*line"),
        ("users: [{token: *SECRET }]", None, "line 1: found undefined alias"),
        ("users: [{token: !SECRET }]", None, "line 1: could not .* for the tag"),
        *(
            (f"users: [{{token: !!{tag} SECRET }}]", None, "a value does not fit its !! tag")
            for tag in ("int", "float", "bool", "timestamp")
        ),
        ("users: SECRET", None, "users: expected array"),
        (config("a", token="SECRET\nSECRET"), None, "not one line of text"),
        (config("a", token="SECRET", **{"as-groups": "a"}), None, "as-groups: expected array"),
        (config("a", tokenFile="gone"), None, "No such file.*gone"),
        (config("a", token="SECRET", **{"client-key": "gone"}), None, "does not exist.*gone"),
        (config("a", exec={"apiVersion": "v", "command": "false"}), None, "plugin false failed"),
        (config("a", **{"auth-provider": {"name": "azure"}}), None, "azure auth-provider"),
    ],
    ids=range(18),
)
def test_errors_name_the_cause_and_no_secret(tmp_path, text, context, words):
    with pytest.raises(LoginError, match=words) as caught:
        authorization(write(tmp_path, text), context)
    assert "SECRET" not in str(caught.value).upper()


def test_a_backslash_is_refused_only_before_the_servers_path(tmp_path):
    server = Login(write(tmp_path, config(r"me:secret@127.0.0.1/a\b"))).server
    assert server == r"https://127.0.0.1/a\b"
    with pytest.raises(LoginError, match="percent-encode"):
        Login(write(tmp_path, config(r"office\me:secret@127.0.0.1")))
