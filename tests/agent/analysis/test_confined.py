"""A confined app's analyses and webhooks stay off loopback, whoever drives. The server is the test's own."""

import json
import shutil

from cede.config.manifest import dig
from tests.agent.analysis.specs import reference, template, web
from tests.agent.apps.test_confinement import OPEN, confine
from tests.agent.rollout.flagger.samples import canary
from tests.support.agent import Agent
from tests.support.rollouts import deployment, pause, rollout, with_image

REFUSAL = "may not call a loopback or link-local address"


def pause_before_an_analysis(app, server):
    workload = rollout(pause(), {"analysis": reference()}, replicas=1)
    checks = template(web(server.url, consecutiveErrorLimit=0), namespace=app.namespace)
    app.deploy(workload, checks, flags=["--wait"])
    app.deploy(with_image(workload, "app:2"), flags=["--wait"])


def promote(app, *flags):
    return app.cede("rollout", "promote", "web", "-n", app.namespace, "--settle", "0", *flags)


def test_a_command_that_has_no_application_knows_the_confinement_from_the_record(app, server):
    pause_before_an_analysis(app, server)
    confine(app)
    app.sync()  # Git is as it was.
    app.assert_converged()
    refused = promote(app)
    assert (refused.exit_code, REFUSAL in refused.output, server.seen) == (1, True, [])
    app.rollout("retry")
    assert (promote(app, "--allow-local-analysis").exit_code, len(server.seen)) == (0, 1)


def test_an_agent_confines_with_git_down_and_a_record_that_does_not_say(
    app, server, sandbox, state_namespace
):
    pause_before_an_analysis(app, server)
    confine(app)
    shutil.rmtree(app.repo.path)
    with Agent(sandbox, state_namespace, "-f", app.file) as agent:
        unpaused = {"status": {"pauseConditions": None}}
        app.cluster.patch(app.key("Rollout", "web"), unpaused, "kubectl", subresource="status")
        agent.until(lambda: dig(app.get("Rollout", "web"), "status", "phase") in ("Degraded", "Healthy"))
    assert (REFUSAL in json.dumps(app.get("Rollout", "web")["status"]), server.seen) == (True, [])


def test_a_canarys_webhooks_are_confined_unless_the_project_permits_everything(app, server):
    hooks = [{"name": kind, "type": kind, "url": f"{server.url}/{kind}"} for kind in ("rollout", "event")]
    confine(app)
    app.deploy(deployment(replicas=1), canary(stepWeights=[10], webhooks=hooks), flags=["--wait"])
    app.commit(deployment(replicas=1, image="app:2"))
    assert REFUSAL in app.sync("--wait", expect=1).output
    assert server.seen == []
    confine(app, **OPEN)
    app.deploy(deployment(replicas=1, image="app:3"), flags=["--wait"])
    assert "/rollout" in [each.path for each in server.seen]
