"""Generated pod and node pairs, as manifests, that can all be in one cluster at once.

Each has nodes and labels of its own. Its other nodes take no pod, so the probe is either bound to
the target or unschedulable.
"""

import random
from dataclasses import dataclass, field

from respread.planning.scheduler.fit import Filter
from tests.e2e.kit import HOST, ZONE, node

OTHER_TEAM = {"team": "other"}  # the labels of the second namespace
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


@dataclass
class Case:
    name: str
    rng: random.Random
    home: str
    abroad: str
    aims: list = field(default_factory=list)  # the filters that it puts to the test
    nodes: list = field(default_factory=list)
    storage: list = field(default_factory=list)
    neighbours: list = field(default_factory=list)
    terminating: list = field(default_factory=list)
    nominees: list = field(default_factory=list)

    def __post_init__(self):
        self.zone_key = f"example.com/zone-{self.name}"
        self.target = node(self.name, cpu=2, memory="2Gi", labels={"case": self.name})
        self.nodes.append(self.target)
        self.probe = self.pod(self.name, self.home, {"app": self.name, "revision": "2"})
        self.spec = self.probe["spec"]
        self.spec["nodeSelector"] = {"case": self.name}

    def pick(self, *choices):
        return self.rng.choice(choices)

    def chance(self, probability):
        return self.rng.random() < probability

    def pod(self, name, namespace, labels):
        return {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"name": name, "namespace": namespace, "labels": labels},
            "spec": {"containers": [{"name": "main", "image": "pause"}]},
        }

    def label(self, key, value):
        self.target["metadata"]["labels"][key] = value

    def companion(self, zone, **options):
        labels = {"case": self.name if self.chance(0.8) else "none"}
        labels |= {self.zone_key: zone} if zone else {}
        made = node(f"{self.name}-n{len(self.nodes)}", labels=labels, pods=0, **options)
        self.nodes.append(made)
        return made

    def neighbour(self, on=None, labels=None, namespace=None, nominee=0.0):
        """Returns its spec. It may be terminating, or with the chance `nominee` only nominated."""
        name = f"{self.name}-p{len(self.neighbours)}"
        made = self.pod(name, namespace or self.home, labels or {})
        made["spec"]["tolerations"] = [{"operator": "Exists"}]
        self.neighbours.append(made)
        if on in (None, self.target) and self.chance(nominee):
            made["spec"]["schedulingGates"] = [{"name": "example.com/wait"}]
            self.nominees.append(made)
        else:
            made["spec"]["nodeName"] = (on or self.target)["metadata"]["name"]
            if self.chance(0.2):
                self.terminating.append(made)
        return made["spec"]

    def claim(self, mode, **volume):
        name = f"{self.name}-v{len(self.storage)}"
        common = {"accessModes": [mode], "storageClassName": ""}
        size = {"storage": "1Gi"}
        self.storage += [
            {
                "apiVersion": "v1",
                "kind": "PersistentVolume",
                "metadata": {"name": name, "labels": volume.pop("labels", {})},
                "spec": {
                    "capacity": size,
                    "csi": {"driver": "example.com", "volumeHandle": name},
                    "claimRef": {"namespace": self.home, "name": name},
                    **common,
                    **volume,
                },
            },
            {
                "apiVersion": "v1",
                "kind": "PersistentVolumeClaim",
                "metadata": {"name": name, "namespace": self.home},
                "spec": {"resources": {"requests": size}, "volumeName": name, **common},
            },
        ]
        return name


def mount(spec, claim):
    spec.setdefault("volumes", []).append(
        {"name": claim, "persistentVolumeClaim": {"claimName": claim}}
    )


def tolerate(case, **toleration):
    case.spec.setdefault("tolerations", []).append(toleration)


def cordon(case):
    case.target["spec"]["unschedulable"] = True
    key = "node.kubernetes.io/unschedulable"
    if case.chance(0.8):
        effect = case.pick("", "NoSchedule", "NoExecute")
        tolerate(case, key=case.pick(key, "", "other"), operator="Exists", effect=effect)


def taints(case):
    effects = ("NoSchedule", "NoExecute", "PreferNoSchedule")
    for key in case.pick(["a"], ["a"], ["a", "b"]):
        taint = {"key": key, "value": case.pick("", "x"), "effect": case.pick(*effects)}
        case.target["spec"]["taints"].append(taint)
        how = case.pick({"operator": "Exists"}, {"value": "x"}, {"operator": "Equal"})
        tolerate(case, key=case.pick(key, key, "c"), effect=case.pick("", "", *effects), **how)


