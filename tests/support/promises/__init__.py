"""Checks promises P1 to P4 on every stored version of a namespace's routes, ReplicaSets and Rollouts.

It shares no logic with the routers or the diff, so that their mistakes cannot hide each other.

    def test_a_canary(promises, repo, cede):    # Watches `namespace`, and checks again at teardown.
        repo.commit({"app.yaml": manifests})    # Every commit of `repo` is a version that may be synced.
        ...
        assert promises.percentages("VirtualService", "web") == [0, 20, 50, 0]
        promises.check_handed_back()

Telling it what it cannot see:

    promises.declare(*manifests)            Git's next version, if applied directly, rendered, or synced
                                            out of order. Otherwise versions may only advance.
    promises.learn_from(other_repo)
    promises.ignore("VirtualService", "web", "/spec/http/*/timeout")    An ignored or mutated field.
    promises.pair("web-primary", "web-canary")      Stable and canary, if no Rollout or loan names them.
    promises.watch(other_namespace)
    promises.apart(lambda key: ...)         Objects in different groups are unrelated. For large crowds,
                                            since the work grows with the square of a group's size.

Stretches of time:

    with promises.traffic_held(): ...       No share, managed route or pin may change (P2 without a loan).
    with promises.no_sync(): ...            Nothing but loans and pins may change (P1).
    with promises.others(): ...             The test writes as someone else. Needed only where managedFields
                                            cannot show that: removing a field, scaling a ReplicaSet.
    with promises.excused("P3"): ...        For example while pods crash under a running agent.

Judging and reading, each after catching up with the present: `check()`, `check_handed_back()`,
`violations()`, `history(kind, name)`, `weights(kind, name)`, `percentages(kind, name)`, `pins(kind, name)`.
For a sandbox of your own: `with Promises(sandbox.kubeconfig, namespace, repo) as promises`.
"""

from tests.support.promises.watcher import Promises

__all__ = ["Promises"]
