"""A Canary's `spec.service`, which is written in Istio's words, as an HTTPRoute."""

from collections.abc import Iterator
from typing import Any

from cede.config.files.place import Place
from cede.config.manifest import Manifest, dig
from cede.config.rollouts.flagger.names import CanaryNames
from cede.config.rollouts.flagger.schema import ServiceBlock

_PATH_TYPES = {"exact": "Exact", "prefix": "PathPrefix", "regex": "RegularExpression"}
_VALUE_TYPES = {"exact": "Exact", "regex": "RegularExpression"}
_HEADER_FILTERS = {"request": "RequestHeaderModifier", "response": "ResponseHeaderModifier"}
_REWRITES = {"ReplacePrefixMatch": "replacePrefixMatch", "ReplaceFullPath": "replaceFullPath"}


def http_route(service: ServiceBlock, names: CanaryNames, place: Place) -> Manifest:
    only_istio = {
        "gateways": service.gateways,
        "delegation": service.delegation,
        "retries": service.retries,
        "corsPolicy": service.cors_policy,
        "trafficPolicy": service.traffic_policy,
    }
    for name in (name for name, value in only_istio.items() if value):
        raise place.at(name).unsupported(f"{name} with Gateway API", "Remove it.")
    if not service.gateway_refs:
        raise place.error("`gatewayRefs` is missing", "Name the Gateway that the route attaches to.")
    weights = {names.primary_service: 100, names.canary_service: 0}
    rule = {
        "matches": [_match(each, place.at("match", index)) for index, each in enumerate(service.match)],
        "filters": list(_filters(service, place)),
        "timeouts": service.timeout and {"request": service.timeout},
        "backendRefs": [{"name": name, "port": service.port, "weight": x} for name, x in weights.items()],
    }
    hostnames = [] if "*" in service.hosts else list(service.hosts)
    return {
        "parentRefs": list(service.gateway_refs),
        **({"hostnames": hostnames} if hostnames else {}),
        "rules": [{name: value for name, value in rule.items() if value}],
    }


def _match(match: Manifest, place: Place) -> Manifest:
    translated: Manifest = {}
    for name, value in match.items():
        at = place.at(name)
        if name == "uri":
            translated["path"] = _typed(value, _PATH_TYPES, at)
        elif name == "method":
            translated["method"] = _typed(value, {"exact": "Exact"}, at)["value"]
        elif name in ("headers", "queryParams"):
            pairs = at.mapping(value).items()
            translated[name] = [{"name": key} | _typed(each, _VALUE_TYPES, at.at(key)) for key, each in pairs]
        elif name != "name":
            raise at.unsupported(f"a match on {name} with Gateway API")
    return translated


def _typed(value: Any, types: dict[str, str], place: Place) -> Manifest:
    given = place.mapping(value)
    if len(given) != 1 or not given.keys() <= types.keys():
        raise place.unsupported("this kind of match with Gateway API", f"Use one of: {', '.join(types)}.")
    [(kind, text)] = given.items()
    return {"type": types[kind], "value": text}


def _filters(service: ServiceBlock, place: Place) -> Iterator[Manifest]:
    for side, kind in _HEADER_FILTERS.items():
        modifier: Manifest = {
            verb: [{"name": name, "value": value} for name, value in sorted(pairs.items())]
            for verb in ("add", "set")
            if (pairs := place.at("headers", side, verb).text_map(dig(service.headers, side, verb)))
        }
        if removed := dig(service.headers, side, "remove"):
            modifier["remove"] = removed
        if modifier:
            yield {"type": kind, f"{side}HeaderModifier": modifier}
    rewrite: Manifest = {}
    if authority := service.rewrite.get("authority"):
        rewrite["hostname"] = authority
    if uri := service.rewrite.get("uri"):
        kind = service.rewrite.get("type") or "ReplaceFullPath"
        if kind not in _REWRITES:
            raise place.at("rewrite", "type").error(f"it must be one of: {', '.join(_REWRITES)}")
        rewrite["path"] = {"type": kind, _REWRITES[kind]: uri}
    if rewrite:
        yield {"type": "URLRewrite", "urlRewrite": rewrite}