def node_term(case):
    def expression():
        operator = case.pick("In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt")
        values = {"In": 2, "NotIn": 2, "Gt": 1, "Lt": 1}.get(operator, 0)
        key = case.pick("size", "size", "absent")
        return {"key": key, "operator": operator, "values": case.rng.sample("1234", values)}

    case.target["metadata"]["labels"].setdefault("size", case.pick("2", "3", "large"))
    by_name = {"key": "metadata.name", "operator": case.pick("In", "NotIn"), "values": [case.name]}
    return case.pick(
        {"matchExpressions": [expression()]},
        {"matchExpressions": [expression()]},
        {"matchExpressions": [expression(), expression()]},
        {"matchExpressions": [expression()], "matchFields": [by_name]},
        {"matchFields": [by_name]},
        {},
    )


def node_affinity(case):
    terms = [node_term(case) for _ in range(case.pick(1, 2))]
    affinity = {REQUIRED: {"nodeSelectorTerms": terms}}
    case.spec.setdefault("affinity", {})["nodeAffinity"] = affinity
    if case.chance(0.2):
        case.spec["nodeSelector"]["size"] = case.pick("2", "3")


def resources(case):
    name, sizes = case.pick(
        ("cpu", ("0.5", "1", "1000m", "1001m")),
        ("cpu", ("500m", "999m", "1", "1.5")),
        ("memory", ("512Mi", "1Gi", "1073741825", "1e9")),
        ("ephemeral-storage", ("500M", "1G", "1Gi")),
        ("example.com/gpu", ("0", "1", "2")),
    )
    room = {"ephemeral-storage": "2G", "example.com/gpu": case.pick("0", "2", "3")}
    room["pods"] = case.pick("1", "2", "110", "110", "110", "110")
    case.target["status"]["allocatable"].update(room)

    def asking():
        return {
            case.pick("requests", "limits") if "/" not in name else "limits": {
                name: case.pick(*sizes)
            }
        }

    if case.chance(0.7):
        case.neighbour(nominee=0.2)["containers"][0]["resources"] = asking()
    case.spec["containers"][0]["resources"] = asking()
    for number in range(case.pick(0, 1, 2)):
        extra = {"name": f"extra-{number}", "image": "pause", "resources": asking()}
        role = case.pick("container", "init", "init", "sidecar", "sidecar")
        extra |= {"restartPolicy": "Always"} if role == "sidecar" else {}
        section = "containers" if role == "container" else "initContainers"
        case.spec.setdefault(section, []).append(extra)
    if case.chance(0.15):
        case.spec["runtimeClassName"] = "heavy"
    if name == "cpu" and case.chance(0.25):  # dropped by versions without pod-level resources
        case.spec["resources"] = {"requests": {"cpu": "4500m"}}
        case.target["status"]["allocatable"]["cpu"] = case.pick("4", "6")


def ports(case):
    def listen(spec):
        port = {
            "containerPort": case.pick(80, 80, 80, 81),
            "protocol": case.pick("TCP", "TCP", "TCP", "UDP"),
            "hostIP": case.pick("", "0.0.0.0", "192.0.2.1", "192.0.2.2"),
        }
        if case.chance(0.2):
            spec["hostNetwork"] = True
        else:
            port["hostPort"] = port["containerPort"]
        container = spec["containers"][0]
        if case.chance(0.15):
            container = {"name": "proxy", "image": "pause", "restartPolicy": "Always"}
            spec.setdefault("initContainers", []).append(container)
        container["ports"] = [port]

    listen(case.spec)
    listen(case.neighbour(nominee=0.15))


def pod_term(case):
    term = {
        "topologyKey": case.pick(HOST, case.zone_key, case.zone_key),
        "labelSelector": {
            "matchLabels": {"app": case.pick(case.name, case.name, f"{case.name}-db")}
        },
    }
    return term | case.pick(
        {},
        {},
        {},
        {"namespaces": [case.abroad]},
        {"namespaceSelector": {}},
        {"namespaceSelector": {"matchLabels": OTHER_TEAM}, "namespaces": [case.home]},
        {"namespaceSelector": {"matchLabels": OTHER_TEAM}},
        {"matchLabelKeys": ["revision"]},
        {"mismatchLabelKeys": ["revision"]},
    )


def company(case):
    """Pods on the target, in its zone or in another, which terms may or may not match."""
    if case.chance(0.9):
        case.label(case.zone_key, "a")
    specs = []
    for _ in range(case.pick(1, 2)):
        on = case.target if case.chance(0.6) else case.companion(case.pick("a", "a", "b"))
        labels = {
            "app": case.pick(case.name, case.name, f"{case.name}-db"),
            "revision": case.pick("1", "2"),
        }
        specs.append(case.neighbour(on, labels, case.pick(*[case.home] * 3, case.abroad), 0.15))
    return specs


