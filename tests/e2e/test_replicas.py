"""Two replicas: only the holder of the Lease writes, and the other is ready to take over."""

import itertools
from datetime import datetime

import pytest

from respread.sandbox.audit import SYSTEM_NAMESPACE
from respread.sandbox.ports import LOOPBACK
from tests.e2e.faults import assert_works, wait_said, wait_unready
from tests.e2e.kit import ZONE, deployment, policy, rolling, wait_for
from tests.e2e.kit.moves import PREFERS_A, mid_surge, names, wait_steps
from tests.e2e.kit.outcomes import evictions, settle, steering_of_moves
from tests.e2e.test_controls import succeeds

LEASE_SECONDS = 15


def pair(start_operator, **first):
    leader = start_operator(identity="first", **first)
    leader.wait_leading()
    return leader, start_operator(identity="second")


def pair_with_the_webhook_on_the_follower(cluster, start_operator, *flags, **second):
    shared, aside = (f"{LOOPBACK}:{cluster.sandbox.free_port()}" for _ in range(2))
    url = ["--webhook-url", f"https://{shared}"]
    leader = start_operator(*url, "--webhook-listen", aside, identity="first", webhook=False)
    leader.wait_leading()
    return leader, start_operator(*url, *flags, identity="second", webhook=False, **second)


def renewals(operator):
    writes = operator.writes(leases=True)
    return [write for write in writes if write.resource == "leases" and write.code < 300]


def writers(*operators):
    """Who wrote, in turn. Every write, Events too, must fall within its author's own Lease."""
    terms = sorted((write.time, each.identity) for each in operators for write in renewals(each))
    writes = sorted((w.time, each.identity, w.uri) for each in operators for w in each.writes())
    for time, author, uri in writes:
        renewed, holder = max(term for term in terms if term[0] <= time)
        assert author == holder, f"{author} wrote {uri} under {holder}'s Lease"
        assert (time - renewed).total_seconds() < LEASE_SECONDS
    return [author for author, _ in itertools.groupby(author for _, author, _ in writes)]


def takeover_seconds(cluster, old, new):
    """From the old leader's last write to the Lease until the new one's first."""
    lease = cluster.api.get("leases", "respread", SYSTEM_NAMESPACE)["spec"]
    assert lease["holderIdentity"] == new.identity
    acquired = datetime.fromisoformat(lease["acquireTime"])
    taken = min(write.time for write in renewals(new) if write.time >= acquired)
    return (taken - max(w.time for w in renewals(old) if w.time < taken)).total_seconds()


@pytest.mark.parametrize("fault", ["frozen", "cut off"])
def test_a_leader_that_is_lost_mid_move_is_replaced_and_can_lead_again(
    cluster, start_operator, proxy, fault
):
    first, second = pair(start_operator, server=proxy.url)
    seen, _ = mid_surge(cluster)
    lose, bring_back = (
        (first.freeze, first.thaw) if fault == "frozen" else (proxy.cut, proxy.restore)
    )
    lose()
    # The first replica would now retire the old pod, if it still thought that it led.
    cluster.release_readiness()
    wait_for(lambda: seen.read().ready == 5, "the replacement to be Ready")
    cluster.hold_readiness()
    second.wait_leading()
    assert LEASE_SECONDS - 1 < takeover_seconds(cluster, first, second) <= 20
    bring_back()
    wait_said(first, "campaigning again")
    first.wait_ready()
    wait_for(lambda: seen.moves == 1, "the second replica to finish the move")
    cluster.release_readiness()
    settle(cluster, [2, 2])
    assert (seen.moves, seen.dip, first.leading) == (2, 0, False)
    wait_for(lambda: len(cluster.events("Moved")) == 2, "one Event for each move")

    assert second.stop() == 0
    first.wait_leading()
    assert_works(cluster)
    assert writers(first, second) == ["first", "second", "first"]


def test_a_leader_that_cannot_renew_stops_writing_though_it_could(cluster, start_operator):
    operator = start_operator()
    cluster.add_zones("ab")
    cluster.place(deployment(soft=ZONE), {"a1": 4})
    seen = cluster.record()
    cluster.hold_readiness()
    cluster.apply(policy())
    wait_steps(cluster, "Warming")
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "no-renewal"}}
    rule = {"apiGroups": ["coordination.k8s.io"], "apiVersions": ["v1"], "resources": ["leases"]}
    refusing = {
        "matchConstraints": {"resourceRules": [rule | {"operations": ["UPDATE"]}]},
        "validations": [{"expression": "object.metadata.name != 'respread'"}],
    }
    binding = {"policyName": "no-renewal", "validationActions": ["Deny"]}
    cluster.api.apply(head | {"kind": "ValidatingAdmissionPolicy", "spec": refusing})
    cluster.api.apply(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})
    wait_unready(operator, "Lease")
    wait_said(operator, "campaigning again")
    written = len(operator.writes())
    cluster.release_readiness()
    wait_for(lambda: seen.read().ready == 5, "the replacement to be Ready")
    tries = len(operator.writes(leases=True))
    wait_for(lambda: len(operator.writes(leases=True)) >= tries + 2, "two more campaigns")
    assert (len(operator.writes()), seen.moves, operator.leading) == (written, 0, False)

    cluster.api.delete("validatingadmissionpolicybindings", "no-renewal")
    settle(cluster, [2, 2])
    assert (seen.moves, seen.dip, writers(operator)) == (2, 0, [operator.identity])


