"""Label selectors as an ApplicationSet has them: over any text, and not only over valid labels."""

from collections.abc import Mapping

from cede.config.files.place import Block, Place

_OPERATORS = ("In", "NotIn", "Exists", "DoesNotExist")


class Expression(Block, frozen=True):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        found = labels.get(self.key) in self.values if self.operator.endswith("In") else self.key in labels
        return found == (self.operator in ("In", "Exists"))


class Selector(Block, frozen=True):
    match_labels: dict[str, str] = {}
    match_expressions: tuple[Expression, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.match_labels or self.match_expressions)

    def matches(self, labels: Mapping[str, str]) -> bool:
        equal = all(labels.get(key) == value for key, value in self.match_labels.items())
        return equal and all(each.matches(labels) for each in self.match_expressions)


def check_selector(selector: Selector, place: Place) -> None:
    for index, each in enumerate(selector.match_expressions):
        at = place.at("matchExpressions", index)
        if each.operator not in _OPERATORS:
            raise at.at("operator").error(f"expected one of {', '.join(_OPERATORS)}")
        if each.operator.endswith("In") != bool(each.values):
            raise at.error("`In` and `NotIn` need `values`, and the other operators take none")
