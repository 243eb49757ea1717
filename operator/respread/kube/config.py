"""Loads the login of every command: which cluster to talk to, and as whom.

The official client's loader turns a context into credentials. The context is chosen here, because
that loader merges files in another order than kubectl, and quotes secrets in its errors.
"""

import base64
import contextlib
import ipaddress
import os
import re
import ssl
import tempfile
from functools import lru_cache
from pathlib import Path
from typing import Any, ClassVar, NamedTuple
from urllib.parse import SplitResult, quote, unquote_to_bytes, urlsplit

import msgspec
import requests
import yaml
from kubernetes.client import Configuration
from kubernetes.config import ConfigException, load_kube_config_from_dict
from kubernetes.config.exec_provider import ExecProvider
from kubernetes.config.incluster_config import InClusterConfigLoader
from kubernetes.config.kube_config import ConfigNode

from respread.kube.decode.kinds import cause, without_nulls
from respread.kube.decode.yaml_loader import YamlLoader

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")

_PATHS = ("certificate-authority", "client-certificate", "client-key", "tokenFile")
_IMPLY_TLS = ("certificate-authority", "client-certificate", "insecure-skip-tls-verify")
_BEFORE_A_PLUGIN = {
    "token",
    "tokenFile",
    "username",
    "client-certificate",
    "client-certificate-data",
}
_OIDC_DEFAULTS = {
    "id-token": "e30.eyJleHAiOjB9.",  # expired in 1970: the loader renews only an expired token
    "client-secret": "",
    "idp-certificate-authority": requests.utils.DEFAULT_CA_BUNDLE_PATH,  # or it trusts any issuer
}


class LoginError(Exception):
    """A failed login. Its one line names the file or entry at fault, and never a secret."""


class _NoContext(LoginError):
    """No kubeconfig says which cluster is meant."""


class Credentials(NamedTuple):
    """What one login gave. Any part may be empty."""

    authorization: str
    impersonation: list[tuple[str, str]]  # headers, of which some repeat
    certificate: bytes  # the client's, with its key
    authority: bytes


class _Entry(msgspec.Struct):
    name: str = ""
    cluster: dict[str, Any] = {}
    user: dict[str, Any] = {}
    context: dict[str, str | list[Any]] = {}


class _File(msgspec.Struct, rename="kebab"):
    current_context: str = ""
    clusters: list[_Entry] = []
    users: list[_Entry] = []
    contexts: list[_Entry] = []


class _Checked(msgspec.Struct, rename="kebab"):
    """The fields of a cluster and a user that we read ourselves."""

    server: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    as_user: str = msgspec.field(default="", name="as")
    as_uid: str = ""
    as_groups: list[str] = []
    as_user_extra: dict[str, list[str]] = {}


class _Context(NamedTuple):
    name: str
    namespace: str
    cluster: dict[str, Any]
    user: dict[str, Any]
    user_name: str
    user_file: Path
    checked: _Checked
    url_login: bytes = b""


