"""What is still in Git is not pruned, even where cede does not sync it or cannot read it (P7)."""

import contextlib
from dataclasses import replace

import msgspec
import pytest

from cede.agent.store.records import RecordStore
from tests.support.agent import Agent
from tests.support.apps import annotated, config_map

STAYING = [config_map(f"stays{number}") for number in range(6)]
JUNK = {"deploy/notes.yaml": "a: [", "deploy/values.yaml": "replicas: 2\n"}


def present(app, *names):
    return [name for name in names if app.get("ConfigMap", name)]


@pytest.mark.parametrize("driver", ["sync", "run"])
def test_what_is_still_in_git_stays_while_a_deliberate_removal_is_pruned(
    app, sandbox, state_namespace, driver
):
    names = ["hook", "renamed", "zeroed", "overwritten", "moved", "removed"]
    file = {name: app.file_of(config_map(name)) for name in names}
    app.configure(syncPolicy={"automated": {"prune": True}})
    app.commit(*STAYING, *map(config_map, names))
    app.repo.commit(JUNK)
    running = Agent(sandbox, state_namespace, "-f", app.file) if driver == "run" else contextlib.nullcontext()
    with running as agent:

        def synced(condition):
            if not agent:
                return app.sync("--prune", expect=None).output
            agent.push(app.repo.url)
            agent.until(condition)
            agent.until_idle()
            return agent.output

        synced(lambda: present(app, *names) == names)
        app.repo.commit({file["moved"]: None, "deploy/elsewhere.yaml": config_map("moved")})
        synced(lambda: "deploy/elsewhere.yaml" in files_in_record(app, state_namespace))
        app.repo.commit(
            {
                file["hook"]: annotated(config_map("hook"), {"hook": "Skip"}),
                file["renamed"]: None,
                "deploy/a.YAML": config_map("renamed"),
                file["zeroed"]: bytes(200),
                file["overwritten"]: "error: not found\n",
                "deploy/elsewhere.yaml": "",
                file["removed"]: None,
            }
        )
        output = synced(lambda: not present(app, "removed"))
    assert present(app, *names) == names[:-1]
    assert "is still in Git, but was skipped" in output
    assert "deploy/a.YAML is still in Git" in app.diff().objects["ConfigMap/renamed"]["note"]


def files_in_record(app, state_namespace):
    return [entry.file for entry in RecordStore(app.cluster, state_namespace).load(app.name).entries.values()]


def test_a_record_that_names_no_files_prunes_nothing_beside_a_damaged_one(app, state_namespace):
    app.deploy(*STAYING, config_map("removed"), config_map("zeroed"))

    def forget_files():
        store = RecordStore(app.cluster, state_namespace)
        record = store.load(app.name)
        entries = {key: msgspec.structs.replace(each, file="") for key, each in record.entries.items()}
        store.save(replace(record, entries=entries))

    forget_files()
    app.assert_converged()
    app.repo.commit({"deploy/values.yaml": "replicas: 2\n"})
    app.deploy(without=[config_map("removed")], flags=["--prune"])
    forget_files()
    commit = app.repo.commit({app.file_of(config_map("zeroed")): bytes(200)})
    assert "was skipped" in app.sync("--prune", expect=1).stdout
    assert present(app, "removed", "zeroed") == ["zeroed"]
    app.sync("--prune", "--confirm-prune", commit)
    assert present(app, "zeroed") == []
