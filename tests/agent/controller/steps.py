"""Things that several of these tests do to an app."""

from cede.config.manifest import dig


def automate(app, retry=None, **automated):
    app.configure(syncPolicy={"automated": automated, **({"retry": retry} if retry else {})})


def level(app, name="settings"):
    return dig(app.get("ConfigMap", name), "data", "level")


def tamper(app, value="tampered", name="settings", manager="kubectl-edit"):
    app.tamper("ConfigMap", name, lambda live: live["data"].update(level=value), manager)


def weights(app):
    return [each.get("weight", 0) for each in app.get("VirtualService", "web")["spec"]["http"][-1]["route"]]


def phase(app):
    return dig(app.get("Rollout", "web"), "status", "phase")


def holders(cluster, state_namespace):
    leases = cluster.list("coordination.k8s.io", "Lease", state_namespace)
    return {each["metadata"]["name"]: who for each in leases if (who := each["spec"].get("holderIdentity"))}
