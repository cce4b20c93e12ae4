"""Plans the outputs from which each condition of a check is evaluated."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from connectors.errors import ConfigPath
from runner.actions.base import create_config_error
from runner.actions.context import PlanningContext
from runner.actions.transforms.check_conditions import Condition, RowCount
from runner.dataset.dataset import SPLIT_PARTS, Member, index_by_name, validate_unique_targets
from runner.dataset.plans import InferenceRequest, infer_types
from runner.engine.operators.check import (
    SelectFailingRows,
    describe_failing_rows,
    find_duplicate_rows,
    find_orphan_rows,
    find_overlapping_rows,
)
from runner.engine.operators.equality_keys import EqualityKeys
from runner.engine.operators.foreign_keys import ExtractForeignKeys, ForeignKeyGraph
from runner.engine.operators.type_inference import infer_only_columns
from runner.engine.plan.nodes import LogicalNode, Spill
from runner.engine.plan.null_output import NullOutput
from runner.engine.plan.operator import MapOperator
from runner.engine.plan.results import Results

type CheckEvaluator = Callable[[Results], list[str]]
"""Returns a description of each violation."""

_TOTAL_LABEL = ""
"""The label of the total over all members. It is persisted with the row counts."""


class CheckPlanner:
    def __init__(self, context: PlanningContext[Any], members: Sequence[Member]) -> None:
        self._context, self._members, self._config = context, members, context.run.config
        self.outputs: list[LogicalNode] = []
        self.state_updates: dict[str, Callable[[Results], Any]] = {}

    def plan_condition(self, index: int, condition: Condition) -> list[CheckEvaluator]:
        config_path = ("checks", index)
        if condition.disjoint:
            return [self._plan_disjoint(condition.disjoint, config_path)]
        if condition.rows:
            return [self._plan_row_counts(condition.rows, index)]
        if condition.relationships is not None:
            return self._plan_relationships(config_path) if condition.relationships else []
        conditions = [self._context.get_config(member).checks[index] for member in self._members]
        if condition.unique:
            pairs = zip(self._members, conditions, strict=True)
            return [self._plan_unique(member, rendered.unique, config_path) for member, rendered in pairs]
        return self._plan_row_conditions(conditions, config_path)

    def _spill_rows(self, member: Member, operator: MapOperator) -> Spill:
        action = self._context.action
        self.outputs.append(spill := member.plan.append_operator(action, operator).spill_rows(action))
        return spill

    def _plan_row_conditions(self, conditions: Sequence[Condition], config_path: ConfigPath) -> list[CheckEvaluator]:
        def plan_member(member: Member, condition: Condition) -> CheckEvaluator:
            operator = SelectFailingRows(condition.not_null or (), condition.expression, config_path)
            spill = self._spill_rows(member, operator)
            return lambda results: describe_failing_rows(results.get_spilled_data(spill), member.label)

        requests = [
            InferenceRequest(
                member, infer_only_columns(condition.expression.inferred_columns if condition.expression else ())
            )
            for member, condition in zip(self._members, conditions, strict=True)
        ]
        return list(map(plan_member, infer_types(self._context.action, requests), conditions, strict=True))

    def _plan_unique(self, member: Member, names: Sequence[str], config_path: ConfigPath) -> CheckEvaluator:
        spill = self._spill_rows(member, EqualityKeys.from_properties(names, member.plan.properties, config_path))
        return lambda results: find_duplicate_rows(results.get_spilled_data(spill), member.label, self._config)

    def _plan_relationships(self, config_path: ConfigPath) -> list[CheckEvaluator]:
        members = index_by_name(self._members)
        relationships = self._context.dataset.relationships.rename_tables({name: name for name in members})
        if not relationships.primary and not relationships.foreign:
            self._context.add_warning('the input has no keys, so "relationships" checks nothing.')
        tables = dict.fromkeys(table for key in relationships.foreign for table in (key.table, key.parent))
        graph = ForeignKeyGraph(relationships.sort_parents_first(tables), relationships.foreign)
        spills = [
            self._spill_rows(members[table], ExtractForeignKeys(graph.get_key_columns(table))) for table in graph.tables
        ]
        return [
            *(self._plan_unique(members[table], key, config_path) for table, key in relationships.primary.items()),
            lambda results: find_orphan_rows(graph, list(map(results.get_spilled_data, spills)), self._config),
        ]

    def _plan_disjoint(self, names: Sequence[str], config_path: ConfigPath) -> CheckEvaluator:
        spills = [
            (part, self._spill_rows(member, EqualityKeys(names, config_path)))
            for member in self._members
            if (part := member.partition or member.source_filename.partition("/")[0]) in SPLIT_PARTS
        ]
        if self._members and not spills:
            raise create_config_error(
                '"disjoint" compares the parts of a split, but the input has none. Put a split before it.', *config_path
            )
        return lambda results: find_overlapping_rows(
            [(part, results.get_spilled_data(spill)) for part, spill in spills], self._config
        )

    def _plan_row_counts(self, bounds: RowCount, index: int) -> CheckEvaluator:
        context = self._context
        validate_unique_targets(self._members, lambda member: member.label, "member", "Check them in two actions.")
        self.outputs += [member.plan.write_to(context.action, NullOutput()) for member in self._members]

        def count_rows(results: Results) -> dict[str, int]:
            counts = {member.label: results.count_rows([member.plan]) for member in self._members}
            return {**counts, _TOTAL_LABEL: sum(counts.values())}

        previous_counts: dict[str, int] = {}
        if bounds.max_drop:
            state_key = f"{context.state_key}-rows{index}"
            stored_counts = context.run.state.load_state(state_key)
            previous_counts = stored_counts if stored_counts and not context.run.full_refresh else {}
            self.state_updates[state_key] = count_rows
        return lambda results: _check_row_counts(bounds, count_rows(results), previous_counts)


def _check_row_counts(bounds: RowCount, counts: Mapping[str, int], previous_counts: Mapping[str, int]) -> list[str]:
    violations: list[str] = []
    for label, row_count in counts.items():
        is_member = label != _TOTAL_LABEL
        subject = f"{label or 'the input'} has {row_count:,} rows"
        if (is_member or len(counts) == 1) and row_count < (bounds.min or 0):
            violations.append(f"{subject}, fewer than {bounds.min:,}")
        if is_member and bounds.max is not None and row_count > bounds.max:
            violations.append(f"{subject}, more than {bounds.max:,}")
        previous_count = previous_counts.get(label, 0)
        has_dropped = bounds.max_drop and previous_count - row_count > bounds.max_drop.to_count(previous_count)
        if has_dropped and (is_member or not violations):
            violations.append(
                f"{subject}, down from {previous_count:,} by more than {bounds.max_drop} "
                "(--full-refresh accepts the new count)"
            )
    return violations
