"""Reading the `-f` files again."""

import pytest

from cede.agent.apps.loading import load_apps
from cede.agent.service.configuration import Configuration
from cede.config.errors import ConfigError

APPLICATION = """apiVersion: argoproj.io/v1alpha1
kind: Application
metadata: {name: NAME}
spec:
  source: {repoURL: "http://127.0.0.1/repo", path: deploy}
  destination: {name: in-cluster, namespace: shop}
"""


@pytest.fixture
def configuration(tmp_path):
    for name in ("blog", "shop"):
        (tmp_path / f"{name}.yaml").write_text(APPLICATION.replace("NAME", name))
    return Configuration(lambda: load_apps([tmp_path]), [tmp_path])


def names_after_reload(configuration):
    assert not configuration.reload(), "it waits for the files to stand still"
    assert configuration.reload()
    return [app.name for app in configuration.apps.apps]


@pytest.mark.parametrize("length", [0, 5, 20, 36, 42, 60])
def test_a_file_that_is_cut_short_keeps_its_app_until_it_is_deleted(configuration, tmp_path, length):
    (tmp_path / "shop.yaml").write_text(APPLICATION[:length])
    with pytest.raises(ConfigError, match=r"shop\.yaml"):
        names_after_reload(configuration)
    assert [app.name for app in configuration.apps.apps] == ["blog", "shop"]
    (tmp_path / "shop.yaml").unlink()
    assert names_after_reload(configuration) == ["blog"]


def test_a_file_may_come_to_hold_another_app(configuration, tmp_path):
    (tmp_path / "shop.yaml").write_text(APPLICATION.replace("NAME", "store"))
    assert names_after_reload(configuration) == ["blog", "store"]
