"""Where cede differs from `kubectl apply` on purpose. docs/sync.md lists the same."""

_LIST_KEYS = {"ports": "containerPort", "env": "name", "imagePullSecrets": "name", "hostAliases": "ip"}


def with_effective_variables(value):
    """cede leaves out a variable that a later one hides, so what counts is what the container would see."""
    if isinstance(value, list):
        return [with_effective_variables(each) for each in value]
    if not isinstance(value, dict):
        return value
    result = {key: with_effective_variables(child) for key, child in value.items()}
    if "env" in value:
        seen = {}
        for each in value["env"]:
            name = each["name"]
            seen[name] = each.get("value", "").replace(f"$({name})", seen.pop(name, f"$({name})"))
        result["env"] = [{"name": name, "value": text} for name, text in seen.items()]
    return result


def explain(before, now, ours, theirs, fresh):
    """Why kubectl's edit gave `theirs`, though its first apply of the same manifest gives what cede has."""
    if ours != fresh:
        return ""
    if _repeats_a_key(before) or _repeats_a_key(now):
        return "kubectl's patch loses, keeps or refuses items that share a key"
    if any(_is_null(now, path) for path in _differences(ours, theirs)):
        return "kubectl stores a null inside a new map as an empty value"
    return ""


def _repeats_a_key(value, name=""):
    if isinstance(value, dict):
        return any(_repeats_a_key(child, key) for key, child in value.items())
    if not isinstance(value, list):
        return False
    keys = [each[_LIST_KEYS[name]] for each in value if name in _LIST_KEYS and _LIST_KEYS[name] in each]
    return len(set(keys)) < len(keys) or any(map(_repeats_a_key, value))


def _differences(one, other, path=()):
    if isinstance(one, list) and isinstance(other, list) and len(one) == len(other):
        one, other = dict(enumerate(one)), dict(enumerate(other))
    if isinstance(one, dict) and isinstance(other, dict):
        for key in one.keys() | other.keys():
            yield from _differences(one.get(key), other.get(key), (*path, key))
    elif one != other:
        yield path


def _is_null(value, path):
    """Whether the manifest has an explicit null there, or below."""
    try:
        for step in path:
            value = value[step]
    except (LookupError, TypeError):
        return False
    return value is None or (isinstance(value, dict) and any(_is_null(value, (key,)) for key in value))
