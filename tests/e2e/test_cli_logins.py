"""Each kind of kubeconfig, against the real API server."""

import asyncio
import base64
import contextlib
import http.server
import json
import select
import socket
import socketserver
import ssl
import subprocess
import sys
import threading
import traceback

import aiohttp
import pytest
import yaml

from respread.kube import reads
from respread.kube.client import Api, ApiError
from respread.kube.reads import Reader, ReadError
from respread.sandbox.credentials import write_keys
from respread.sandbox.runner import RESPREAD

NAMESPACES = "/api/v1/namespaces"
PLUGIN = """\
import json, os, pathlib, sys
question = json.loads(os.environ["KUBERNETES_EXEC_INFO"])
assert question["spec"]["cluster"]["server"] and not question["spec"]["interactive"]
with pathlib.Path(__file__).with_name("runs").open("a") as runs:
    runs.write("x")
print(json.dumps(question | {"status": json.loads(os.environ["ANSWER"])}))
"""


@pytest.fixture
def token(sandbox):
    return yaml.safe_load(sandbox.kubeconfig.read_text())["users"][0]["user"]["token"]


@pytest.fixture
def reader_with(sandbox, tmp_path, token):
    (tmp_path / "ca.crt").write_bytes(sandbox.ca.read_bytes())

    def make(user=None, later_documents=(), **cluster):
        cluster = {"server": sandbox.server, "certificate_authority": "ca.crt", **cluster}
        config = {
            "current-context": "x",
            "contexts": [{"name": "x", "context": {"cluster": "x", "user": "x"}}],
            "clusters": [
                {"name": "x", "cluster": {k.replace("_", "-"): v for k, v in cluster.items()}}
            ],
            "users": [{"name": "x", "user": user or {"token": token}}],
        }
        (tmp_path / "config").write_text(yaml.safe_dump_all([config, *later_documents]))
        return Reader(str(tmp_path / "config"))

    return make


def plugin(folder, answer, version="v1"):
    (folder / "login").write_text(f"#!{sys.executable}\n{PLUGIN}")
    (folder / "login").chmod(0o700)
    return {
        "exec": {
            "apiVersion": f"client.authentication.k8s.io/{version}",
            "command": "./login",
            "env": [{"name": "ANSWER", "value": json.dumps(answer)}],
            "provideClusterInfo": True,
            "interactiveMode": "Never",
        }
    }


def works(reader):
    return reader.get(f"{NAMESPACES}/default")["metadata"]["name"] == "default"


def ask(folder, method="GET", path="/version", body=None):
    """Sends one request as `run` and `cleanup` do, with the kubeconfig last written."""

    async def send():
        async with Api.connect(str(folder / "config"), None, "test") as api:
            return await api.send(method, path, body)

    return asyncio.run(send())


@contextlib.contextmanager
def serving(handler):
    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield server.server_address[1]
        finally:
            server.shutdown()


def relay(sandbox, open_ends):
    """A port that passes bytes on to the API server, once `open_ends` has greeted the client."""

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            upstream = socket.create_connection(("127.0.0.1", sandbox.port))
            with contextlib.suppress(OSError), upstream:
                near, far = open_ends(self.request, upstream)
                with near, far:
                    while ready := select.select([near, far], [], [], 5)[0]:
                        if not (data := ready[0].recv(1 << 16)):
                            return
                        (far if ready[0] is near else near).sendall(data)

    return serving(Handler)


def test_lists_are_paged(reader_with, monkeypatch):
    monkeypatch.setattr(reads, "PAGE_SIZE", 1)
    found = reader_with().list(NAMESPACES, lambda raw: json.loads(bytes(raw))["metadata"]["name"])
    assert {"default", "kube-system", "kube-public"} <= set(found.items)


def test_a_token_file_is_read_again_when_its_token_is_refused(reader_with, tmp_path, token):
    (tmp_path / "token").write_text("expired\n")
    reader = reader_with({"tokenFile": "token"})
    with pytest.raises(ReadError, match="refused your credentials"):
        works(reader)
    (tmp_path / "token").write_text(f"{token}\n")
    assert works(reader)


@pytest.mark.parametrize("version", ["v1", "v1beta1"])
def test_an_exec_plugin_runs_once(reader_with, tmp_path, token, version):
    reader = reader_with(plugin(tmp_path, {"token": token}, version))
    assert works(reader) and works(reader)
    assert (tmp_path / "runs").read_text() == "x"


