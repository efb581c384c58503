"""Says what each ignore rule did, because a rule that does nothing, or too much, is otherwise silent."""

from collections.abc import Iterator, Sequence

from cede.agent.plan.steps import Apply
from cede.config.apps.ignore import IgnoreRule
from cede.diffing.results import Cause, RuleUse
from cede.diffing.rules import rules_for


def report_rules(
    rules: Sequence[IgnoreRule], steps: Sequence[Apply]
) -> tuple[tuple[RuleUse, ...], list[str]]:
    uses, warnings = [], list[str]()
    for rule in rules:
        covered = [step for step in steps if rules_for(step.key, [rule])]
        matches = [step.matches for step in covered if step.matches]
        fields = sum(
            count for each in matches for (label, _), count in each.found.items() if label == rule.label
        )
        hidden = sum(
            change.by == rule.label for step in covered for change in step.diff.kept_as(Cause.IGNORED)
        )
        uses.append(RuleUse(rule=rule.label, objects=len(covered), fields=fields, hidden=hidden))
        warnings += _failures(rule, covered)
        if not rule.system_wide:
            warnings += _misses(rule, covered, steps)
    return tuple(uses), warnings


def _failures(rule: IgnoreRule, covered: list[Apply]) -> Iterator[str]:
    for expression in rule.jq_path_expressions:
        failures = [
            (step.key, step.matches.failures.get((rule.label, expression)))
            for step in covered
            if step.matches
        ]
        if failed := [(key, reason) for key, reason in failures if reason]:
            others = f" and {len(failed) - 1} more" if len(failed) > 1 else ""
            key, reason = failed[0]
            yield f"{rule.label}: `{expression}` failed on {key}{others}, and ignores nothing there: {reason}"


def _misses(rule: IgnoreRule, covered: list[Apply], steps: Sequence[Apply]) -> Iterator[str]:
    if not covered:
        groups = sorted({step.key.group for step in steps if step.key.kind == rule.kind and step.key.group})
        hint = (
            f"; a rule without a group is for the core group, so add `group: {groups[0]}`"
            if groups and not rule.group
            else ""
        )
        hint = hint or ("; name and namespace are not globs" if "*" in rule.name + rule.namespace else "")
        yield f"{rule.label}: the rule matches no object{hint}"
        return
    matches = [step.matches for step in covered if step.matches]
    for selector in (*rule.json_pointers, *rule.jq_path_expressions) if matches else ():
        if not any(
            each.found.get((rule.label, selector)) or (rule.label, selector) in each.failures
            for each in matches
        ):
            wildcard = selector in rule.json_pointers and "*" in selector
            hint = "; `*` is no wildcard in a JSON pointer, so use jqPathExpressions" if wildcard else ""
            yield f"{rule.label}: `{selector}` matches no field{hint}"
