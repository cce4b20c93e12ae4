from collections.abc import Sequence
from functools import partial
from typing import Self

from msgspec.structs import replace
from pydantic import Field

from runner.actions.action_plan import ActionPlan, CheckResult
from runner.actions.base import Transform
from runner.actions.context import PlanningContext
from runner.actions.transforms.check_conditions import Condition
from runner.actions.transforms.check_planner import CheckEvaluator, CheckPlanner
from runner.dataset.dataset import Member
from runner.engine.plan.results import Results

_MAX_REPORTED_VIOLATIONS = 5


class Check(Transform):
    """Validates the input and passes it through unchanged.

    If a check fails, the run stops with exit code 3 before anything is published.
    """

    example = (
        "checks:\n  - not_null: [id]\n  - unique: [id]\n  - expression: amount >= 0\n  - rows: {min: 1, max_drop: 50%}"
    )

    checks: list[Condition] = Field(
        min_length=1, description="A list such as `[{not_null: [id]}, {unique: [id]}, {expression: amount >= 0}]`."
    )
    per_increment: bool = Field(False, description="Evaluate `unique` and `disjoint` within each increment only.")

    @property
    def compares_rows_of_all_runs(self) -> bool:
        return not self.per_increment and any(check.unique or check.disjoint for check in self.checks)

    def _add_rules(self, action: str, member: Member) -> Member:
        """Return `member` with the cross-run rules that its `unique` and `disjoint` checks require."""
        if self.per_increment:
            return member
        for check in self.checks:
            description = f'the check "{check.label}" of "{action}"'
            if check.unique:
                member = member.with_rule(description, check.unique)
            elif check.disjoint and not (member.part and set(member.part.key) <= set(check.disjoint)):
                member = member.with_rule(description, ())  # Only the key of a split has the same part in every run.
        return member

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        members = [member for member in self.select_members(context) if not member.is_placeholder]
        planner = CheckPlanner(context, members)
        checks = [
            partial(_evaluate_check, context.action, index, check.label, planner.plan_condition(index, check))
            for index, check in enumerate(self.checks)
        ]
        replacements = {
            id(member): [context.get_config(member)._add_rules(context.action, member)] for member in members
        }
        plan = self.replace_members(context, replacements)
        return replace(plan, outputs=planner.outputs, checks=checks, state_updates=planner.state_updates)


def _evaluate_check(
    action: str, index: int, label: str, evaluators: Sequence[CheckEvaluator], results: Results
) -> CheckResult:
    violations = [violation for evaluate in evaluators for violation in evaluate(results)]
    return CheckResult(action, index, label, not violations, "; ".join(violations[:_MAX_REPORTED_VIOLATIONS]))
