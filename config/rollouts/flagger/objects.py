"""The Services, DestinationRules and route that a Canary's `spec.service` describes, at rest."""

from typing import Any

from cede.config.files.place import Metadata, Place
from cede.config.manifest import Manifest, clone, dig
from cede.config.rollouts.flagger.gateway import http_route
from cede.config.rollouts.flagger.names import GATEWAY, ISTIO, CanaryNames
from cede.config.rollouts.flagger.schema import ServiceBlock, read_canary, spec_place

_SIDECARS = ("istio-proxy", "envoy")


def generated_objects(canary: Manifest, deployment: Manifest) -> list[Manifest]:
    block, names, place = read_canary(canary), CanaryNames.of(canary), spec_place(canary).at("service")
    service = block.service
    if service.app_protocol.lower() == "tcp":
        raise place.at("appProtocol").unsupported("a Canary for TCP", "Use a Rollout with tcpRoutes.")

    def made(api_version: str, kind: str, name: str, spec: Manifest, marks: Metadata) -> Manifest:
        metadata = _present(labels=marks.labels, annotations=marks.annotations)
        metadata |= {"name": name, "namespace": names.canary.namespace}
        return clone({"apiVersion": api_version, "kind": kind, "metadata": metadata, "spec": spec})

    sides = {names.primary_service: service.primary, names.canary_service: service.canary}
    objects = [
        made("v1", "Service", name, _service(service, deployment), marks)
        for name, marks in ({names.apex: service.apex} | sides).items()
    ]
    if names.uses_gateway_api:
        version = block.provider.partition(":")[2] or "v1"
        route = http_route(service, names, place)
        return [*objects, made(f"{GATEWAY}/{version}", "HTTPRoute", names.apex, route, service.apex)]
    version = f"{ISTIO}/v1beta1"
    objects += [
        made(
            version,
            "DestinationRule",
            name,
            _present(host=name, trafficPolicy=service.traffic_policy),
            Metadata(),
        )
        for name in sides
    ]
    return [
        *objects,
        made(version, "VirtualService", names.apex, _virtual(service, names, place), service.apex),
    ]


def _present(**fields: Any) -> Manifest:
    return {name: value for name, value in fields.items() if value}


def discovered_ports(service: ServiceBlock, deployment: Manifest) -> dict[tuple[int, str], str]:
    """The name of each container port but the target, by its number and protocol."""
    found: dict[tuple[int, str], str] = {}
    containers = deployment["spec"]["template"]["spec"]["containers"] if service.port_discovery else ()
    for container in (each for each in containers if dig(each, "name") not in _SIDECARS):
        for index, port in enumerate(dig(container, "ports", default=())):
            number, protocol = dig(port, "containerPort"), dig(port, "protocol") or "TCP"
            name = dig(port, "name") or f"tcp-{container['name']}-{index}"
            if protocol != "TCP" or (service.target_port or service.port) not in (number, name):
                while name in (service.port_name or "http", *found.values()):
                    name = f"{name}-{number}"  # Istio goes by the start of a name.
                found.setdefault((number, protocol), name)
    return found


def _service(service: ServiceBlock, deployment: Manifest) -> Manifest:
    main = {
        "name": service.port_name or "http",
        "protocol": "TCP",
        "port": service.port,
        "targetPort": service.target_port or service.port,
    }
    ports = [main | _present(appProtocol=service.app_protocol)] + [
        {"name": name, "protocol": protocol, "port": number, "targetPort": number}
        for (number, protocol), name in discovered_ports(service, deployment).items()
        if (number, protocol) != (service.port, "TCP")
    ]
    return {"selector": deployment["spec"]["selector"]["matchLabels"], "ports": ports} | _present(
        clusterIP=service.headless and "None", trafficDistribution=service.traffic_distribution
    )


def _virtual(service: ServiceBlock, names: CanaryNames, place: Place) -> Manifest:
    if service.gateway_refs:
        raise place.at("gatewayRefs").error("Istio does not use it", "Set `provider: gatewayapi:v1`.")
    if service.delegation and (service.hosts or service.gateways):
        raise place.at("delegation").error("a delegate may have no `hosts` or `gateways`", "Remove them.")
    # Istio needs to be told the port once a Service has several.
    port = _present(port=service.port_discovery and {"number": service.port})
    weights = {names.primary_service: 100, names.canary_service: 0}
    route = _present(
        match=service.match,
        rewrite={name: value for name, value in service.rewrite.items() if name != "type"},  # Gateway API's.
        retries=service.retries,
        timeout=service.timeout,
        headers=service.headers,
        corsPolicy=service.cors_policy,
        route=[{"destination": {"host": host} | port, "weight": weight} for host, weight in weights.items()],
    )
    if service.delegation:
        return {"http": [route]}
    hosts = list(service.hosts) if "*" in service.hosts else list(dict.fromkeys([*service.hosts, names.apex]))
    return {"hosts": hosts, "gateways": list(service.gateways) or ["mesh"], "http": [route]}
