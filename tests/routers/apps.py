"""An app as its users work with it: through commits and the command line."""

from cede.config.manifest import ObjectKey
from cede.config.names import ROLLOUT_KIND
from tests.support.rollouts import image_of, pause, rollout, service, weight
from tests.support.router_samples import SHADOW, TESTERS

HEADER_STEP = {"setHeaderRoute": {"name": TESTERS.name, "match": list(TESTERS.match)}}
MIRROR_STEP = {
    "setMirrorRoute": {"name": SHADOW.name, "match": list(SHADOW.match), "percentage": SHADOW.percentage}
}
STEPS = (weight(25), pause(), weight(50), pause())


class App:
    """One Rollout with its Services, and whatever routes are put beside it."""

    def __init__(self, cede, cluster, repo, namespace, name="shop"):
        self._cede, self._cluster, self.repo = cede, cluster, repo
        self.namespace, self.name = namespace, name
        self.files = {}

    def define(self, routing, *routes, steps=STEPS, name=None, **options):
        name = name or self.name
        services = {"stableService": f"{name}-stable", "canaryService": f"{name}-canary"}
        options = {"replicas": 1, "scaleDownDelaySeconds": 0, "abortScaleDownDelaySeconds": 0} | options
        workload = rollout(*steps, name=name, trafficRouting=routing, **services, **options)
        self.files[f"{name}.yaml"] = [workload, *(service(each, name) for each in services.values())]
        if routes:
            self.files["routes.yaml"] = list(routes)
        return self

    def try_sync(self, *flags):
        self.repo.commit(self.files)
        return self._cede("sync", *self._source(), *flags)

    def sync(self, *flags):
        outcome = self.try_sync("--wait", "--timeout", "90s", *flags)
        assert outcome.exit_code == 0, outcome.output
        return outcome

    def set_image(self, image, name=None):
        self.files[f"{name or self.name}.yaml"][0]["spec"]["template"]["spec"]["containers"][0]["image"] = (
            image
        )

    def release(self, image, name=None):
        self.set_image(image, name)
        return self.sync()

    def promote(self, name=None):
        self._command("promote", name)

    def abort(self, name=None):
        self._command("abort", name)

    def diff(self):
        return self._cede("diff", *self._source())

    def live(self, manifest):
        return self._cluster.get(ObjectKey.of(manifest))

    def status(self):
        return self._cluster.get(ObjectKey(*ROLLOUT_KIND, self.namespace, self.name)).get("status", {})

    def images(self):
        """Of every ReplicaSet that there is."""
        return {image_of(each) for each in self._cluster.list("apps", "ReplicaSet", self.namespace)}

    def _command(self, verb, name):
        """No agent is running, so the command drives the rollout itself."""
        outcome = self._cede("rollout", verb, name or self.name, "-n", self.namespace)
        assert outcome.exit_code == 0, outcome.output

    def _source(self):
        return "--repo", self.repo.url, "-n", self.namespace, "--name", self.name
