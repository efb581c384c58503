"""Reading the `-f` files again."""

import pytest

from cede.agent.apps.loading import load_apps
from cede.agent.controller.configuration import Configuration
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


def test_a_mounted_config_map_is_followed_through_the_kubelets_steps(tmp_path):
    def swap(version, *names):
        (tmp_path / version).mkdir()
        for name in names:
            (tmp_path / version / f"{name}.yaml").write_text(APPLICATION.replace("NAME", name))
        (tmp_path / "..data_tmp").symlink_to(version)
        (tmp_path / "..data_tmp").rename(tmp_path / "..data")

    swap("..1", "blog", "shop")
    for name in ("blog.yaml", "shop.yaml"):
        (tmp_path / name).symlink_to(f"..data/{name}")
    configuration = Configuration(lambda: load_apps([tmp_path]), [tmp_path])
    swap("..2", "blog", "shop")
    assert names_after_reload(configuration) == ["blog", "shop"]

    swap("..3", "blog")
    with pytest.raises(ConfigError, match=r"shop\.yaml"):
        names_after_reload(configuration)
    (tmp_path / "shop.yaml").unlink()
    assert names_after_reload(configuration) == ["blog"]


def test_every_file_that_is_read_is_also_followed(configuration, tmp_path):
    (tmp_path / "store.YAML").write_text(APPLICATION.replace("NAME", "store"))
    assert names_after_reload(configuration) == ["blog", "shop", "store"]


def test_a_linked_folder_is_read_and_watched_and_a_loop_is_harmless(configuration, tmp_path):
    (hidden := tmp_path / "..data" / "team").mkdir(parents=True)
    (hidden / "mail.yaml").write_text(APPLICATION.replace("NAME", "mail"))
    (hidden / "up").symlink_to(tmp_path)
    (tmp_path / "team").symlink_to(hidden)
    assert names_after_reload(configuration) == ["blog", "shop", "mail"]
