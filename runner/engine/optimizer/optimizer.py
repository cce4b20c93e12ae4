"""Applies the rules to a logical plan, in order."""

from collections.abc import Callable

from msgspec.structs import replace

from runner.engine.optimizer.defer_split import defer_split
from runner.engine.optimizer.elide_spills import elide_spills
from runner.engine.optimizer.enforce_ordering import enforce_ordering
from runner.engine.optimizer.fuse_filters import fuse_filters
from runner.engine.optimizer.push_down_filter import push_down_filter
from runner.engine.optimizer.push_down_projection import push_down_projection
from runner.engine.optimizer.share_type_inference import share_type_inference
from runner.engine.optimizer.speculate_types import speculate_types
from runner.engine.plan.config import ExecutionConfig
from runner.engine.plan.logical_plan import LogicalPlan

type Rule = Callable[[LogicalPlan, ExecutionConfig], LogicalPlan]
"""Returns the plan itself if it does not apply. Its `__name__` is the name that users see."""

RULES: tuple[Rule, ...] = (
    enforce_ordering,
    share_type_inference,
    defer_split,
    push_down_filter,
    fuse_filters,
    elide_spills,
    push_down_projection,
    speculate_types,
)
OPTIONAL_RULE_NAMES = tuple(rule.__name__ for rule in RULES if rule is not enforce_ordering)
"""The rules that may be disabled, since no output depends on them."""


def optimize_plan(plan: LogicalPlan, config: ExecutionConfig) -> LogicalPlan:
    applied_rules = []
    for rule in RULES:
        if rule.__name__ not in config.disabled_rules and (optimized := rule(plan, config)) is not plan:
            applied_rules.append(rule.__name__)
            plan = optimized
    return replace(plan, applied_rules=tuple(applied_rules))
