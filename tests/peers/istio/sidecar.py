"""Asks istiod for a sidecar's routes over xDS, and reads them as Envoy's documentation says it does.

It shares no code with the router, so that their mistakes cannot hide each other.
"""

import queue
import re
from contextlib import closing
from typing import NamedTuple

import grpc
from envoy.config.route.v3.route_pb2 import RouteConfiguration
from envoy.service.discovery.v3.ads_pb2_grpc import AggregatedDiscoveryServiceStub
from envoy.service.discovery.v3.discovery_pb2 import DiscoveryRequest

from tests.peers.istio.control_plane import XDS

_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]


class Request(NamedTuple):
    path: str
    method: str = "GET"
    headers: tuple = ()  # Pairs of a name and a value.


class Fate(NamedTuple):
    """Destinations are `SERVICE` or `SERVICE/SUBSET`."""

    weights: dict
    path: str  # As the destination gets it.
    mirrors: dict  # Percentages.
    timeout: int = 0


def routes_by_host(namespace):
    """What a sidecar in this namespace is sent for port 80."""
    request = DiscoveryRequest(type_url=f"type.googleapis.com/{RouteConfiguration.DESCRIPTOR.full_name}")
    request.resource_names.append("80")
    request.node.id = f"sidecar~127.0.0.1~client.{namespace}~{namespace}.svc.cluster.local"
    request.node.metadata.update({"NAMESPACE": namespace})
    with closing(grpc.insecure_channel(XDS, _OPTIONS)) as channel:
        stream = AggregatedDiscoveryServiceStub(channel).StreamAggregatedResources
        requests = queue.SimpleQueue()  # istiod hangs up as soon as the client has no more to say.
        requests.put(request)
        try:
            [resource] = next(stream(iter(requests.get, None), timeout=60)).resources
        finally:
            requests.put(None)
    hosts = RouteConfiguration.FromString(resource.value).virtual_hosts
    return {domain: host.routes for host in hosts for domain in host.domains}


def fate(routes, request):
    """What the first route that matches does with it. None is a 404."""
    route = next((each for each in routes if _matches(each.match, request)), None)
    if route is None:
        return None
    action, path = route.route, request.path
    if action.prefix_rewrite:
        path = action.prefix_rewrite + (
            path[len(route.match.prefix) :] if route.match.HasField("prefix") else ""
        )
    weights = {_destination(each.name): each.weight.value for each in action.weighted_clusters.clusters}
    mirrors = {
        _destination(each.cluster): _percentage(each.runtime_fraction.default_value)
        for each in action.request_mirror_policies
    }
    return Fate(weights or {_destination(action.cluster): 100}, path, mirrors, action.timeout.seconds)


def _destination(cluster):
    _, _, subset, host = cluster.split("|")
    return "/".join(filter(None, (host.partition(".")[0], subset)))


def _percentage(fraction):
    return fraction.numerator / {fraction.HUNDRED: 1, fraction.MILLION: 10_000}[fraction.denominator]


def _matches(match, request):
    assert not match.query_parameters and not match.dynamic_metadata, "these are not read here"
    fold = str.lower if match.HasField("case_sensitive") and not match.case_sensitive.value else str
    on_path = {
        "prefix": lambda: fold(request.path).startswith(fold(match.prefix)),
        "path": lambda: fold(request.path) == fold(match.path),
        "safe_regex": lambda: re.fullmatch(match.safe_regex.regex, request.path),
    }[match.WhichOneof("path_specifier")]
    headers = {":method": request.method, **dict(request.headers)}
    return on_path() and all(_header_matches(each, headers.get(each.name.lower())) for each in match.headers)


def _header_matches(matcher, value):
    if matcher.HasField("present_match"):
        return (value is not None) == (matcher.present_match != matcher.invert_match)
    if value is None and not matcher.treat_missing_header_as_empty:
        return False
    text, value = matcher.string_match, value or ""
    found = {
        "exact": lambda: value == text.exact,
        "prefix": lambda: value.startswith(text.prefix),
        "safe_regex": lambda: re.fullmatch(text.safe_regex.regex, value),
    }[text.WhichOneof("match_pattern")]()
    return bool(found) != matcher.invert_match
