"""The same edits go through `cede sync` in one namespace and the real `kubectl apply` in another."""

import json
import os
import subprocess
from collections import Counter
from random import Random

import pytest

from cede.agent.sandbox.binaries import find_binary
from cede.config.manifest import ObjectKey, clone
from cede.diffing.changes import edits_between
from tests.differential.exceptions import explain, with_effective_variables
from tests.differential.kinds import KINDS, METADATA, crd
from tests.differential.shapes import Map
from tests.support.sandbox import fresh_name
from tests.support.waiting import wait_for

LONG = os.environ.get("CEDE_TEST_FAULTS") == "all"
SEEDS = os.environ.get("CEDE_TEST_SEEDS", "1 2 3 4" if LONG else "0").split()
COPIES, STEPS = (3, 13) if LONG else (1, 6)
# The kinds with the most ways to go wrong come more than once.
MIX = [*KINDS, "Deployment", "Deployment", "CronJob", "Widget", "Gadget"]
_BOOKKEEPING = (
    "kubectl.kubernetes.io/last-applied-configuration",
    "deployment.kubernetes.io/revision",
    "autoscaling.alpha.kubernetes.io/conditions",
)


class Subject:
    """One object, and every version that it has had."""

    def __init__(self, kind, name, random):
        self.kind, self.name, self.random = kind, name, random
        self.shapes = {
            version: Map({}, {"metadata": METADATA, **fields}) for version, fields in KINDS[kind].items()
        }
        version = random.choice(list(self.shapes))
        self.history = [(version, self.shapes[version].draw(random))]

    def edit(self):
        while (edited := self._edited()) == self.history[-1]:
            pass
        self.history.append(edited)

    def _edited(self):
        (version, body), luck = self.history[-1], self.random.random()
        if luck < 0.15:
            return self.random.choice(self.history)  # Restores what was removed.
        if luck < 0.35 and len(self.shapes) > 1:
            version = next(other for other in self.shapes if other != version)
            spec = self.shapes[version].required["spec"]
            kept = {
                name: value for name, value in body["spec"].items() if name in spec.optional | spec.required
            }
            return version, body | {
                "spec": {name: shape.draw(self.random) for name, shape in spec.required.items()} | kept
            }
        for _ in range(self.random.randint(1, 3)):
            body = self.shapes[version].edit(body, self.random)
        return version, body

    def manifest(self, at=-1):
        version, body = clone(list(self.history[at]))
        return {
            "apiVersion": version,
            "kind": self.kind,
            **body,
            "metadata": body["metadata"] | {"name": self.name},
        }


@pytest.fixture(scope="module")
def _custom_kinds(cluster):
    for definition in (crd("Widget", stored="v1"), crd("Gadget", stored="v2")):
        cluster.apply(definition, "test")
        kind = definition["spec"]["group"], definition["spec"]["names"]["kind"]
        wait_for(lambda kind=kind: cluster.discovery.find(*kind, max_age=0), "the kind to be served")


def as_list(manifests):
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": manifests})


def kubectl_apply(sandbox, namespace, manifests):
    command = [find_binary("kubectl", pinned=True), f"--kubeconfig={sandbox.kubeconfig}", "-n", namespace]
    return subprocess.run(
        [*command, "apply", "--validate=false", "-f", "-"],
        input=as_list(manifests),
        text=True,
        capture_output=True,
        timeout=120,
        check=False,
    )


def stored(cluster, namespace, manifests):
    """By name, each in its manifest's API version, and without bookkeeping."""
    found = {}
    for version, kind in {(each["apiVersion"], each["kind"]) for each in manifests}:
        group, _, number = version.rpartition("/")
        found |= {
            (version, each["metadata"]["name"]): each
            for each in cluster.list(group, kind, namespace, version=number)
        }
    return {
        name: _content(found.get((each["apiVersion"], name)))
        for each in manifests
        for name in [each["metadata"]["name"]]
    }


def _content(live):
    if live is None:
        return None
    notes = {
        key: value
        for key, value in live["metadata"].get("annotations", {}).items()
        if key not in _BOOKKEEPING
    }
    metadata = {"labels": live["metadata"].get("labels", {}), "annotations": notes}
    for allocated in ("clusterIP", "clusterIPs"):
        live.get("spec", {}).pop(allocated, None)
    content = {key: value for key, value in live.items() if key != "status"} | {"metadata": metadata}
    return with_effective_variables(content)


def _differences(theirs, ours):
    return [
        f"{each.path}: {each.live} (kubectl), {each.desired}" for each in edits_between(theirs or {}, ours)
    ]


@pytest.mark.usefixtures("_custom_kinds")
@pytest.mark.parametrize("seed", SEEDS)
def test_cede_stores_what_kubectl_apply_stores(app, sandbox, seed):
    random, cluster = Random(int(seed)), app.cluster
    theirs = sandbox.create_namespace(fresh_name("kubectl"))
    subjects = [Subject(kind, f"{kind.lower()}-{at}", random) for at, kind in enumerate(MIX * COPIES)]
    excepted = Counter()
    for step in range(STEPS + 1):
        manifests = [each.manifest() for each in subjects]
        app.repo.commit({"deploy/all.json": as_list(manifests)})
        app.sync()
        app.assert_converged()
        complaints = kubectl_apply(sandbox, theirs, manifests).stderr.splitlines()
        ours, expected = stored(cluster, app.namespace, manifests), stored(cluster, theirs, manifests)
        differing = [each for each in subjects if ours[each.name] != expected[each.name]]
        # Where they differ for a known reason, cede must store what kubectl would on a first apply.
        anew = [each.manifest() for each in differing]
        if anew:
            for manifest in anew:
                cluster.delete(ObjectKey.of(manifest)._replace(namespace=theirs))
            assert kubectl_apply(sandbox, theirs, anew).returncode == 0
        fresh = stored(cluster, theirs, anew)
        problems = []
        for each in differing:
            before, name = each.manifest(-2 if step else -1), each.name
            if reason := explain(before, each.manifest(), ours[name], expected[name], fresh[name]):
                excepted[reason] += 1
            else:
                problems += [
                    f"{name} went from {json.dumps(before)} to {json.dumps(each.manifest())}",
                    f"  against kubectl's edit: {_differences(expected[name], ours[name])}",
                    f"  against its first apply: {_differences(fresh[name], ours[name])}",
                ]
        errors = [line for line in complaints if not line.startswith("Warning")]
        assert not problems, "\n".join([f"seed {seed}, step {step}", *problems, *errors])
        for each in subjects:
            each.edit()
    print(f"seed {seed}: {STEPS * len(subjects)} edits; known differences: {dict(excepted)}")