class _Yaml(YamlLoader):
    """Reads numbers and dates as text: in a kubeconfig they can only be names."""

    yaml_implicit_resolvers: ClassVar[dict[str, Any]] = {  # type: ignore[misc]
        first: [(tag, form) for tag, form in forms if tag.endswith(("null", "bool", "merge"))]
        for first, forms in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


class Login:
    """Loads credentials for the cluster that flags and environment name, which is chosen once."""

    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        named = kubeconfig or os.environ.get("KUBECONFIG")
        self._source = named or "~/.kube/config"
        names = [kubeconfig] if kubeconfig else filter(None, self._source.split(os.pathsep))
        self._paths = [Path(os.path.expanduser(name)).absolute() for name in names]
        try:
            chosen = self._find(context)
            self.in_pod = False
        except _NoContext:
            # Whoever names a file or a context does not mean the pod's own cluster.
            if named or context or not os.environ.get("KUBERNETES_SERVICE_HOST"):
                raise
            chosen, self.in_pod = _service_account(), True
        self._context = chosen
        self.namespace = chosen.namespace
        self.server: str = chosen.cluster["server"]
        self.server_name = chosen.checked.tls_server_name or None
        self.verify = not chosen.checked.insecure_skip_tls_verify
        self.compress = not chosen.checked.disable_compression
        proxy = chosen.checked.proxy_url or _proxy_from_environment(self.server)
        self.proxy = _url(proxy, "the proxy").geturl() if proxy else None

    def credentials(self) -> Credentials:
        """Reads the kubeconfig and any token file again, and runs any plugin."""
        context = self._context if self.in_pod else self._find(self._context.name)
        if context.cluster["server"] != self.server:
            raise LoginError(f"context {context.name!r} has changed to another server")
        try:
            return _load(context)
        except LoginError:
            raise
        except Exception as error:  # the loader lets every library's errors through
            source = "the pod's service account" if self.in_pod else self._source
            raise LoginError(f"cannot use {source}: {' '.join(str(error).split())}") from None

    def tls(self, credentials: Credentials) -> ssl.SSLContext:
        """Makes a TLS context that trusts the cluster and presents any client certificate."""
        # Not `create_default_context`: from Python 3.13 it refuses older EKS authorities.
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        tls.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
        if not self.verify:
            tls.check_hostname, tls.verify_mode = False, ssl.CERT_NONE
        elif credentials.authority:
            trust_authority(tls, credentials.authority)
        else:
            tls.load_default_certs()
            tls.load_verify_locations(requests.utils.DEFAULT_CA_BUNDLE_PATH)
        present_certificate(tls, credentials.certificate)
        return tls

    def _find(self, name: str | None) -> _Context:
        """Merges the files as kubectl does: the first that has a name gives the whole entry."""
        files = {path: _read(path) for path in self._paths if os.path.exists(path)}
        if not any(file.clusters or file.contexts for file in files.values()):
            if pipe := next(filter(Path.is_fifo, files), None):
                raise LoginError(f"{pipe} is a pipe, and is read more than once: use a file")
            raise _NoContext(f"no kubeconfig at {self._source}: set KUBECONFIG or use --kubeconfig")
        name = name or next(filter(None, (file.current_context for file in files.values())), "")
        if not name:
            raise _NoContext(f"{self._source} has no current context: name one with --context")

        def first(kind: str, wanted: str) -> tuple[dict[str, Any], Path]:
            for path, file in files.items():
                for entry in getattr(file, f"{kind}s"):
                    if entry.name == wanted:
                        return _with_absolute_paths(getattr(entry, kind), path.parent), path
            return {}, Path()

        context, _ = first("context", name)
        if not context:
            raise LoginError(f"{self._source} has no context {name!r}")
        cluster_name, user_name = context.get("cluster", ""), context.get("user", "")
        cluster, _ = first("cluster", cluster_name)
        user, user_file = first("user", user_name)
        try:
            checked = msgspec.convert(user | cluster, _Checked)
        except msgspec.ValidationError as error:
            raise LoginError(f"cannot use context {name!r}: {cause(error)}") from None
        server = checked.server.rstrip("/")
        if not server:
            raise LoginError(f"{self._source} has no server for cluster {cluster_name!r}")
        secure = any(str(key).startswith(_IMPLY_TLS) for key in cluster | user)
        url = _url(server, f"the server of cluster {cluster_name!r}", "https" if secure else "http")
        # Errors quote the server, so a login in its URL is kept apart.
        cluster["server"] = requests.utils.urldefragauth(url.geturl())
        pair = f"{url.username}:{url.password or ''}"
        login = unquote_to_bytes(pair) if url.username or url.password else b""
        namespace = str(context.get("namespace", "default"))
        return _Context(name, namespace, cluster, user, user_name, user_file, checked, login)


def trust_authority(tls: ssl.SSLContext, authority: bytes) -> None:
    """Makes new connections trust this authority too: `ssl` cannot take one away."""
    try:
        tls.load_verify_locations(cadata=authority.decode("ascii", "ignore"))
    except (ssl.SSLError, ValueError) as error:
        raise LoginError(f"the cluster's certificate authority is bad: {error}") from None


def present_certificate(tls: ssl.SSLContext, certificate: bytes) -> None:
    """Makes new connections use this client certificate, unless it is empty."""
    if not certificate:
        return
    try:
        with tempfile.TemporaryDirectory() as folder:  # `ssl` reads keys only from files
            (chain := Path(folder, "client.pem")).write_bytes(certificate)
            tls.load_cert_chain(chain, password="")
    except OSError as error:
        raise LoginError(f"cannot use the client certificate and its key: {error}") from None


@lru_cache(maxsize=8)  # The operator reads its kubeconfig every minute, and it seldom changes.
def _parsed(content: bytes) -> _File:
    documents = list(yaml.load_all(content, _Yaml)) or [None]  # kubectl uses only the first
    return msgspec.convert(without_nulls(documents[0] or {}), _File)


def _read(path: Path) -> _File:
    try:
        return _parsed(path.read_bytes())
    except OSError as error:
        problem = error.strerror
    except yaml.MarkedYAMLError as error:
        line = f" at line {error.problem_mark.line + 1}" if error.problem_mark else ""
        # An unquoted secret that starts with * or ! is taken for an alias or a tag, and quoted.
        said = re.sub(r"(alias|tag) ['\"].*", r"\1", str(error.problem))
        problem = f"cannot read the kubeconfig{line}: {said}"
    except yaml.YAMLError:
        problem = "it is not text"
    except (msgspec.ValidationError, RecursionError) as error:
        problem = cause(error)
    except (ValueError, LookupError, AttributeError):  # from PyYAML, and they quote the value
        problem = "a value does not fit its !! tag"
    raise LoginError(f"cannot use {path}: {problem}")


def _with_absolute_paths(entry: dict[str, Any], folder: Path) -> dict[str, Any]:
    """Also drops empty fields, which the loader would take for given."""
    return {k: str(folder / str(v)) if k in _PATHS else v for k, v in entry.items() if v}


def _service_account() -> _Context:
    """Describes the pod's own cluster and account as a kubeconfig would."""
    token, authority = str(SERVICE_ACCOUNT / "token"), str(SERVICE_ACCOUNT / "ca.crt")
    try:
        InClusterConfigLoader(token, authority).load_and_set(found := Configuration())
    except (ConfigException, OSError) as error:
        raise LoginError(f"no kubeconfig, and no service account in this pod: {error}") from None
    file = SERVICE_ACCOUNT / "namespace"
    namespace = file.read_text().strip() if file.exists() else "default"
    cluster = {"server": found.host, "certificate-authority": authority}
    return _Context("", namespace, cluster, {"tokenFile": token}, "", Path(), _Checked())


def _load(context: _Context) -> Credentials:
    # As with kubectl, none of the user's credentials is sent in the clear.
    user = dict(context.user) if context.cluster["server"].startswith("https:") else {}
    if os.path.isfile(user.get("tokenFile", "")):
        user.pop("token", None)
    from_plugin = {}
    if (plugin := user.pop("exec", None)) and _BEFORE_A_PLUGIN.isdisjoint(user):
        from_plugin = _run_plugin(plugin, context)
        user["token"] = from_plugin.get("token") or ""
    oidc = {}
    if provider := user.get("auth-provider"):
        if provider["name"] != "oidc":
            raise LoginError(f"kubectl has dropped the {provider['name']} auth-provider: use exec")
        oidc = _OIDC_DEFAULTS | _with_absolute_paths(provider.get("config", {}), Path())
        user["auth-provider"] = {"name": "oidc", "config": oidc}
    before, found = dict(oidc), Configuration()
    document = {
        "clusters": [{"name": "chosen", "cluster": context.cluster}],
        "users": [{"name": "chosen", "user": user}],
        "contexts": [{"name": "chosen", "context": {"cluster": "chosen", "user": "chosen"}}],
    }
    # The loader writes inline keys to files, which would outlive a process that is killed.
    inline = any(key.endswith("-data") for key in context.cluster | user)
    with tempfile.TemporaryDirectory() if inline else contextlib.nullcontext() as folder:
        load_kube_config_from_dict(document, "chosen", found, temp_file_path=folder)
        files = (found.ssl_ca_cert, found.cert_file, found.key_file)
        authority, *pair = (Path(file).read_bytes() if file else b"" for file in files)
    if from_plugin.get("clientCertificateData"):
        pair = [from_plugin[key].encode() for key in ("clientCertificateData", "clientKeyData")]
    if renewed := dict(oidc.items() - before.items()):
        _store_tokens(context, renewed)
    authorization = found.api_key.get("BearerToken", "").strip()
    if context.url_login and not authorization:
        authorization = f"Basic {base64.b64encode(context.url_login).decode()}"
    if not (authorization.isascii() and authorization.isprintable()):
        raise LoginError(f"the token of user {context.user_name!r} is not one line of text")
    certificate = b"\n".join(pair) if pair[0] else b""
    return Credentials(authorization, _impersonation(context.checked), certificate, authority)


def _run_plugin(plugin: dict[str, Any], context: _Context) -> dict[str, Any]:
    """Runs a credential plugin. The loader would only log a failure, and go on as nobody."""
    if os.path.dirname(command := plugin.get("command", "")):
        plugin = plugin | {"command": str(context.user_file.parent / command)}
    name = f"the credential plugin {command}"
    try:
        provider = ExecProvider(ConfigNode("exec", plugin), None, ConfigNode("", context.cluster))
        status: dict[str, Any] = provider.run() or {}
    except OSError as error:
        hint = " ".join(plugin.get("installHint", "").split())
        raise LoginError(f"cannot run {name}: {error.strerror}. {hint}".strip()) from None
    except ConfigException as error:
        raise LoginError(f"{name} failed: {' '.join(str(error).split())}") from None
    if not (status.get("token") or status.get("clientCertificateData")):
        raise LoginError(f"{name} gave neither a token nor a client certificate")
    return status


def _store_tokens(context: _Context, tokens: dict[str, str]) -> None:
    """Writes renewed OIDC tokens back, as kubectl does: the old refresh token is spent."""
    documents = list(yaml.load_all(context.user_file.read_bytes(), _Yaml))
    for entry in documents[0]["users"]:
        if entry["name"] == context.user_name:
            entry["user"]["auth-provider"]["config"].update(tokens)
    with contextlib.suppress(OSError):  # a read-only file does not make them less valid
        context.user_file.write_text(yaml.safe_dump_all(documents, sort_keys=False))


def _impersonation(user: _Checked) -> list[tuple[str, str]]:
    headers = [("Impersonate-User", user.as_user), ("Impersonate-Uid", user.as_uid)]
    headers += [("Impersonate-Group", group) for group in user.as_groups]
    for key, values in user.as_user_extra.items():
        headers += [(f"Impersonate-Extra-{quote(key, safe='')}", value) for value in values]
    if not all(value.isprintable() for _, value in headers):
        raise LoginError("a name to impersonate is not one line of text")
    return [(name, value) for name, value in headers if value]


def _proxy_from_environment(server: str) -> str | None:
    """Follows the proxy variables, which kubectl never applies to loopback."""
    url = _url(server, "the server")
    with contextlib.suppress(ValueError):
        if url.hostname == "localhost" or ipaddress.ip_address(url.hostname or "").is_loopback:
            return None
    return requests.utils.get_environ_proxies(server).get(url.scheme)


def _url(text: str, what: str, scheme: str = "http") -> SplitResult:
    """Refuses a bad one here, as the HTTP clients' errors would quote its password."""
    with contextlib.suppress(ValueError):
        url = urlsplit(text if "://" in text else f"{scheme}://{text}")
        if url.hostname and url.port != 0 and "\\" not in url.netloc:
            return url
    raise LoginError(f"{what} is not a URL: check its port, and percent-encode any login in it")