def test_sigterm_hands_over_at_once(cluster, start_operator):
    first, second = pair(start_operator)
    seen, _ = mid_surge(cluster)
    assert first.stop() == 0
    second.wait_leading()
    assert takeover_seconds(cluster, first, second) < 5
    cluster.release_readiness()
    settle(cluster, [2, 2])
    assert (seen.dip, writers(first, second)) == (0, ["first", "second"])
    assert "stopping" in cluster.events("MoveUndone")[0]["message"]


def test_a_new_leader_whose_watch_trails_evicts_no_pod_that_was_given_back(
    cluster, start_operator, proxy
):
    first = start_operator(identity="first")
    seen, originals = mid_surge(cluster)
    second = start_operator(identity="second", server=proxy.url)
    proxy.mute_watches()
    assert first.stop() == 0
    wait_for(lambda: any(r.name in originals for r in second.requests()), "it to turn to that pod")
    proxy.restore()
    wait_for(lambda: steering_of_moves(second), "the new leader's first move")
    assert (evictions(second), seen.dip) == ([], 0)
    assert originals <= names(cluster.pods())


def test_the_last_events_reach_a_distant_api_server(cluster, start_operator, proxy):
    operator = start_operator("--max-in-flight", "16", server=proxy.url)
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=16, soft=ZONE, strategy=rolling(8, 0)), {"a1": 16})
    cluster.hold_readiness()
    cluster.apply(policy(rebalance={"maxConcurrent": 8}))
    wait_steps(cluster, *["Warming"] * 8)
    proxy.latency = 0.15
    assert operator.stop() == 0
    assert len(cluster.events("MoveUndone")) == 8


def test_a_follower_answers_the_webhook(cluster, start_operator):
    leader, follower = pair_with_the_webhook_on_the_follower(cluster, start_operator)
    cluster.add_zones("abc")
    cluster.place(deployment(soft=ZONE, affinity=PREFERS_A), {"a1": 3})
    seen = cluster.record()
    cluster.apply(policy("born", prevent={"injectConstraints": "DoNotSchedule"}), policy())
    settle(cluster, [1, 1, 1])
    assert (seen.moves, seen.dip, len(seen.created)) == (2, 0, 2)
    assert set(steering_of_moves(leader)) == {"Surge, steering Nominate"}

    leader.freeze()  # so that no gate could be lifted
    cluster.apply(deployment("born", 3, affinity=PREFERS_A))
    cluster.wait_spread("born", [1, 1, 1])
    leader.thaw()
    assert leader.metric("respread_webhook_duration_seconds_count") == 0
    assert follower.writes(leases=True) == []


@pytest.mark.parametrize(
    ("flags", "inject", "steering"),
    [([], "None", "Nominate"), (["--paused"], "None", "Nominate"), ([], "DoNotSchedule", "None")],
    ids=["a late watch", "an old flag", "an injected constraint"],
)
def test_a_follower_that_is_still_paused_steers_the_leaders_replacement(
    cluster, start_operator, proxy, flags, inject, steering
):
    leader, follower = pair_with_the_webhook_on_the_follower(
        cluster, start_operator, *flags, server=proxy.url
    )
    cluster.add_zones("ab")
    cluster.place(deployment(replicas=2, affinity=PREFERS_A), {"a1": 2})
    seen = cluster.record()
    succeeds(cluster, "pause")
    cluster.apply(policy(rebalance={"strategy": "Evict"}, prevent={"injectConstraints": inject}))
    cluster.wait_reason("web", "Paused")
    wait_for(lambda: follower.metric("respread_paused") == 1, "the follower to know")
    if not flags:
        proxy.mute_watches()
    succeeds(cluster, "resume")
    wait_for(lambda: leader.metric("respread_moves_total"), "the move to end")
    assert steering_of_moves(leader) == [f"Evict, steering {steering}"]
    assert cluster.spread() == {"a": 1, "b": 1}
    proxy.restore()
    settle(cluster, [1, 1])
    assert len(seen.created) == 1
