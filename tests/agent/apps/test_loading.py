import pytest

from cede.agent import api
from cede.agent.apps.loading import app_for_repo, load_apps
from cede.config.errors import ConfigError
from tests.agent.sources.apps import config_map
from tests.config.test_application import TEXT

SERVER = "https://kubernetes.default.svc"


def load(repo, files):
    for path, content in files.items():
        repo.write(path, content)
    return load_apps([repo.path])


def with_settings(repo, data):
    return load(repo, {"app.yaml": TEXT, "cm.yaml": config_map("argocd-cm", **data)})


def test_a_folder_gives_its_applications_and_says_what_it_left_out(repo):
    files = {
        "a.yaml": TEXT,
        "team/b.yml": TEXT.replace("name: shop", "name: blog"),
        ".hidden/c.yaml": TEXT,
        "values.yaml": "a: 1",
        "other.yaml": config_map("other"),
    }
    loaded = load(repo, files)
    assert [app.name for app in loaded.apps] == ["shop", "blog"]
    assert loaded.warnings[0].endswith("left out: 1 ConfigMap")


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"a.yaml": TEXT, "b.yaml": TEXT}, r"b.yaml:1: Application shop is also defined at .*a.yaml:1"),
        ({"a.yaml": TEXT.replace("Application", "Aplication")}, "expected .*`kind: Application`"),
        ({"a.yaml": config_map("a")}, "no Application found"),
    ],
)
def test_mistakes_in_a_folder(repo, files, message):
    with pytest.raises(ConfigError, match=message):
        load(repo, files)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(ConfigError, match=r"absent\.yaml: cannot read the file"):
        load_apps([tmp_path / "absent.yaml"])


def test_a_relative_repository_is_found_beside_the_file(repo):
    loaded = load(repo, {"apps/a.yaml": TEXT.replace("https://git.example.invalid/shop.git", "..")})
    assert loaded.apps[0].sources[0].repo_url == str(repo.path.resolve())


def test_the_default_name_is_the_same_for_one_repository_and_differs_between_two():
    spellings = [
        "https://me:pw@host.invalid/a/shop.git",
        "git@host.invalid:a/shop",
        "ssh://host.invalid:22/a/shop/",
    ]
    (name,) = {app_for_repo(url, path="prod/").name for url in spellings}
    assert name.startswith("shop-prod-")
    assert name != app_for_repo(spellings[0], path="prod", namespace="staging").name
    assert name != app_for_repo("https://host.invalid/b/shop.git", path="prod").name


def test_system_wide_ignore_rules_join_every_app(repo):
    data = {
        "resource.customizations": "apps/Deployment:\n  ignoreDifferences: 'jsonPointers: [/old]'\n"
        "Service:\n  ignoreDifferences: 'jqPathExpressions: [.a]'\n  health.lua: x",
        "resource.customizations.ignoreDifferences.apps_Deployment": "jsonPointers: [/new]",
        "resource.customizations.ignoreDifferences.all": "managedFieldsManagers: [hpa]",
        "url": "not a setting of cede's",
    }
    loaded = with_settings(repo, data)
    rules = loaded.apps[0].ignore_rules
    assert [
        (rule.group, rule.kind, *rule.json_pointers, *rule.jq_path_expressions, *rule.managed_fields_managers)
        for rule in rules
    ] == [("apps", "Deployment", "/new"), ("", "Service", ".a"), ("*", "*", "hpa")]
    assert all(rule.system_wide for rule in rules)
    assert [each.target for each in loaded.argocd.health_scripts] == ["Service"]


def test_the_other_settings(repo):
    repo.write(
        "params.yaml", config_map("argocd-cmd-params-cm", **{"controller.ignore.normalizer.jq.timeout": "5s"})
    )
    data = {
        "kustomize.buildOptions": "--enable-helm --load-restrictor LoadRestrictionsNone",
        "resource.compareoptions": "ignoreResourceStatusField: off\nignoreAggregatedRoles: true",
        "resource.exclusions": "- {apiGroups: ['*.cilium.io'], kinds: ['*']}",
        "resource.inclusions": "- {kinds: [Service], clusters: ['https://edge*']}",
    }
    settings = with_settings(repo, data).argocd
    assert settings.kustomize_build_options == ("--enable-helm", "--load-restrictor", "LoadRestrictionsNone")
    assert ([rule.kind for rule in settings.ignore_rules], settings.jq_timeout) == (["ClusterRole"], 5)
    assert "ignoreResourceStatusField has no effect" in settings.notes[0]
    assert settings.excludes("a.cilium.io", "Node", SERVER)
    assert settings.excludes("", "Event", SERVER)
    assert not settings.excludes("", "Secret", SERVER)
    assert settings.excludes("", "Secret", "https://edge-1")
    assert not settings.excludes("", "Service", "https://edge-1")


@pytest.mark.parametrize(
    ("key", "text", "message"),
    [
        ("resource.customizations.ignoreDiferences.all", "", "unknown customization"),
        ("resource.customizations.ignoreDifferences.all", "jsonPointer: [/a]", "Did you mean `jsonPointers`"),
        ("resource.exclusions", "- [", "invalid YAML.*line 1 of the value"),
        ("kustomize.buildOptions", "'a", "unclosed quote"),
    ],
)
def test_an_invalid_setting_is_an_error(repo, key, text, message):
    with pytest.raises(ConfigError, match=rf"cm.yaml:6: data.{key}.*(?s:.*){message}"):
        with_settings(repo, {key: text})


def test_the_public_loader_raises_for_one_bad_application_among_good_ones(repo):
    bad = TEXT.replace("name: shop", "name: blog", 1).replace("destination:", "destinaton:")
    assert [app.refusal is None for app in load(repo, {"a.yaml": TEXT, "b.yaml": bad}).apps] == [True, False]
    with pytest.raises(api.CedeError, match=r"b\.yaml"):
        api.load_apps(repo.path)
