"""A surge that is cut short keeps the pods that it should."""

from respread.model.marks import DELETION_COST
from respread.sandbox.builders import deployment, policy
from respread.sandbox.objects import HOST, ZONE
from respread.sandbox.waiting import wait_for
from tests.e2e.kit.moves import mid_surge, names, wait_steps, wait_told
from tests.e2e.kit.outcomes import evictions, settle
from tests.e2e.kit.tripwire import Tripwire, record_at


def serving(cluster):
    slices = cluster.list("endpointslices")
    endpoints = [endpoint for each in slices for endpoint in each["endpoints"] or []]
    return {e["targetRef"]["name"] for e in endpoints if e["conditions"]["ready"]}


def test_the_released_pod_stays_behind_its_service(cluster, operator):
    _, originals = mid_surge(cluster)
    spec = {"selector": {"app": "web"}, "ports": [{"port": 80}]}
    cluster.apply(
        {"apiVersion": "v1", "kind": "Service", "metadata": {"name": "web"}, "spec": spec}
    )
    wait_for(lambda: serving(cluster) == originals, "all four", describe=lambda: serving(cluster))
    assert cluster.list("pods", labels="respread.io/released")


def test_a_released_pod_does_not_repel_the_next_revision(cluster, operator):
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": "web"}}}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    cluster.add_zones({"a": 2, "b": 1})
    cluster.place(deployment(affinity=apart), {"a1": 1, "a2": 1})
    originals = names(cluster.pods())
    cluster.hold_readiness()
    cluster.apply(policy())
    wait_steps(cluster, "Warming")
    cluster.kubectl("rollout", "restart", "deployment/web")
    wait_for(lambda: "began a rollout" in str(cluster.events()), "the move's end")
    cluster.release_readiness()
    cluster.wait_available()
    settle(cluster, [1, 1])
    assert originals.isdisjoint(names(cluster.pods()))


def test_the_old_pod_goes_back_to_a_replica_set_that_was_made_anew(cluster, operator):
    _, originals = mid_surge(cluster, maxPerHour=1)
    (first,) = cluster.list("replicasets")
    operator.freeze()
    cluster.kubectl("delete", "replicaset", first["metadata"]["name"], "--cascade=orphan")
    (second,) = wait_for(lambda: cluster.list("replicasets"), "the next ReplicaSet")
    wait_for(lambda: str(cluster.pods()).count(second["metadata"]["uid"]) >= 4, "its adoptions")
    operator.thaw()
    cluster.wait_no_leftovers()
    owners = {pod["metadata"]["ownerReferences"][0]["uid"] for pod in cluster.pods()}
    assert (names(cluster.pods()), owners) == (originals, {second["metadata"]["uid"]})


def test_a_slow_replica_set_still_drops_the_replacement(cluster, operator):
    seen, originals = mid_surge(cluster)
    cluster.sandbox.controller_manager.freeze()
    cluster.apply(policy(mode="Observe"))
    wait_for(
        lambda: "extra pod" in operator.log_text() or not cluster.leftovers(), "its patience to end"
    )
    cluster.release_readiness()  # Now only its cost tells it from the others.
    wait_for(lambda: seen.read().ready == 5, "the replacement to be Ready")
    cluster.sandbox.controller_manager.thaw()
    wait_for(lambda: len(cluster.pods()) == 4, "the ReplicaSet to drop a pod")
    cluster.wait_no_leftovers()
    assert names(cluster.pods()) == originals


def test_a_slow_replica_set_drops_a_pod_made_in_the_replacements_place(cluster, operator):
    seen, originals = mid_surge(cluster)
    (replacement,) = [pod for pod in cluster.pods() if pod["metadata"]["name"] not in originals]
    cluster.sandbox.controller_manager.freeze()
    cluster.apply(policy(mode="Observe"))
    wait_for(lambda: not cluster.list("pods", labels="respread.io/released"), "the give-back")
    # A frozen ReplicaSet makes no pod. Alone on b1, this is the last that it would drop.
    copied = {key: replacement["metadata"][key] for key in ("labels", "ownerReferences")}
    successor = {"metadata": copied | {"name": "successor"}, "spec": replacement["spec"]}
    cluster.apply({"apiVersion": "v1", "kind": "Pod", **successor})
    cluster.delete("pods", replacement["metadata"]["name"])
    wait_for(lambda: DELETION_COST in str(cluster.get("pods", "successor")), "its cost")
    cluster.release_readiness()
    wait_for(lambda: seen.read().ready == 5, "the successor to be Ready")
    cluster.sandbox.controller_manager.thaw()
    wait_for(lambda: len(cluster.pods()) == 4, "the ReplicaSet to drop a pod")
    cluster.wait_no_leftovers()
    assert names(cluster.pods()) == originals


def test_a_surge_whose_replacement_is_available_is_finished(cluster, start_operator):
    operator = start_operator()
    seen, _ = mid_surge(cluster)
    operator.kill()
    cluster.release_readiness()
    wait_for(lambda: seen.read().ready == 5, "the replacement to be Ready")
    cluster.delete("spreadpolicies", "web")
    operator.start()
    cluster.wait_no_leftovers()
    assert (cluster.spread(), len(evictions(operator)), seen.dip) == ({"a": 3, "b": 1}, 1, 0)


def test_a_crash_in_an_undo_does_not_lose_the_back_off(cluster, start_operator):
    operator = start_operator()
    tripwire = Tripwire(cluster)
    tripwire.cut_after(cluster.namespace, record_at("Undoing"))
    cluster.add_zones("ab")
    cluster.place(deployment(soft=ZONE), {"a1": 4})
    originals, seen = names(cluster.pods()), cluster.record()
    cluster.hold_readiness()
    cluster.apply(policy(rebalance={"timeout": "3s"}))
    wait_for(lambda: tripwire.tripped, "the undo")
    operator.kill()
    tripwire.lift()
    operator.start()
    wait_told(cluster, "BackingOff")
    assert (names(cluster.pods()), len(seen.created)) == (originals, 1)


def test_a_scale_in_by_one_ends_only_one_of_several_surges(cluster, operator):
    cluster.add_zones("ab")
    cluster.place(deployment(soft=ZONE), {"a1": 8})
    seen = cluster.record()
    cluster.hold_readiness()
    cluster.apply(policy(rebalance={"maxConcurrent": 3, "maxPerHour": 3}))
    wait_steps(cluster, *["Warming"] * 3)
    cluster.scale("web", 7)
    wait_steps(cluster, *["Warming"] * 2)
    cluster.release_readiness()
    wait_for(lambda: len(cluster.events("Moved")) == 2, "the other two moves")
    assert (cluster.spread(), cluster.events("MoveUndone")) == ({"a": 5, "b": 2}, [])
    assert (len(seen.created), seen.dip) == (3, 1)
