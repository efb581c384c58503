"""One scenario's app, and what a person does to its Rollout."""

from contextlib import suppress

import yaml

from cede.agent.rollout import control
from cede.config.manifest import ObjectKey, dig, labels, uid
from cede.config.names import HASH_LABEL
from tests.peers.argo.history import changes, moment_of, moments
from tests.support.apps import App, edited
from tests.support.gitrepo import GitRepo
from tests.support.rollouts import image_of, with_image
from tests.support.sandbox import fresh_name
from tests.support.waiting import wait_for

PATIENCE, _NUDGE = 120, 10


class Shop:
    def __init__(self, sandbox, folder, name, streams, metrics):
        self.cluster, self._streams = sandbox.cluster, streams
        self.namespace = sandbox.create_namespace(fresh_name(name))
        self.app = App(None, GitRepo(folder / name), self.cluster, self.namespace, None, name)
        self.app.configure(syncPolicy={"automated": {"selfHeal": True}})
        self.metric_url, self.verdict, self.measurements = f"{metrics}/{name}", "good", 0
        self.agent, self.git = None, {}

    def commit(self, *manifests):
        self.git |= {(each["kind"], each["metadata"]["name"]): each for each in manifests}
        self.app.commit(*manifests)
        if self.agent:
            self.agent.push(self.app.repo.url)

    def in_git(self, *kinds):
        return next(each for (kind, _), each in self.git.items() if kind in kinds)

    def live(self, *kinds):
        wanted = self.in_git(*kinds)
        return self.app.get(wanted["kind"], wanted["metadata"]["name"])

    def edit(self, change):
        self.commit(edited(self.in_git("Rollout"), change))

    def release(self, image):
        self.commit(*(with_image(x, image) for x in self.git.values() if dig(x, "spec", "template", "spec")))

    def ask(self, verb):
        """The patches of `cede rollout`, which are those of Argo's kubectl plugin."""
        control.ask(self.cluster, ObjectKey.of(self.live("Rollout")), verb)

    def until(self, condition, what):
        """Argo Rollouts can overwrite its cache with an older Rollout, and then miss a quick request."""
        for attempt in range(PATIENCE // _NUDGE):
            with suppress(AssertionError):
                return wait_for(condition, what, _NUDGE)
            if (rollout := self._latest("Rollout")) and not rollout["metadata"].get("finalizers"):
                nudge = {"metadata": {"annotations": {"test/nudge": f"{what} {attempt}"}}}
                self.cluster.patch(ObjectKey.of(rollout), nudge, "test")
        return wait_for(condition, what, _NUDGE)

    def status(self, image):
        """Empty until it is about this image, and the present spec."""
        rollout = self._latest("Rollout")
        status = dig(rollout, "status", default={})
        sets = {x.key: x.body for x in self.versions() if x.key.kind == "ReplicaSet"}.values()
        hashes = [labels(each).get(HASH_LABEL) for each in sets if each and image_of(each) == image]
        seen = status.get("observedGeneration") == str(dig(rollout, "metadata", "generation"))
        return status if seen and status.get("currentPodHash") in hashes else {}

    def reaches(self, phase, image, step=None, **facts):
        """`facts` are fields of a `Moment`."""

        def reached():
            status = self.status(image)
            if status.get("phase") != phase or step not in (None, status.get("currentStepIndex")):
                return False
            return all(getattr(self.now(), name) == value for name, value in facts.items())

        self.until(reached, f"{image} to be {phase} at step {step} with {facts}")

    def rests(self, image, phase="Healthy", serving=None):
        """Until one revision has all the pods, the traffic and the pins."""
        serving = serving or image

        def alone():
            now = self.now()
            # After an abort Argo Rollouts leaves a canary subset or a preview Service where it was.
            idle = ("canary", "preview") if phase == "Degraded" else ()
            pinned = all(pin == serving for name, pin in now.pins.items() if name not in idle)
            return now.sizes.keys() == {serving} and pinned and not now.managed

        self.reaches(phase, image)
        self.until(alone, f"{serving} to be alone")
        self.reaches(phase, image)

    def pods(self):
        return {uid(each) for each in self.cluster.list("", "Pod", self.namespace)}

    def mark(self):
        for stream in self._streams:
            stream.catch_up()
        return self.versions()[-1].number

    def versions(self):
        found = (
            x for each in self._streams for x in list(each.versions) if x.key.namespace == self.namespace
        )
        return sorted(found, key=lambda each: each.number)

    def now(self):
        return moment_of({each.key: each.body for each in self.versions()})

    def since(self, mark):
        """The moment at the mark, and all after it."""
        self.mark()
        found = list(moments(self.versions()))
        return [x for n, x in found if n <= mark][-1:] + [x for n, x in found if n > mark]

    def story(self):
        lines = changes(str(x._replace(managed=list(x.managed)))[7:-1] for x in self.since(0))
        name = self.app.name
        logged = [x["message"] for x in self.agent.log if x.get("app") == name] if self.agent else []
        status = dig(self._latest("Rollout"), "status", default={})
        return "\n".join([*lines, *changes(logged)[-12:], yaml.safe_dump(status, default_flow_style=True)])

    def _latest(self, kind):
        return next((x.body for x in reversed(self.versions()) if x.key.kind == kind), None)
