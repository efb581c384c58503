"""One app in a Git repository, and the commands that a user would run on it.

app.commit(config_map("settings", level="debug"))       # Adds or replaces objects, one file each.
app.sync()                                              # Asserts exit code 0, or the one in `expect=`.
assert app.diff().changes() == {}
"""

import yaml

from cede.config.manifest import ObjectKey, clone, dig
from tests.support.rollouts import GROUPS

_GROUPS = GROUPS | {
    "StatefulSet": "apps",
    "Job": "batch",
    "CronJob": "batch",
    "HorizontalPodAutoscaler": "autoscaling",
}


def config_map(name="settings", **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data}


def secret(name="login", **data):
    return {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": data}


def annotated(manifest, annotations):
    """Keys without a slash are Argo CD's."""
    named = {key if "/" in key else f"argocd.argoproj.io/{key}": value for key, value in annotations.items()}
    return manifest | {"metadata": manifest["metadata"] | {"annotations": named}}


def edited(manifest, change):
    """A copy, after `change(copy)`."""
    copy = clone(manifest)
    change(copy)
    return copy


def container(workload):
    return workload["spec"]["template"]["spec"]["containers"][0]


def managers(live):
    return {
        entry["manager"]
        for entry in live["metadata"]["managedFields"]
        if entry.get("subresource") != "status"
    }


class Diff:
    """The JSON of one app's diff."""

    def __init__(self, outcome):
        self.exit_code, self.output = outcome.exit_code, outcome.output
        [self.app] = outcome.json["apps"]
        self.objects = {f"{each['kind']}/{each['name']}": each for each in self.app["objects"]}
        self.warnings = "\n".join(self.app["warnings"])

    def actions(self):
        return {name: each["action"] for name, each in self.objects.items() if each["action"] != "none"}

    def changes(self, field="cause", of="changes"):
        """One field of each change, by `Kind/name path`."""
        return {
            f"{name} {change['path']}": change.get(field)
            for name, each in self.objects.items()
            for change in each[of]
        }

    def kept(self, field="cause"):
        return self.changes(field, of="kept")


class App:
    def __init__(self, cede, repo, cluster, namespace, requests, name="shop", path="deploy"):
        self.cede, self.repo, self.cluster, self.namespace = cede, repo, cluster, namespace
        self.name, self.path, self._requests = name, path, requests
        self.file = repo.path.parent / "apps" / f"{name}.yaml"
        self.flags = ["-f", self.file, "--settle", "0"]
        self.configure()

    def sibling(self, name):
        """Another app of the same repository and namespace."""
        return App(self.cede, self.repo, self.cluster, self.namespace, self._requests, name, name)

    def application(self, options=(), **spec):
        source = {"repoURL": self.repo.url, "path": self.path}
        destination = {"server": "https://kubernetes.default.svc", "namespace": self.namespace}
        policy = {"syncPolicy": {"syncOptions": list(options)}} if options else {}
        spec = {"source": source, "destination": destination} | policy | spec
        return {
            "apiVersion": "argoproj.io/v1alpha1",
            "kind": "Application",
            "metadata": {"name": self.name},
            "spec": spec,
        }

    def configure(self, options=(), **spec):
        self.file.parent.mkdir(exist_ok=True)
        self.file.write_text(yaml.safe_dump(self.application(options, **spec)))

    def ignore(self, *rules, options=()):
        self.configure(options, ignoreDifferences=[{"group": "*", "kind": "*"} | rule for rule in rules])

    def commit(self, *manifests, without=(), message="Change the manifests"):
        files = {self.file_of(each): each for each in manifests} | {
            self.file_of(each): None for each in without
        }
        return self.repo.commit({f"{self.path}/README.md": "Manifests\n"} | files, message)

    def file_of(self, manifest):
        name = dig(manifest, "metadata", "name") or manifest["metadata"]["generateName"]
        return f"{self.path}/{manifest['kind'].lower()}-{name}.yaml"

    def run(self, command, *flags, expect=None):
        outcome = self.cede(command, *self.flags, *flags)
        assert expect in (None, outcome.exit_code), outcome.output
        return outcome

    def sync(self, *flags, expect=0):
        return self.run("sync", "--timeout", "60s", *flags, expect=expect)

    def deploy(self, *manifests, without=(), flags=()):
        self.commit(*manifests, without=without)
        return self.sync(*flags)

    def diff(self, *flags):
        return Diff(self.run("diff", "-o", "json", *flags))

    def rollout(self, verb, *flags, name="web"):
        outcome = self.cede("rollout", verb, name, "-n", self.namespace, "--settle", "0", *flags)
        assert outcome.exit_code == 0, outcome.output
        return outcome

    def assert_converged(self, *flags):
        """The diff is clean, and neither it nor a sync writes anything."""
        with self._requests() as made:
            diff = self.diff()
            assert (diff.exit_code, diff.app["status"]) == (0, "Synced"), self.run("diff").output
            self.sync(*flags)
        assert made.writes_except_leases == []
        return diff

    def key(self, kind, name):
        return ObjectKey(_GROUPS.get(kind, ""), kind, self.namespace, name)

    def get(self, kind, name):
        return self.cluster.get(self.key(kind, name))

    def placed(self, manifest):
        return manifest | {"metadata": manifest["metadata"] | {"namespace": self.namespace}}

    def tamper(self, kind, name, change, manager="kubectl-edit", version=None):
        """A whole-object update by someone else. It is tried again if a controller gets in between."""
        from cede.agent.kube.errors import Conflict

        for _ in range(20):
            try:
                return self.cluster.update(
                    edited(self.cluster.get(self.key(kind, name), version), change), manager
                )
            except Conflict:
                continue
        raise AssertionError(f"{kind} {name} kept changing")
