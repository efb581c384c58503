"""The real Flagger runs the Canary while `cede run` syncs it, with self-heal on and no ignore rule.

Flagger takes a step every ten seconds at most, so these tests take minutes.
"""

from contextlib import contextmanager

import pytest

from cede.config.manifest import ObjectKey, clone, dig
from cede.config.names import HASH_LABEL
from tests.agent.rollout.flagger.samples import canary, serving, serving_hooks, status
from tests.peers.processes import ARGO_ROLLOUTS, FLAGGER, program, running
from tests.support.agent import Agent
from tests.support.apps import annotated, config_map, container, edited, managers
from tests.support.audit import record_requests
from tests.support.promises import Promises
from tests.support.rollouts import ISTIO, deployment, manifest, service
from tests.support.sandbox import fresh_name, official_crds, remove_rollouts
from tests.support.waiting import wait_for
from tests.support.workloads import job

pytestmark = pytest.mark.timeout(900)

PATIENCE = 240
ARGO_CRDS = ("analysisruns.argoproj.io", "experiments.argoproj.io")
SELF_HEAL = {"automated": {"selfHeal": True, "prune": True}}


@pytest.fixture
def hooks():
    with serving_hooks() as server:
        yield server


@pytest.fixture
def flagger(sandbox, hooks):
    """`with flagger(namespace)`. It asks the hooks' server for metrics, and these Canaries have none."""
    program(FLAGGER)
    if not (alerts := official_crds().get("alertproviders.flagger.app")):
        pytest.skip("Flagger needs its official CRDs")
    sandbox.install_crds([alerts])

    @contextmanager
    def watching(namespace):
        flags = [f"-kubeconfig={sandbox.kubeconfig}", f"-namespace={namespace}", "-port=0"]
        flags += [f"-metrics-server=http://127.0.0.1:{hooks.server_port}", "-control-loop-interval=1s"]
        flags += ["-enable-leader-election"]
        with leases_removed(sandbox, namespace), running(FLAGGER, *flags) as process:
            process.wait_until(lambda: "Started operator workers" in process.output())
            yield

    return watching


@contextmanager
def leases_removed(sandbox, namespace):
    """Later tests would take the Lease of a killed controller for a live one."""
    try:
        yield
    finally:
        for lease in sandbox.cluster.list("coordination.k8s.io", "Lease", namespace):
            sandbox.cluster.delete(ObjectKey.of(lease))


@contextmanager
def watching_routes(sandbox, namespace):
    """Every stored version of the routes. The promises are cede's, and Flagger is not held to them."""
    with Promises(sandbox.kubeconfig, namespace) as watcher, watcher.excused("P1", "P2", "P3", "P4"):
        watcher.pair("web-primary", "web-canary")
        yield watcher


@pytest.fixture
def versions(sandbox, namespace):
    with watching_routes(sandbox, namespace) as watcher:
        yield watcher


@pytest.fixture
def twin(app, sandbox):
    """The same manifests, in a namespace that Flagger does not watch."""
    other = app.sibling("twin")
    other.namespace = sandbox.create_namespace(fresh_name("twin"))
    other.configure()
    yield other
    remove_rollouts(sandbox.cluster, other.namespace)


@contextmanager
def syncing(app, sandbox, state_namespace):
    """Yields the agent, and a way to commit and push."""
    app.configure(syncPolicy=SELF_HEAL)
    with Agent(sandbox, state_namespace, "-f", app.file) as agent:

        def push(*manifests):
            commit = app.commit(*manifests)
            agent.push(app.repo.url)
            return commit[:7]

        def until(condition):
            return agent.until(condition, timeout=PATIENCE)

        yield agent, push, until


def root_route(timeout):
    http = {"match": [{"uri": {"prefix": "/shop"}}], "delegate": {"name": "web"}, "timeout": timeout}
    return manifest(f"{ISTIO}/v1", "VirtualService", "root", {"hosts": ["shop.test"], "http": [http]})


def timeout_of(app, name):
    return dig(app.get("VirtualService", name), "spec", "http", default=[{}])[0].get("timeout")


def test_route_edits_land_in_mid_canary_and_neither_side_writes_in_a_loop(
    app, flagger, hooks, versions, sandbox, state_namespace
):
    def release(timeout):
        route, spec = {"delegation": True, "timeout": timeout}, {"revertOnDeletion": True}
        return canary(route, spec, stepWeights=[30], webhooks=hooks.of("confirm-promotion"))

    def assert_quiet_for_two_of_flaggers_looks():
        agent.until_status("Synced")
        looks = len(hooks.calls)
        with record_requests(sandbox) as ours, record_requests(sandbox, "flagger/") as theirs:
            until(lambda: len(hooks.calls) >= looks + 2)
        assert ours.writes_except_leases == []
        assert {each.resource for each in theirs.writes_except_leases} <= {"events", "canaries"}
        assert all(each.subresource for each in theirs.writes if each.resource == "canaries")

    hooks.answers = {"confirm-promotion": [403]}
    app.commit(deployment(), release("1s"), root_route("1s"), service("web"))
    with flagger(app.namespace), syncing(app, sandbox, state_namespace) as (agent, push, until):
        until(lambda: status(app, "phase") == ("Initialized",))
        push(deployment(image="app:2"))
        until(lambda: status(app, "phase") == ("WaitingPromotion",))

        push(root_route("2s"))
        until(lambda: timeout_of(app, "root") == "2s")
        assert_quiet_for_two_of_flaggers_looks()
        assert versions.percentages("VirtualService", "web") == [0, 30]
        assert (serving(app, "web"), serving(app, "web-canary")) == (["app:1"] * 2, ["app:2"] * 2)

        # Flagger itself rewrites its route at 100/0 for an edit to `spec.service`, and takes the steps again.
        push(release("2s"))
        until(lambda: timeout_of(app, "web") == "2s")
        hooks.answers = {}
        until(lambda: status(app, "phase") == ("Succeeded",))
        assert versions.percentages("VirtualService", "web") == [0, 30, 0, 30, 0]

        push(release("3s"), root_route("3s"))
        until(lambda: (timeout_of(app, "web"), timeout_of(app, "root")) == ("3s", "3s"))
        agent.until_status("Synced", health_status="Healthy")
    assert all(managers(each) == {"flagger"} for each in versions.history("VirtualService", "web"))
    assert managers(app.get("VirtualService", "root")) == {"cede"}
    assert managers(app.get("Service", "web")) == {"flagger"}
    assert (app.get("Deployment", "web")["spec"]["replicas"], serving(app, "web")) == (0, ["app:2"] * 2)
    app.assert_converged("--prune")


def test_postsync_goes_by_flaggers_verdict_on_the_new_revision(app, flagger, hooks, sandbox, state_namespace):
    def web(image):
        using = {"envFrom": [{"configMapRef": {"name": "settings"}}]}
        return edited(deployment(replicas=1, image=image), lambda each: container(each).update(using))

    def smoke(name):
        """In one file, so that each commit's hook replaces the last."""
        app.repo.write("deploy/smoke.yaml", annotated(job(app.namespace, name), {"hook": "PostSync"}))

    def fails(name, change):
        smoke(name)
        hooks.answers = {"pre-rollout": [500]}
        commit, asked = push(change), len(hooks.calls)
        until(lambda: f"the sync of {commit} failed" in agent.output or app.get("Job", name))
        assert (app.get("Job", name), status(app, "phase")) == (None, ("Failed",))
        assert len(hooks.calls) > asked

    def passes(name, change):
        smoke(name)
        hooks.answers = {}
        push(change)
        until(lambda: app.get("Job", name))
        return status(app, "phase")[0], serving(app, "web")

    app.commit(
        web("app:1"), config_map(level="1"), canary(stepWeights=[30], webhooks=hooks.of("pre-rollout"))
    )
    with flagger(app.namespace), syncing(app, sandbox, state_namespace) as (agent, push, until):
        until(lambda: status(app, "phase") == ("Initialized",))
        fails("bad-image", web("app:2"))
        assert passes("revert", web("app:1")) == ("Failed", ["app:1"])
        fails("bad-settings", config_map(level="2"))
        assert passes("mended", web("app:3")) == ("Succeeded", ["app:3"])
        agent.until_status("Synced", health_status="Healthy")


@pytest.mark.parametrize("ending", ["Succeeded", "Failed"])
def test_cede_moves_the_weights_and_calls_the_webhooks_as_flagger_does(
    app, twin, flagger, hooks, versions, sandbox, ending
):
    types = ["confirm-rollout", "pre-rollout", "confirm-traffic-increase", "rollout", "confirm-promotion"]
    webhooks = hooks.of(*types, "post-rollout")
    webhooks[3]["metadata"] = {"cmd": "load"}
    same = canary(interval="1s", threshold=2, stepWeight=20, maxWeight=40, webhooks=webhooks)
    answers = {"rollout": [500, 200, 500]}
    if ending == "Succeeded":
        answers = {"rollout": [500, 200], "confirm-traffic-increase": [200, 200, 403, 200]}
        answers |= {"confirm-rollout": [204, 202], "confirm-promotion": [403, 200]}

    def release(app, versions, mode):
        flags = ["--wait", "--rollouts", mode, "--timeout", f"{PATIENCE}s"]
        app.deploy(deployment(replicas=1), same, flags=flags)
        hooks.calls, hooks.answers = [], clone(answers)
        app.commit(deployment(replicas=1, image="app:2"))
        app.sync(*flags, expect=int(ending == "Failed"))
        assert status(app, "phase") == (ending,)
        wait_for(lambda: hooks.bodies("post-rollout"), "the last notice")
        calls = [(name, body["phase"], body.get("metadata"), sorted(body)) for name, body in hooks.calls]
        return versions.percentages("VirtualService", "web"), calls

    with flagger(app.namespace):
        their_weights, their_calls = release(app, versions, "follow")
    with watching_routes(sandbox, twin.namespace) as twins_versions:
        our_weights, our_calls = release(twin, twins_versions, "drive")

    assert their_weights == [0, 20, 40, 0]
    # With no second set of pods to wait for, cede promotes by giving the canary all the traffic.
    assert our_weights == ([0, 20, 40, 100, 0] if ending == "Succeeded" else their_weights)
    # Flagger's first call still names the phase in which the last release ended.
    assert (their_calls[0][:2], our_calls[0][:2]) == ((types[0], "Initialized"), (types[0], "Waiting"))
    assert our_calls[1:] == their_calls[1:]


SHAPING = {
    "portName": "http-web",
    "portDiscovery": True,
    "targetPort": 8080,
    "hosts": ["shop.test"],
    "match": [
        {"uri": {"prefix": "/shop"}, "headers": {"x-team": {"exact": "a"}}},
        {"method": {"exact": "PUT"}},
    ],
    "headers": {"request": {"set": {"x-via": "edge"}}, "response": {"remove": ["server"]}},
    "rewrite": {"uri": "/", "authority": "inner.test"},
    "timeout": "5s",
}
ONLY_ISTIO = {
    "gateways": ["edge"],
    "retries": {"attempts": 3, "perTryTimeout": "1s", "retryOn": "5xx"},
    "trafficPolicy": {"tls": {"mode": "ISTIO_MUTUAL"}},
}


@pytest.mark.parametrize(
    ("provider", "route", "kinds"),
    [
        ("istio", ONLY_ISTIO, {"VirtualService": ["web"], "DestinationRule": ["web-primary", "web-canary"]}),
        ("gatewayapi:v1", {"gatewayRefs": [{"name": "edge"}]}, {"HTTPRoute": ["web"]}),
    ],
    ids=["Istio", "Gateway API"],
)
def test_cede_generates_the_routes_and_ports_that_flagger_does(app, twin, flagger, provider, route, kinds):
    ports = [{"name": "main", "containerPort": 8080}, {"containerPort": 9090}]
    target = edited(deployment(replicas=1), lambda each: container(each).update(ports=ports))

    def generated(app, mode):
        flags = ["--wait", "--rollouts", mode, "--timeout", f"{PATIENCE}s"]
        app.deploy(target, canary(SHAPING | route, {"provider": provider}), flags=flags)
        found = {(kind, name): app.get(kind, name)["spec"] for kind in kinds for name in kinds[kind]}
        return found | {
            x: app.get("Service", x)["spec"]["ports"] for x in ("web", "web-primary", "web-canary")
        }

    with flagger(app.namespace):
        theirs = generated(app, "follow")
    assert generated(twin, "drive") == theirs


def test_argo_rollouts_strips_the_pins_of_a_canarys_services_so_cede_refuses_it(app, sandbox):
    def pins():
        names = ("web", "web-primary", "web-canary")
        return [app.get("Service", name)["spec"]["selector"].get(HASH_LABEL) for name in names]

    program(ARGO_ROLLOUTS)
    sandbox.install_crds([x for name, x in official_crds().items() if name in ARGO_CRDS])
    app.deploy(deployment(replicas=1), canary(), flags=["--wait"])
    assert all(pins())
    flags = [f"--kubeconfig={sandbox.kubeconfig}", "--namespaced", f"--namespace={app.namespace}"]
    flags += ["--metricsPort=0", "--healthzPort=0"]
    home = {"POD_NAMESPACE": app.namespace}
    with leases_removed(sandbox, app.namespace), running(ARGO_ROLLOUTS, *flags, env=home) as argo:
        argo.wait_until(lambda: not any(pins()))
        assert "a Canary beside Argo Rollouts" in app.sync(expect=2).output
