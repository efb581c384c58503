import pytest

from cede.config.apps.argo.tracking import TRACKING_ID, Tracking

LONG = "a" * 62 + "-b"
OTHERS = {TRACKING_ID: "shop:/ConfigMap:a/b", "argocd.argoproj.io/installation-id": "theirs"}


@pytest.mark.parametrize(
    ("tracking", "app", "value", "more", "expected"),
    [
        (Tracking("label", "team/app"), "shop", "shop", {}, True),
        (Tracking("label", "team/app"), "shop", "apps_shop", {}, True),
        (Tracking("label", "team/app"), "shop", "blog", {}, False),
        (Tracking("label"), "shop", "shop", {}, False),
        (Tracking("annotation", "team/app"), "shop", "shop", {}, False),
        (Tracking("annotation+label", "team/app"), LONG, "a" * 62, {}, True),
        (Tracking("annotation+label", "team/app", "theirs"), "shop", "shop", {"annotations": OTHERS}, True),
        (Tracking("annotation+label", "team/app", "ours"), "shop", "shop", {"annotations": OTHERS}, False),
        (Tracking("", "team/app"), "shop", "shop", {"managedFields": [{"manager": "helm"}]}, False),
        (
            Tracking("", "team/app"),
            "shop",
            "shop",
            {"managedFields": [{"manager": "argocd-controller"}]},
            True,
        ),
    ],
)
def test_which_label_is_argo_cds_mark(tracking, app, value, more, expected):
    assert tracking.labels_as({"metadata": {"labels": {"team/app": value}, **more}}, app) == expected
