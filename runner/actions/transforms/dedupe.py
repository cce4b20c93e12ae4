from collections.abc import Sequence
from typing import Literal, Self

from pydantic import Field

from connectors.batch.batch import match_name
from connectors.interfaces import Ordering
from runner.actions.action_plan import ActionPlan
from runner.actions.base import Transform, create_config_error
from runner.actions.config_types import Names
from runner.actions.context import PlanningContext
from runner.engine.operators.dedupe import SelectOnePerKey
from runner.engine.operators.equality_keys import EqualityKeys
from runner.engine.plan.logical_plan import sort_topologically
from runner.engine.plan.nodes import RowNode, Scan


class Dedupe(Transform):
    """Removes rows with a duplicate key within each member, and preserves the order of the rest. Spills to disk.

    Combined files are read in the order of their paths. With `keep: last`, paths that differ only in a number or a
    date, such as `31.01.2031` and `01.02.2031`, are read in numeric or time order. If the paths differ in more than
    that, but the base names are distinct and differ only in that way, the files are time-ordered by base name across
    directories.
    """

    example = "key: [text]\nkeep: first"

    key: Names | None = Field(
        None, description="The fields or paths to compare; the whole row by default. Null equals null."
    )
    keep: Literal["first", "last"] = Field("first", description="Which of the rows with the same key to keep.")
    per_increment: bool = Field(False, description="Allow an increment to repeat the rows of earlier runs.")

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        replacements = {}
        for member in self.select_members(context):
            config, plan = context.get_config(member), member.plan
            keeps_last = config.keep == "last"
            needs_ordering = keeps_last and not member.is_placeholder
            ordering = Ordering(rereads_later_rows=not config.per_increment) if needs_ordering else None
            keys = EqualityKeys.from_properties(config.key, plan.properties, ("key",))
            (deduplicated,) = SelectOnePerKey(keeps_last, ordering).apply_to_plans(
                context.action, [plan], lambda _: keys
            )
            output = member.with_plan(deduplicated)
            if not config.per_increment:
                merge_columns = config._get_merge_columns(context.dataset.relationships.primary.get(member.name))
                if merge_columns and not _has_reproducible_order(plan):
                    raise create_config_error(
                        f'the rows of "{member.name}" come from a database in no defined order, so the last row of a '
                        'key would depend on how they are divided among runs. Include the primary key in "key", or '
                        "select the latest row of each key in a query of the source. If the row of the later run "
                        'should win, set "per_increment: true".',
                        "keep",
                    )
                output = output.with_rule(f'the dedupe action "{context.action}"', merge_columns, drops_rows=True)
            replacements[id(member)] = [output]
        return self.replace_members(context, replacements)

    def _get_merge_columns(self, primary_key: Sequence[str] | None) -> Sequence[str] | None:
        """Return the columns that a merge key must be among for the merge to deduplicate across runs.

        A merge keeps the last row of each key, so no key suffices for `keep: first`. None allows any key: the dropped
        rows equal the retained ones.
        """
        if self.key is None or (primary_key and all(match_name(name, self.key) for name in primary_key)):
            return None
        return self.key if self.keep == "last" else ()


def _has_reproducible_order(plan: RowNode) -> bool:
    return all(node.source.has_reproducible_order for node in sort_topologically([plan]) if isinstance(node, Scan))