def pod_affinity(case):
    company(case)
    terms = [pod_term(case) for _ in range(case.pick(1, 1, 2))]
    case.spec.setdefault("affinity", {})["podAffinity"] = {REQUIRED: terms}


def anti_affinity(case):
    spec = case.pick(case.spec, company(case)[0])
    terms = [pod_term(case) for _ in range(case.pick(1, 2))]
    spec.setdefault("affinity", {})["podAntiAffinity"] = {REQUIRED: terms}


def spread(case):
    if case.chance(0.95):
        case.label(case.zone_key, "a")
    others = [
        case.companion(case.pick("a", "b", "b", "b", None), taints=case.pick([], [], ["other"]))
        for _ in range(case.pick(1, 2))
    ]
    for _ in range(case.pick(1, 2, 3)):
        labels = {"app": case.name, "revision": case.pick("1", "2", "2")}
        namespace = case.pick(*[case.home] * 7, case.abroad)
        case.neighbour(case.pick(case.target, case.target, *others), labels, namespace, 0.1)
    constraints = case.spec["topologySpreadConstraints"] = []
    for key in case.pick([case.zone_key], [HOST], [case.zone_key, HOST]):
        hard = case.chance(0.9)
        constraint = {
            "topologyKey": key,
            "maxSkew": case.pick(1, 1, 1, 2),
            "whenUnsatisfiable": "DoNotSchedule" if hard else "ScheduleAnyway",
            "labelSelector": {"matchLabels": {"app": case.name}},
            "nodeAffinityPolicy": case.pick("Honor", "Honor", "Ignore"),
            "nodeTaintsPolicy": case.pick("Honor", "Ignore"),
        }
        constraint |= case.pick(
            {},
            {},
            {"matchLabelKeys": ["revision"]},
            {"minDomains": case.pick(2, 3)} if hard else {},
            {"labelSelector": {"matchLabels": {"app": case.name, "revision": "1"}}},
        )
        constraints.append(constraint)


def volumes(case):
    if case.chance(0.8):
        case.label(ZONE, "a")
    kind = case.pick("affinity", "affinity", "affinity", "label", "label", "missing")
    if kind == "missing":
        mount(case.spec, "missing")
    elif kind == "label":
        mount(case.spec, case.claim("ReadWriteOnce", labels={ZONE: case.pick("a", "b", "a__b")}))
    else:
        zone = {"key": ZONE, "operator": case.pick("In", "NotIn"), "values": [case.pick("a", "b")]}
        host = {"key": HOST, "operator": "In", "values": [case.pick(case.name, "elsewhere")]}
        terms = [{"matchExpressions": [each]} for each in case.pick([zone], [host], [zone, host])]
        affinity = {"required": {"nodeSelectorTerms": terms}}
        mount(case.spec, case.claim("ReadWriteOnce", nodeAffinity=affinity))


def volume_in_use(case):
    claim = case.claim(case.pick("ReadWriteOncePod", "ReadWriteOncePod", "ReadWriteOnce"))
    mount(case.spec, claim)
    if case.chance(0.8):
        mount(case.neighbour(case.target if case.chance(0.5) else case.companion("a")), claim)


def inline_disk(case):
    disk = {"targetPortal": "192.0.2.1", "iqn": f"iqn.2001-04.com.example:{case.name}", "lun": 0}
    case.spec.setdefault("volumes", []).append({"name": "disk", "iscsi": disk})


# How to put each filter to the test, and in how many cases.
AIMS = {
    Filter.UNSCHEDULABLE: (cordon, 14),
    Filter.TAINT: (taints, 28),
    Filter.NODE_AFFINITY: (node_affinity, 36),
    Filter.RESOURCES: (resources, 56),
    Filter.PORTS: (ports, 28),
    Filter.POD_AFFINITY: (pod_affinity, 36),
    Filter.ANTI_AFFINITY: (anti_affinity, 40),
    Filter.SPREAD: (spread, 56),
    Filter.VOLUME: (volumes, 24),
    Filter.VOLUME_IN_USE: (volume_in_use, 10),
    Filter.UNJUDGED: (inline_disk, 2),
}


def generate(seed, home, abroad):
    rng = random.Random(seed)
    cases = []
    for aim, (_, count) in AIMS.items():
        for _ in range(count):
            case = Case(f"c{len(cases)}", rng, home, abroad, [aim])
            if aim is not Filter.UNJUDGED and case.chance(0.15):
                case.aims.append(rng.choice([a for a in AIMS if a not in (aim, Filter.UNJUDGED)]))
            for each in case.aims:
                AIMS[each][0](case)
            cases.append(case)
    return cases
