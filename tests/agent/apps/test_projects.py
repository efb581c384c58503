"""What an AppProject permits, without a cluster."""

import pytest

from cede.config.apps.confinement import Confinement, NotPermitted
from cede.config.apps.projects import ClusterName, parse_project
from cede.config.errors import ConfigError, UnsupportedError
from cede.config.manifest import Document, ObjectKey, Origin

HERE = ClusterName("in-cluster", "https://kubernetes.default.svc")
ANY = [{"group": "*", "kind": "*"}]
OPEN = {
    "sourceRepos": ["*"],
    "destinations": [{"server": "*", "namespace": "*"}],
    "clusterResourceWhitelist": ANY,
}


def project(name="team", **spec):
    return parse_project(
        Document({"kind": "AppProject", "metadata": {"name": name}, "spec": spec}, Origin("project.yaml"))
    )


def accounts(*pairs):
    listed = [{"server": "*", "namespace": where, "defaultServiceAccount": who} for where, who in pairs]
    return {"destinationServiceAccounts": listed}


@pytest.mark.parametrize(
    ("patterns", "url", "permitted"),
    [
        ([], "https://git.test/team/shop", False),
        (["*"], "https://git.test/team/shop", True),
        (["https://git.test/team/*"], "https://me:pw@GIT.test:443/team/shop.git/", True),
        (["https://git.test/team/*"], "https://git.test/team/group/shop", False),
        (["https://git.test/team/**"], "https://git.test/team/group/shop", True),
        (["https://git.test/team/**"], "https://git.test/team/%2e%2e/other/shop", False),
        (["https://*.test/shop"], "https://elsewhere.example/a.test/shop", False),
        (["git@git.test:team/shop.git"], "ssh://git@git.test/team/shop", True),
        (["*", "!https://git.test/secret/*"], "https://git.test/team/shop", True),
        (["*", "!https://git.test/secret/keys"], "https://git.test//secret/Keys.git", False),
    ],
)
def test_source_repos(patterns, url, permitted):
    assert project(sourceRepos=patterns).permits_source(url) is permitted


@pytest.mark.parametrize(
    ("destinations", "permitted"),
    [
        ([], False),
        ([{"server": HERE.server, "namespace": "team-*"}], True),
        ([{"name": "in-cluster", "namespace": "team-a"}], True),
        ([{"server": "https://other.test", "namespace": "*"}], False),
        ([{"server": "*"}], False),
        ([{"server": "*", "namespace": "!kube-*"}], True),
        ([{"server": "*", "namespace": "*"}, {"server": "*", "namespace": "!team-a"}], False),
        ([{"name": "*", "namespace": "*"}, {"name": "*", "namespace": "!team-a"}], False),
        ([{"server": "*", "namespace": "*"}, {"server": f"!{HERE.server}", "namespace": "*"}], False),
    ],
)
def test_destinations(destinations, permitted):
    assert project(destinations=destinations).permits_destination(HERE, "team-a") is permitted


@pytest.mark.parametrize(
    ("spec", "namespaced", "against"),
    [
        ({}, True, ""),
        ({}, False, "clusterResourceWhitelist"),
        ({"namespaceResourceWhitelist": []}, True, "namespaceResourceWhitelist"),
        ({"namespaceResourceWhitelist": [{"group": "", "kind": "*"}]}, True, "namespaceResourceWhitelist"),
        ({"namespaceResourceBlacklist": [{"group": "*", "kind": "Th*"}]}, True, "namespaceResourceBlacklist"),
        ({"clusterResourceWhitelist": [ANY[0] | {"name": "team-*"}]}, False, ""),
        ({"clusterResourceWhitelist": [ANY[0] | {"name": "other"}]}, False, "clusterResourceWhitelist"),
        (OPEN | {"clusterResourceBlacklist": ANY}, False, "clusterResourceBlacklist"),
    ],
)
def test_kinds(spec, namespaced, against):
    key = ObjectKey("things.test", "Thing", "", "team-a")
    assert project(**spec).list_against(key, namespaced=namespaced) == against


def test_the_first_matching_account_of_the_outermost_project_is_used():
    outer = project(**accounts(("team-a", "deployer"), ("team-*", "shared:robot")))
    confinement = Confinement((project("open", **OPEN), outer, project("inner", **accounts(("*", "admin")))))
    assert confinement.user(HERE, "team-a", "home") == "system:serviceaccount:team-a:deployer"
    assert confinement.user(HERE, "team-b", "home") == "system:serviceaccount:shared:robot"
    with pytest.raises(NotPermitted, match="no ServiceAccount is named"):
        confinement.user(HERE, "other", "home")


def test_only_an_unconfined_repository_may_choose_accounts():
    chosen = project("inner", **accounts(("*", "kube-system:admin")))
    assert Confinement((project(**OPEN),)).for_children([], [chosen]).joining("inner").projects[-1] == chosen
    with pytest.raises(NotPermitted, match="may not choose ServiceAccounts"):
        Confinement((project(),)).for_children([], [chosen])


def test_every_other_field_is_noted_or_refused_by_name():
    idle = project(roles=[{"name": "ci"}], orphanedResources={"warn": True}, sourceNamespaces=["a"])
    assert [note.split(": ")[1] for note in idle.notes] == [
        "spec.roles",
        "spec.orphanedResources",
        "spec.sourceNamespaces",
    ]
    with pytest.raises(UnsupportedError, match="signatureKeys"):
        Confinement((project(**OPEN, signatureKeys=[{"keyID": "A1"}]),)).check_source("/repo", "/repo")
    with pytest.raises(ConfigError, match="Did you mean `destinations`"):
        project(destination=[])
    with pytest.raises(ConfigError, match=r"namespaceResourceBlacklist\[0\].*not a valid glob"):
        project(namespaceResourceBlacklist=[{"group": "*", "kind": "[Secret"}])
