"""Finds, merges and reads kubeconfig files by kubectl's rules."""

import os
from pathlib import Path
from typing import Any, ClassVar

import msgspec
import yaml
from msgspec import Struct, field

from respread.kube.decode.kinds import cause, without_nulls

SERVICE_ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")


class KubeconfigError(Exception):
    """One line that names the file or the entry at fault, and never a secret."""


class Entry(Struct, rename="kebab"):
    """A part of a kubeconfig."""


class Extension(Entry):
    name: str = ""
    extension: Any = None


class Cluster(Entry):
    server: str = ""
    certificate_authority: str = ""
    certificate_authority_data: str = ""
    insecure_skip_tls_verify: bool = False
    tls_server_name: str = ""
    proxy_url: str = ""
    disable_compression: bool = False
    extensions: tuple[Extension, ...] = ()


class Variable(Entry):
    name: str
    value: str = ""


class Exec(Struct, rename="camel"):
    command: str
    api_version: str
    args: tuple[str, ...] = ()
    env: tuple[Variable, ...] = ()
    install_hint: str = ""
    provide_cluster_info: bool = False
    interactive_mode: str = "IfAvailable"


class AuthProvider(Entry):
    name: str
    config: dict[str, str] = field(default_factory=dict)


class User(Entry):
    token: str = ""
    token_file: str = field(default="", name="tokenFile")
    client_certificate: str = ""
    client_certificate_data: str = ""
    client_key: str = ""
    client_key_data: str = ""
    username: str = ""
    password: str = ""
    exec: Exec | None = None
    auth_provider: AuthProvider | None = None
    as_user: str = field(default="", name="as")
    as_uid: str = ""
    as_groups: tuple[str, ...] = ()
    as_user_extra: dict[str, tuple[str, ...]] = field(default_factory=dict)


class Context(Entry):
    cluster: str = ""
    user: str = ""
    namespace: str = ""


class _Named(Entry):
    name: str = ""
    cluster: Cluster = field(default_factory=Cluster)
    user: User = field(default_factory=User)
    context: Context = field(default_factory=Context)


class _File(Entry):
    current_context: str = ""
    clusters: tuple[_Named, ...] = ()
    users: tuple[_Named, ...] = ()
    contexts: tuple[_Named, ...] = ()


class Target(Struct):
    """One context, with its paths made absolute."""

    cluster: Cluster
    user: User
    namespace: str = "default"
    user_name: str = ""
    user_file: Path | None = None


class _Loader(getattr(yaml, "CSafeLoader", yaml.SafeLoader)):  # type: ignore[misc]
    """A kubeconfig has no numbers or dates, only names that look like them."""

    yaml_implicit_resolvers: ClassVar[dict[str, Any]] = {
        first: [(tag, form) for tag, form in forms if tag.endswith(("null", "bool", "merge"))]
        for first, forms in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def load(kubeconfig: str | None = None, context: str | None = None) -> Target:
    listed = kubeconfig or os.environ.get("KUBECONFIG") or "~/.kube/config"
    names = [kubeconfig] if kubeconfig else filter(None, listed.split(os.pathsep))
    paths = [Path(os.path.expanduser(name)).absolute() for name in names]
    files = {path: _read(path) for path in paths if os.path.exists(path)}
    context = context or next(filter(None, (file.current_context for file in files.values())), "")
    if not context and not kubeconfig and (inside := _in_cluster()):
        return inside
    if not any(file.clusters or file.contexts for file in files.values()):
        raise KubeconfigError(f"no kubeconfig at {listed}: set KUBECONFIG or use --kubeconfig")
    if not context:
        raise KubeconfigError(f"{listed} has no current context: name one with --context")

    def find(section: str, name: str) -> tuple[_Named, Path] | None:
        # The first file that has a name wins, with its whole entry.
        entries = ((entry, path) for path in files for entry in getattr(files[path], section))
        return next((found for found in entries if found[0].name == name), None)

    chosen = find("contexts", context)
    if not chosen:
        raise KubeconfigError(f"{listed} has no context {context!r}")
    wanted = chosen[0].context
    cluster, user = find("clusters", wanted.cluster), find("users", wanted.user)
    if not cluster or not cluster[0].cluster.server:
        raise KubeconfigError(f"{listed} has no server for cluster {wanted.cluster!r}")
    _anchor(cluster[0].cluster, cluster[1], "certificate_authority")
    target = Target(cluster[0].cluster, User(), wanted.namespace or "default")
    if user:
        target.user, target.user_name, target.user_file = user[0].user, wanted.user, user[1]
        _anchor(target.user, user[1], "token_file", "client_certificate", "client_key")
        if target.user.exec and os.path.dirname(target.user.exec.command):
            _anchor(target.user.exec, user[1], "command")
    return target


def remember(target: Target, tokens: dict[str, str]) -> None:
    """Stores renewed OIDC tokens, as kubectl does: the old refresh token is now spent."""
    if target.user_file is None:
        return
    document = yaml.load(target.user_file.read_bytes(), _Loader)
    for entry in document["users"]:
        if entry["name"] == target.user_name:
            entry["user"]["auth-provider"]["config"].update(tokens)
    target.user_file.write_text(yaml.safe_dump(document, sort_keys=False))


def _read(path: Path) -> _File:
    try:
        return msgspec.convert(without_nulls(yaml.load(path.read_bytes(), _Loader) or {}), _File)
    except OSError as error:
        problem = error.strerror
    except yaml.MarkedYAMLError as error:
        line = f"line {error.problem_mark.line + 1}: " if error.problem_mark else ""
        problem = f"{line}{error.problem}"
    except yaml.YAMLError:
        problem = "it is not text"
    except (msgspec.ValidationError, RecursionError) as error:
        problem = cause(error)
    raise KubeconfigError(f"cannot read the kubeconfig {path}: {problem}")


def _anchor(entry: Struct, file: Path, *fields: str) -> None:
    """A relative path starts from the file that names it."""
    for name in fields:
        if path := getattr(entry, name):
            setattr(entry, name, str(file.parent / path))


def _in_cluster() -> Target | None:
    host = os.environ.get("KUBERNETES_SERVICE_HOST")
    if not host or not os.path.exists(SERVICE_ACCOUNT / "token"):
        return None
    port = os.environ.get("KUBERNETES_SERVICE_PORT", "443")
    server = f"https://[{host}]:{port}" if ":" in host else f"https://{host}:{port}"
    namespace = SERVICE_ACCOUNT / "namespace"
    return Target(
        Cluster(server, certificate_authority=str(SERVICE_ACCOUNT / "ca.crt")),
        User(token_file=str(SERVICE_ACCOUNT / "token")),
        namespace.read_text().strip() if namespace.exists() else "default",
    )
