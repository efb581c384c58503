"""Credentials with just the permissions that a test names."""

from cede.agent.kube.client import connect
from tests.support.sandbox import fresh_name
from tests.support.waiting import wait_for

READ = {"apiGroups": ["*"], "resources": ["*"], "verbs": ["get", "list", "watch"]}
_RBAC = "rbac.authorization.k8s.io"
_PROBE = {"apiGroups": [""], "resources": ["podtemplates"], "verbs": ["get"]}


def kubeconfig_with(sandbox, *rules):
    name, cluster = fresh_name("limited"), sandbox.cluster
    account = {"kind": "ServiceAccount", "name": name, "namespace": "default"}
    cluster.create(
        {"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name, "namespace": "default"}}
    )
    head = {"apiVersion": f"{_RBAC}/v1", "metadata": {"name": name}}
    cluster.create(head | {"kind": "ClusterRole", "rules": [*rules, _PROBE]})
    role = {"apiGroup": _RBAC, "kind": "ClusterRole", "name": name}
    cluster.create(head | {"kind": "ClusterRoleBinding", "roleRef": role, "subjects": [account]})
    kubeconfig = sandbox.kubeconfig_for(sandbox.service_account_token("default", name))
    client = connect(kubeconfig, user_agent="test")
    wait_for(
        lambda: client.allows("get", cluster.discovery.find("", "PodTemplate")), "the binding to be in force"
    )
    client.close()
    return kubeconfig
