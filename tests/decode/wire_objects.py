"""Objects as the API spells them."""

from respread.kube.decode import KINDS

T0 = "2030-01-01T00:00:00Z"
SECONDS0 = 1893456000.0


def decoded(kind, spec=None, status=None, **metadata):
    obj = {"metadata": {"name": "x", "namespace": "shop", **metadata}}
    return KINDS[kind].convert(obj | {"spec": spec or {}, "status": status or {}}).item


def container(name="app", *, requests=None, limits=None, **more):
    return {"name": name, "resources": {"requests": requests or {}, "limits": limits or {}}, **more}


def shape(**spec):
    return decoded("Pod", spec).shape