def test_a_plugin_that_is_missing_or_gives_nothing(reader_with, tmp_path):
    user = plugin(tmp_path, {})
    with pytest.raises(ReadError, match="neither a token nor"):
        works(reader_with(user))
    user["exec"] |= {"command": "./gone", "installHint": "Install\nit."}
    with pytest.raises(ReadError, match=r"cannot run .*gone.* Install it\.$"):
        works(reader_with(user))


def test_an_oidc_token(reader_with, sandbox):
    jwt = sandbox.token_for("kube-system", "default")
    reader = reader_with({"auth-provider": {"name": "oidc", "config": {"id-token": jwt}}})
    with pytest.raises(ReadError, match="system:serviceaccount:kube-system:default"):
        works(reader)


def test_an_expired_oidc_token_is_renewed_and_stored(reader_with, token, tmp_path, monkeypatch):
    class Issuer(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            self.send_response(200)
            self.end_headers()
            answer = {"token_endpoint": url, "access_token": "x", "id_token": token}
            self.wfile.write(json.dumps(answer | {"refresh_token": "second"}).encode())

        do_POST = do_GET

    monkeypatch.setenv("OAUTHLIB_INSECURE_TRANSPORT", "1")
    with serving(Issuer) as port:
        url = f"http://127.0.0.1:{port}"
        config = {"idp-issuer-url": url, "client-id": "x", "refresh-token": "first"}
        unused = [{"current-context": "other"}]
        assert works(reader_with({"auth-provider": {"name": "oidc", "config": config}}, unused))
    first, *later = yaml.safe_load_all((tmp_path / "config").read_text())
    assert later == unused
    (user,) = first["users"]
    renewed = {"id-token": token, "refresh-token": "second"}
    assert user["user"]["auth-provider"]["config"] == config | renewed


def test_impersonation_with_several_groups(reader_with, token):
    with pytest.raises(ReadError, match='User "guest"'):
        works(reader_with({"token": token, "as": "guest"}))
    assert works(reader_with({"token": token, "as": "guest", "as-groups": ["a", "system:masters"]}))


def test_both_clients_are_the_same_impersonated_user(reader_with, token, tmp_path):
    user = {"as": "zoë", "as-uid": "7", "as-groups": ["a", "b"], "as-user-extra": {"x/y": ["1"]}}
    with pytest.raises(ReadError, match='User "zoë"'):
        works(reader_with({"token": token} | user))
    review = ask(tmp_path, "POST", "/apis/authentication.k8s.io/v1/selfsubjectreviews", {})
    assert review["status"]["userInfo"] == {
        "username": "zoë",
        "uid": "7",
        "groups": ["a", "b", "system:authenticated"],
        "extra": {"x/y": ["1"]},
    }


@pytest.mark.parametrize("command", ["cleanup", "plan", "status"])
def test_a_command_acts_as_the_impersonated_user(reader_with, token, tmp_path, sandbox, command):
    reader_with({"token": token, "as": "guest"})
    argv = [*RESPREAD, command, "--kubeconfig", str(tmp_path / "config")]
    done = subprocess.run(argv, env=sandbox.env, capture_output=True, text=True, timeout=120)
    assert done.returncode == 1 and 'User "guest"' in done.stderr


def test_trust(reader_with, tmp_path):
    unchecked = {"certificate_authority": "", "insecure_skip_tls_verify": True}
    for right in ({"tls_server_name": "localhost"}, unchecked):
        assert works(reader_with(**right)) and ask(tmp_path)
    for wrong in ({"tls_server_name": "other"}, {"certificate_authority": ""}):
        with pytest.raises(ReadError, match="its certificate is not trusted"):
            works(reader_with(**wrong))
        with pytest.raises(ApiError, match="certificate verify failed"):
            ask(tmp_path)


def test_a_proxy(reader_with, sandbox, tmp_path):
    asked = []

    def tunnel(near, far):
        asked.append(near.recv(4096).split()[:2])
        near.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
        return near, far

    with relay(sandbox, tunnel) as port:
        assert works(reader_with(proxy_url=f"http://127.0.0.1:{port}")) and ask(tmp_path)
    assert asked == [[b"CONNECT", f"127.0.0.1:{sandbox.port}".encode()]] * 2


@pytest.mark.parametrize(
    ("answer", "words"),
    [(b"HTTP/1.1 407 Who are you\r\n\r\n", "407 Who are you"), (b"no HTTP\r\n\r\n", "no HTTP")],
    ids=["a refusal", "no HTTP"],
)
def test_an_error_at_a_proxy_quotes_no_password(reader_with, tmp_path, answer, words):
    class Proxy(socketserver.BaseRequestHandler):
        def handle(self):
            self.request.recv(4096)
            self.request.sendall(answer)

    async def as_kopf_does():
        async with Api.connect(str(tmp_path / "config"), None, "test") as api, api.session() as own:
            await own.get(f"{api.server}/version")

    with serving(Proxy) as port:
        reader = reader_with(proxy_url=f"http://me:SECRET@127.0.0.1:{port}")
        for call in (
            lambda: works(reader),
            lambda: ask(tmp_path),
            lambda: asyncio.run(as_kopf_does()),
        ):
            with pytest.raises((ReadError, ApiError, aiohttp.ClientError), match=words) as caught:
                call()
            assert "SECRET" not in "".join(traceback.format_exception(caught.value, limit=0))


@pytest.mark.parametrize(("status", "user"), [(200, "me"), (401, "me"), (502, "me"), (200, "")])
def test_a_login_in_the_servers_url_is_sent_and_never_quoted(reader_with, tmp_path, status, user):
    sent = []

    class Front(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            sent.append(self.headers.get_all("Authorization"))
            self.send_response(status)
            self.end_headers()
            self.wfile.write(b"no JSON")

    def errors():
        for call in (lambda: works(reader), lambda: ask(tmp_path)):
            with pytest.raises((ReadError, ApiError)) as caught:
                call()
            yield "".join(traceback.format_exception(caught.value, limit=0))

    with serving(Front) as port:
        reader = reader_with(server=f"http://{user}:SECRET%2F@127.0.0.1:{port}")
        said = list(errors())
    said += errors()
    login = base64.b64encode(f"{user}:SECRET/".encode()).decode()
    assert sent and all(each == [f"Basic {login}"] for each in sent)
    assert "SECRET" not in "".join(said)
    assert f"http://127.0.0.1:{port}" in said[-1]


def test_a_token_goes_before_a_login_in_the_servers_url(reader_with, sandbox, tmp_path):
    assert works(reader_with(server=sandbox.server.replace("://", "://me:SECRET@")))
    assert ask(tmp_path, path=f"{NAMESPACES}/default")


@pytest.mark.parametrize("password", ["SECRET/x", "SECRET#x", "SECRET?x", "[SECRET", "[SECRET]"])
def test_a_password_that_breaks_the_servers_url_is_not_quoted(reader_with, password):
    with pytest.raises(ReadError, match="percent-encode") as caught:
        reader_with(server=f"https://127.0.0.1:{password}@127.0.0.1:1")
    assert "SECRET" not in "".join(traceback.format_exception(caught.value, limit=0))


def test_client_certificates_from_files_inline_and_from_a_plugin(reader_with, sandbox, tmp_path):
    """The sandbox asks for no certificate, so a front that insists on one stands before it."""
    (keys := tmp_path / "keys").mkdir()
    write_keys(keys)
    front = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    front.load_cert_chain(keys / "server.crt", keys / "server.key")
    front.load_verify_locations(keys / "ca.crt")
    front.verify_mode = ssl.CERT_REQUIRED
    back = ssl.create_default_context(cafile=sandbox.ca)
    back.maximum_version = ssl.TLSVersion.TLSv1_2  # whose sockets are readable only with data

    def terminate(near, far):
        near = front.wrap_socket(near, server_side=True)
        return near, back.wrap_socket(far, server_hostname="localhost")

    certificate, key = (keys / "server.crt").read_text(), (keys / "server.key").read_text()
    inline = [base64.b64encode(pem.encode()).decode() for pem in (certificate, key)]
    users = [
        {"client-certificate": "keys/server.crt", "client-key": "keys/server.key"},
        {"client-certificate-data": inline[0], "client-key-data": inline[1]},
        plugin(tmp_path, {"clientCertificateData": certificate, "clientKeyData": key}),
    ]
    with relay(sandbox, terminate) as port:
        cluster = {"server": f"127.0.0.1:{port}", "certificate_authority": "keys/ca.crt"}
        for user in users:
            assert reader_with(user, **cluster).get("/version")["major"] == "1"
            assert ask(tmp_path)["major"] == "1"
        with pytest.raises(ReadError, match="cannot reach"):
            reader_with(**cluster).get("/version")


def test_a_server_that_is_down_or_silent(reader_with, monkeypatch):
    monkeypatch.setattr(reads, "CONNECT_TIMEOUT", 0.2)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        server = f"https://127.0.0.1:{port.getsockname()[1]}"
        with pytest.raises(
            ReadError, match=f"^cannot reach the cluster at {server}: Connection ref"
        ):
            works(reader_with(server=server))
        port.listen()
        with pytest.raises(ReadError, match=r": no answer in time$"):
            works(reader_with(server=server))
