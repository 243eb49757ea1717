"""A pykube client for any kubeconfig that kubectl accepts.

pykube knows no v1 plugin, token file, proxy or impersonation, runs a plugin for every request,
and leaves inline keys in the temporary folder. So TLS and most logins are set up here.
"""

import base64
import contextlib
import ipaddress
import ssl
import tempfile
import warnings
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

import pykube
import requests
import urllib3
from pykube.http import KubernetesHTTPAdapter

from respread import __version__
from respread.kube import exec_plugin, kubeconfig
from respread.kube.kubeconfig import Cluster, KubeconfigError, Target, User

# A busy API server says when to come back. All other failures are reported at once.
_WHEN_THROTTLED = urllib3.Retry(
    connect=0, read=False, other=0, status=3, status_forcelist=[429], raise_on_status=False
)


class _Adapter(KubernetesHTTPAdapter):  # type: ignore[misc]
    def __init__(self, config: Any, target: Target, tls: dict[str, Any]) -> None:
        self._target = target
        self._tls = tls
        super().__init__(config, max_retries=_WHEN_THROTTLED)

    def init_poolmanager(self, *args: Any, **options: Any) -> None:
        super().init_poolmanager(*args, **options | self._tls)

    def proxy_manager_for(self, proxy: str, **options: Any) -> Any:
        return super().proxy_manager_for(proxy, **options | self._tls)

    def cert_verify(self, *_: object) -> None:
        """requests would add its public authorities to the cluster's."""

    def add_headers(self, request: Any, **_: object) -> None:
        # Groups are repeated headers, which requests' own mapping cannot hold.
        request.headers = urllib3.HTTPHeaderDict(request.headers)
        for name, value in _impersonation(self._target.user):
            request.headers.add(name, value)

    def _setup_request_certificates(self, *_: object) -> None:
        """They are in the TLS context."""

    def _persist_credentials(self, config: Any, tokens: dict[str, str]) -> None:
        super()._persist_credentials(config, tokens)
        kubeconfig.remember(self._target, tokens)


def server_of(target: Target) -> str:
    cluster, user = target.cluster, target.user
    if "://" in cluster.server:
        return cluster.server.rstrip("/")
    secure = (
        cluster.certificate_authority
        or cluster.certificate_authority_data
        or cluster.insecure_skip_tls_verify
        or user.client_certificate
        or user.client_certificate_data
    )
    return f"{'https' if secure else 'http'}://{cluster.server.rstrip('/')}"


def connect(target: Target) -> Any:
    """A `pykube.HTTPClient`. Connecting again reads token files and runs plugins again."""
    server, cluster = server_of(target), target.cluster
    user: dict[str, Any] = {}
    tls: dict[str, Any] = {}
    try:
        # As with kubectl, no credential is sent in the clear.
        if server.startswith("https:"):
            context = _trust(cluster)
            user = _log_in(target, context)
            tls = {"ssl_context": context, "server_hostname": cluster.tls_server_name or None}
        config = pykube.KubeConfig(
            {
                "clusters": [{"name": "it", "cluster": {"server": server}}],
                "users": [{"name": "it", "user": user}],
                "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
                "current-context": "it",
            }
        )
        client = pykube.HTTPClient(
            config,
            verify=not cluster.insecure_skip_tls_verify,
            http_adapter=_Adapter(config, target, tls),
        )
        client.session.proxies = _proxies(server, cluster)
    except ssl.SSLError as error:
        raise KubeconfigError(f"a certificate or key in the kubeconfig is bad: {error}") from None
    except OSError as error:
        problem = f"{error.filename}, which the kubeconfig names: {error.strerror}"
        raise KubeconfigError(f"cannot read {problem}") from None
    except ValueError as error:
        raise KubeconfigError(f"the kubeconfig has a bad value: {error}") from None
    client.session.trust_env = False  # or ~/.netrc would replace the login
    client.session.headers["User-Agent"] = f"respread-cli/{__version__}"
    if cluster.disable_compression:
        client.session.headers["Accept-Encoding"] = "identity"
    return client


def _trust(cluster: Cluster) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if cluster.insecure_skip_tls_verify:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
        warnings.simplefilter("ignore", urllib3.exceptions.InsecureRequestWarning)
    elif authority := _pem(cluster.certificate_authority_data, cluster.certificate_authority):
        context.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
    else:
        context.load_default_certs()
        context.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)
    return context


def _log_in(target: Target, context: ssl.SSLContext) -> dict[str, Any]:
    """Loads any client certificate, and returns the user in the terms that pykube knows."""
    user = target.user
    certificate = _pem(user.client_certificate_data, user.client_certificate)
    key = _pem(user.client_key_data, user.client_key)
    token = _token(user)
    if user.exec and not (token or certificate or user.username):
        given = exec_plugin.credential(user.exec, target.cluster)
        token = given.token
        certificate, key = given.client_certificate_data.encode(), given.client_key_data.encode()
    if certificate:
        with tempfile.TemporaryDirectory() as folder:  # `ssl` reads keys only from files
            chain = Path(folder, "client.pem")
            chain.write_bytes(certificate + b"\n" + key)
            context.load_cert_chain(chain, password="")
    if token:
        if not (token.isascii() and token.isprintable()):
            raise KubeconfigError(f"the token of user {target.user_name!r} is not one line of text")
        return {"token": token}
    if provider := user.auth_provider:
        if provider.name != "oidc":
            raise KubeconfigError(
                f"the {provider.name} auth-provider is gone from kubectl too: use an exec plugin"
            )
        return {"auth-provider": {"name": "oidc", "config": {"id-token": ""} | provider.config}}
    return {"username": user.username, "password": user.password}


def _token(user: User) -> str:
    if user.token_file:
        try:
            return Path(user.token_file).read_text().strip()
        except OSError:
            if not user.token:
                raise
    return user.token.strip()


def _pem(data: str, path: str) -> bytes:
    if data:
        return base64.b64decode(data)
    return Path(path).read_bytes() if path else b""


def _impersonation(user: User) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    return [(name, value) for name, value in headers if value]


def _proxies(server: str, cluster: Cluster) -> dict[str, str]:
    proxy = cluster.proxy_url
    if not proxy and not _loopback(urlsplit(server).hostname or ""):
        proxy = requests.utils.get_environ_proxies(server).get(urlsplit(server).scheme, "")
    # kubectl lets a SOCKS proxy resolve the name.
    return {"all": proxy.replace("socks5://", "socks5h://", 1)} if proxy else {}


def _loopback(host: str) -> bool:
    with contextlib.suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host == "localhost"
