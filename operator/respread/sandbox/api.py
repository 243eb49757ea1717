"""A small synchronous client of the sandbox's API server. Objects are plain dicts."""

from __future__ import annotations

import builtins
import contextlib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import urlencode

import msgspec
import urllib3

from respread.sandbox.errors import SandboxError

Object = dict[str, Any]

_JSON = "application/json"
_PATCH_TYPES = {
    "merge": "application/merge-patch+json",
    "strategic": "application/strategic-merge-patch+json",
    "json": "application/json-patch+json",
}


class ApiError(SandboxError):
    """The API server refused. `status` is the HTTP status, or 0 if there was no answer."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class UnknownResource(SandboxError):
    """The API server serves no such resource."""


class _Resource(NamedTuple):
    root: str
    plural: str
    namespaced: bool


class Watch:
    """Yields (type, object) until the server ends it, or any thread calls `close`."""

    def __init__(self, response: urllib3.BaseHTTPResponse) -> None:
        self._response = response

    def __iter__(self) -> Iterator[tuple[str, Object]]:
        rest = b""
        try:
            for chunk in self._response.stream(None):
                *lines, rest = (rest + chunk).split(b"\n")
                for line in lines:
                    event = msgspec.json.decode(line)
                    if event["type"] == "ERROR":
                        raise ApiError(event["object"]["code"], event["object"]["message"])
                    yield event["type"], event["object"]
        except urllib3.exceptions.HTTPError:
            return
        finally:
            self._response.close()

    def close(self) -> None:
        with contextlib.suppress(OSError, ValueError, RuntimeError):  # It has already ended.
            self._response.shutdown()


class Api:
    """Safe to share between threads. A resource is named by its plural or its kind."""

    def __init__(self, server: str, ca: Path, token: str) -> None:
        self._headers = {"Authorization": f"Bearer {token}", "User-Agent": "sandbox"}
        self._pool = urllib3.connection_from_url(
            server, ca_certs=str(ca), maxsize=32, retries=False
        )
        self._resources: dict[str, _Resource] = {}

    def get(self, resource: str, name: str, namespace: str | None = None) -> Object:
        return self.request("GET", self.path(resource, name, namespace))

    def find(self, resource: str, name: str, namespace: str | None = None) -> Object | None:
        """Like `get`, but None if there is no such object."""
        with tolerating(404):
            return self.get(resource, name, namespace)
        return None

    def list(
        self, resource: str, namespace: str | None = None, *, labels: str = "", fields: str = ""
    ) -> builtins.list[Object]:
        """List one namespace, or all. Items of built-in kinds carry no `kind`."""
        path = self.path(resource, namespace=namespace)
        query = {"labelSelector": labels, "fieldSelector": fields}
        items: builtins.list[Object] = self.request("GET", path, query=query).get("items") or []
        return items

    def create(self, manifest: Object, namespace: str | None = None) -> Object:
        return self.request("POST", self._collection_of(manifest, namespace), manifest)

    def apply(self, manifest: Object, namespace: str | None = None) -> Object:
        """Apply server-side, taking over any field in conflict."""
        path = f"{self._collection_of(manifest, namespace)}/{manifest['metadata']['name']}"
        query = {"fieldManager": "sandbox", "force": "true"}
        return self.request(
            "PATCH", path, manifest, query=query, content_type="application/apply-patch+yaml"
        )

    def patch(
        self,
        resource: str,
        name: str,
        patch: object,
        namespace: str | None = None,
        *,
        subresource: str = "",
        how: str = "merge",
    ) -> Object:
        """`how` is merge, strategic or json."""
        path = self.path(resource, name, namespace, subresource)
        return self.request("PATCH", path, patch, content_type=_PATCH_TYPES[how])

    def delete(
        self,
        resource: str,
        name: str,
        namespace: str | None = None,
        *,
        grace: int | None = None,
        uid: str | None = None,
    ) -> None:
        """Delete an object, if it is there."""
        options = {"gracePeriodSeconds": grace, "preconditions": {"uid": uid}}
        with tolerating(404):
            self.request("DELETE", self.path(resource, name, namespace), options)

    def delete_all(
        self,
        resource: str,
        namespace: str | None = None,
        *,
        labels: str = "",
        grace: int | None = None,
    ) -> None:
        path = self.path(resource, namespace=namespace)
        options = {"gracePeriodSeconds": grace}
        self.request("DELETE", path, options, query={"labelSelector": labels})

    def watch(
        self,
        resource: str,
        namespace: str | None = None,
        *,
        labels: str = "",
        fields: str = "",
        since: str | None = None,
    ) -> Watch:
        """Watch what happens after the resource version `since`, or from now on."""
        path = self.path(resource, namespace=namespace)
        if since is None:
            since = self.request("GET", path, query={"limit": "1"})["metadata"]["resourceVersion"]
        query = {"labelSelector": labels, "fieldSelector": fields}
        query |= {"watch": "true", "resourceVersion": since}
        return Watch(self._send("GET", path, query, None, _JSON, stream=True))

    def request(
        self,
        method: str,
        path: str,
        body: object = None,
        *,
        query: Mapping[str, str] | None = None,
        content_type: str = _JSON,
    ) -> Object:
        """Any other call. An answer that is not JSON comes back as {"text": ...}."""
        response = self._send(method, path, query or {}, body, content_type)
        if not response.headers.get("Content-Type", "").startswith(_JSON):
            return {"text": response.data.decode(errors="replace")}
        answer: Object = msgspec.json.decode(response.data)
        return answer

    def path(
        self, resource: str, name: str = "", namespace: str | None = None, subresource: str = ""
    ) -> str:
        """The namespace is ignored for a cluster-scoped resource."""
        found = self._resource(resource)
        scope = f"namespaces/{namespace}" if found.namespaced and namespace else ""
        return "/".join(filter(None, [found.root, scope, found.plural, name, subresource]))

    def close(self) -> None:
        self._pool.close()

    def _collection_of(self, manifest: Object, namespace: str | None) -> str:
        namespace = manifest["metadata"].get("namespace") or namespace or "default"
        return self.path(f"{manifest['apiVersion']}/{manifest['kind']}", namespace=namespace)

    def _resource(self, name: str) -> _Resource:
        key = name.lower()
        if key not in self._resources:
            self._discover("v1")
        if key not in self._resources:
            for group in self.request("GET", "/apis")["groups"]:
                for version in group["versions"]:
                    with tolerating(404, 503):  # A CRD on its way in or out.
                        self._discover(version["groupVersion"])
        if key not in self._resources:
            raise UnknownResource(f"the API server has no resource {name!r}; is its CRD installed?")
        return self._resources[key]

    def _discover(self, version: str) -> None:
        root = "/api/v1" if version == "v1" else f"/apis/{version}"
        for entry in self.request("GET", root)["resources"] or []:
            if "/" not in entry["name"]:
                found = _Resource(root, entry["name"], entry["namespaced"])
                for key in (entry["name"], entry["kind"], f"{version}/{entry['kind']}"):
                    self._resources.setdefault(key.lower(), found)

    def _send(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        body: object,
        content_type: str,
        stream: bool = False,
    ) -> urllib3.BaseHTTPResponse:
        parameters = urlencode({key: value for key, value in query.items() if value})
        try:
            response = self._pool.urlopen(
                method,
                f"{path}?{parameters}" if parameters else path,
                body=None if body is None else msgspec.json.encode(body),
                headers={**self._headers, "Content-Type": content_type},
                timeout=urllib3.Timeout(connect=10, read=None if stream else 70),
                preload_content=not stream,
            )
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(0, f"{method} {path}: {error}") from error
        if response.status >= 300:
            try:
                message = msgspec.json.decode(response.data)["message"]
            except (msgspec.DecodeError, KeyError):
                message = response.data.decode(errors="replace")
            raise ApiError(response.status, f"{method} {path}: {response.status} {message}")
        return response


@contextlib.contextmanager
def tolerating(*statuses: int) -> Iterator[None]:
    """Swallow an `ApiError` with one of these HTTP statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise
