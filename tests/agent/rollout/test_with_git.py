"""Rollouts that come from Git, beside the syncs that keep coming."""

from cede.config.manifest import dig, labels
from cede.config.names import HASH_LABEL
from tests.support.rollouts import deployment, host_level, manifest, pause, subset_level, weight, with_image
from tests.support.waiting import wait_for


def synced(sync, *arguments):
    outcome = sync(*arguments)
    assert outcome.exit_code == 0, outcome.output
    return outcome.output


def test_a_new_image_leaves_an_autoscaled_rollout_at_its_size(sync, harness):
    rollout, *routes = host_level(weight(50), pause(), replicas=2)
    target = {"apiVersion": rollout["apiVersion"], "kind": "Rollout", "name": "web"}
    routes.append(
        manifest(
            "autoscaling/v2", "HorizontalPodAutoscaler", "web", {"scaleTargetRef": target, "maxReplicas": 9}
        )
    )
    synced(sync, [rollout, *routes])
    harness.finish()
    harness.scale(4)
    harness.finish()

    assert "has no effect" in synced(sync, [with_image(rollout, "app:2"), *routes])
    harness.until_paused()
    assert harness.sizes() == {"app:1": 4, "app:2": 2}


def test_a_deployment_serves_until_the_rollout_that_replaces_it_can(sync, harness, kubelet):
    rollout, *routes = subset_level(weight(50))
    synced(sync, [deployment(), *routes])
    held = kubelet.hold(harness.namespace, where=lambda pod: HASH_LABEL in labels(pod))
    sync([rollout, *routes], "--prune", "--timeout", "1s")
    harness.until_waiting_for("the first pods: 0 of 2")
    assert (harness.pinned("stable"), harness.get("Deployment")["spec"]["replicas"]) == (None, 2)

    held.release()
    harness.finish()
    synced(sync, None, "--prune")
    assert harness.pinned("stable") == "app:1"
    wait_for(lambda: harness.get("Deployment") is None, "the Deployment to be pruned")


def test_a_revert_returns_traffic_to_a_shrunken_stable_as_its_pods_return(sync, harness, kubelet, promises):
    rollout, *routes = host_level(weight(75), pause(), replicas=4, dynamicStableScale=True)
    synced(sync, [rollout, *routes])
    harness.finish()
    synced(sync, [with_image(rollout, "app:2"), *routes])
    harness.until(lambda _: harness.sizes() == {"app:1": 1, "app:2": 3})

    held = kubelet.hold(harness.namespace, "app:1")
    synced(sync, [rollout, *routes])
    harness.until(lambda _: len(held.pods()) == 3)
    for count in (1, 2, 3):
        assert harness.until_waiting_for(f"stable pods: {count} of 4").weight == 100 - 25 * count
        assert harness.sizes()["app:2"] == 4 - count
        held.release_one()
    harness.finish()
    assert promises.percentages("VirtualService", "web") == [0, 75, 50, 25, 0]


def test_a_referenced_deployment_stays_down_across_syncs_and_returns_before_the_prune(
    sync, harness, cede, repo
):
    reference = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web", "scaleDown": "progressively"}
    rollout, *routes = host_level(weight(50), spec={"workloadRef": reference})
    del rollout["spec"]["template"]
    for image in ("app:1", "app:2"):
        synced(sync, [deployment(image=image), rollout, *routes])
        harness.finish()
    assert (harness.sizes(), harness.get("Deployment")["spec"]["replicas"]) == ({"app:2": 2}, 0)
    assert cede("diff", "--repo", repo.url, "-n", harness.namespace).exit_code == 0

    synced(sync, [deployment(image="app:2"), *routes], "--prune", "--wait")
    if harness.get() is not None:  # The prune waited for the Deployment's pods.
        synced(sync, None, "--prune", "--wait")
    assert dig(harness.get("Deployment"), "status", "availableReplicas") == 2
    assert (harness.get(), harness.pinned("web-stable")) == (None, None)


def test_the_old_config_map_stays_while_a_paused_stable_or_the_rollback_window_needs_it(sync, harness):
    def app(name):
        rollout, *routes = host_level(weight(50), pause(), spec={"rollbackWindow": {"revisions": 1}})
        container = rollout["spec"]["template"]["spec"]["containers"][0]
        container.update(image=f"app:{name}", envFrom=[{"configMapRef": {"name": name}}])
        return [rollout, *routes, {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}]

    synced(sync, app("a"))
    harness.finish()
    synced(sync, app("b"), "--prune")
    harness.until_paused()
    synced(sync, None, "--prune")
    assert harness.get("ConfigMap", "a")
    for name, kept in (("b", True), ("c", False)):
        synced(sync, app(name), "--prune")
        harness.until_paused()
        harness.promote()
        harness.finish()
        synced(sync, None, "--prune")
        assert bool(harness.get("ConfigMap", "a")) == kept


def test_a_route_is_renamed_in_mid_canary_only_together_with_the_rollout(sync, harness, promises):
    rollout, route, *services = host_level(weight(50), pause())
    synced(sync, [rollout, route, *services])
    harness.finish()
    rollout = with_image(rollout, "app:2")
    synced(sync, [rollout, route, *services])
    harness.until_paused()

    route["spec"]["http"][0]["name"] = "main"
    for broken in ([rollout, route, *services], [rollout, *services]):
        sync(broken, "--prune")
        assert harness.get("VirtualService")["spec"]["http"][0]["name"] == "primary"
    rollout["spec"]["strategy"]["canary"]["trafficRouting"]["istio"]["virtualService"]["routes"] = ["main"]
    synced(sync, [rollout, route, *services])
    assert harness.weights() == [50, 50]
    assert harness.until_paused().weight == 50

    harness.promote()
    harness.finish()
    assert harness.get("VirtualService")["spec"] == route["spec"]
    promises.check_handed_back()


def test_the_commands_drive_a_rollout_that_no_agent_attends(sync, cede, harness, promises):
    def command(*words):
        return cede("rollout", *words, "web", "-n", harness.namespace, "--settle", "0s")

    quick = {"scaleDownDelaySeconds": 0, "abortScaleDownDelaySeconds": 1}
    rollout, *routes = host_level(weight(20), pause(), weight(60), pause(), **quick)
    synced(sync, [rollout, *routes], "--wait")
    assert "no update is in progress" in command("abort").stderr
    synced(sync, [with_image(rollout, "app:2"), *routes], "--wait")

    view = command("status", "-o", "json").json
    assert (view["phase"], view["weight"], view["waitingFor"]) == ("Paused", 20, "waiting for a promote")
    assert [step["state"] for step in view["steps"]] == ["done", "current", "pending", "pending"]
    assert [(each["role"], each["available"]) for each in view["revisions"]] == [("canary", 1), ("stable", 2)]
    assert [route["kind"] for route in view["routes"] if route["onLoanSince"]] == ["VirtualService"]
    assert "web-stable 80, web-canary 20 (canary 20%)" in command("status").stdout

    assert (command("promote").exit_code, harness.weights()) == (0, [40, 60])
    assert (command("abort").exit_code, harness.weights()) == (0, [100, 0])
    assert "aborted because a user asked for it" in sync(None, "--wait").output
    assert command("status", "--watch").exit_code == 1
    assert command("restart").exit_code == 0
    assert harness.status()["restartedAt"] == harness.get()["spec"]["restartAt"]
    assert (command("retry").exit_code, harness.weights()) == (0, [80, 20])
    assert command("pause").exit_code == 0
    assert "spec.paused" in command("status").stdout
    assert (command("promote", "--full").exit_code, harness.sizes()) == (0, {"app:2": 2})
    assert command("restart").exit_code == 0
    assert command("status", "--watch").exit_code == 0
    assert harness.status()["restartedAt"]
    promises.check_handed_back()

    missing = cede("rollout", "status", "wbe", "-n", harness.namespace)
    assert (missing.exit_code, "The Rollouts there are: web" in missing.stderr) == (2, True)


def test_a_command_straight_after_a_sync_is_about_the_revision_just_synced(cede, harness):
    def command(*words):
        return cede("rollout", *words, "web", "-n", harness.namespace, "--settle", "0s")

    harness.apply(*host_level(weight(50), pause(), replicas=1, abortScaleDownDelaySeconds=0))
    harness.finish()
    harness.release("app:2")
    assert [step["state"] for step in command("status", "-o", "json").json["steps"]] == ["current", "pending"]
    harness.until_paused()

    harness.release("app:3")
    aborted = command("abort", "--timeout", "0s")
    assert "aborted because a user asked for it" in aborted.stdout
    assert harness.status()["currentPodHash"] == labels(harness.replica_sets()["app:3"])[HASH_LABEL]

    harness.admin.delete(harness.key)
    assert "being deleted" in command("status").stdout
