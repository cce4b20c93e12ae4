"""An action is a pydantic model of its `config`, with a method that plans its effect on a dataset."""

import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Literal, Self

from msgspec.structs import replace
from pydantic import BaseModel, ConfigDict, Field

from connectors.constraints import Relationships
from connectors.errors import RunnerError
from connectors.grouping import group_by
from runner.actions.action_plan import ActionPlan
from runner.actions.config_types import ConfigError, Names
from runner.actions.context import Endpoint, PlanningContext, StateIdentity
from runner.actions.run_info import RunInfo
from runner.actions.sink import Committer, RecoveryContext
from runner.dataset.dataset import Dataset, Member
from runner.dataset.plans import InferenceRequest, append_operators, infer_types
from runner.engine.operators.type_inference import infer_only_columns
from runner.engine.plan.operator import MapOperator

INCREMENTAL_TOTALS_HINT = (
    "For totals of all rows, merge the rows into a table, and query that table in a second workflow."
)
_DISABLE_PLUGINS_VARIABLE = "PYDANTIC_DISABLE_PLUGINS"


class ConfigModel(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, defer_build=True, coerce_numbers_to_str=True, allow_inf_nan=False
    )

    @classmethod
    def model_rebuild(cls, **options: Any) -> bool | None:
        """Build the validator without pydantic's plugins. They would see credentials, and finding them is slow."""
        if _DISABLE_PLUGINS_VARIABLE in os.environ:
            return super().model_rebuild(**options)
        os.environ[_DISABLE_PLUGINS_VARIABLE] = "__all__"
        try:
            return super().model_rebuild(**options)
        finally:
            os.environ.pop(_DISABLE_PLUGINS_VARIABLE, None)


class Action(ConfigModel):
    example: ClassVar[str] = ""
    """A `config`, in YAML, for the reference page."""
    takes_input: ClassVar[Literal["no", "optional", "yes"]] = "yes"
    connects_to: ClassVar[Literal["store", "database"] | None] = None
    is_sink: ClassVar[bool] = False
    is_child_workflow: ClassVar[bool] = False
    joins_members: ClassVar[bool] = False
    """Whether its output is computed from all members of its input together."""
    bound_keys: ClassVar[tuple[str, ...]] = ("expression", "query")
    """The settings in which a template is a bound value rather than text."""

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        """Describe the action's output and effects. It may read metadata, but must not change any destination."""
        raise NotImplementedError

    @property
    def is_incremental(self) -> bool:
        return False

    @property
    def compares_rows_of_all_runs(self) -> bool:
        """Whether it asserts a property of all rows, which only a downstream sink can preserve between increments."""
        return False

    @property
    def all_rows_requirement(self) -> str | None:
        """The setting or the action that would give a wrong result on an increment."""
        return None

    @classmethod
    def get_state_identity(cls, endpoint: Endpoint) -> StateIdentity:
        """Identify a source or a sink, by default by its whole config. The result must never change."""
        return StateIdentity("", [f"{name}={endpoint.render_setting(name)}" for name in sorted(endpoint.setting_names)])

    @classmethod
    def find_output_glob(cls, today: Endpoint, other_day: Endpoint, run: RunInfo) -> str | None:
        """For a sink of files: return a glob of its path on any day, which file sources skip."""
        return None

    @classmethod
    def validate_skipped_write(cls, endpoint: Endpoint) -> None:
        """For a sink without new rows: raise if the destination that earlier runs wrote is missing."""

    @classmethod
    def create_committer(cls, context: RecoveryContext) -> Committer[Any]:
        """For an action with sinks: return an object that completes or discards the writes of an interrupted run."""
        raise NotImplementedError


class Transform(Action):
    only: Names | None = Field(None, description="Names or globs of the members to transform; the others pass through.")

    def select_members(self, context: PlanningContext[Self]) -> Sequence[Member]:
        members = context.dataset.members
        if self.only is None or not members:
            return members
        is_incremental = any(member.increment for member in members)
        return context.dataset.match_members(self.only, ("only",), strict=not is_incremental)

    def replace_members(
        self,
        context: PlanningContext[Self],
        replacements: Mapping[int, Sequence[Member]],
        relationships: Relationships | None = None,
    ) -> ActionPlan:
        """Return a plan whose dataset is the input with `replacements`, which are keyed by `id(member)`."""
        members = [new for member in context.dataset.members for new in replacements.get(id(member), [member])]
        return ActionPlan(Dataset(members, context.dataset.relationships if relationships is None else relationships))


class RowTransform(Transform):
    """An action that applies one `MapOperator` to each member."""

    def create_operator(self) -> MapOperator:
        raise NotImplementedError

    def get_inferred_columns(self) -> frozenset[str]:
        """Return the text columns whose type the operator needs to know from all rows."""
        return frozenset()

    def rename_column(self, column: str) -> str | None:
        """Return the output name of the input `column`, or None if it is dropped, so that keys can follow it."""
        return column

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        members = self.select_members(context)
        configs = [context.get_config(member) for member in members]
        operators = {key: group[0].create_operator() for key, group in group_by(configs, id).items()}
        requests = [
            InferenceRequest(member, infer_only_columns(config.get_inferred_columns()))
            for member, config in zip(members, configs, strict=True)
        ]
        results = append_operators(
            context.action, infer_types(context.action, requests), [operators[id(config)] for config in configs]
        )
        replacements = {
            id(member): [
                replace(result, increment=result.increment and result.increment.rename_columns(config.rename_column))
            ]
            for member, config, result in zip(members, configs, results, strict=True)
        }
        configs_by_table = {member.name: config for member, config in zip(members, configs, strict=True)}
        relationships = context.dataset.relationships.rename_columns(
            lambda table, name: configs_by_table[table].rename_column(name) if table in configs_by_table else name
        )
        return self.replace_members(context, replacements, relationships)


def create_config_error(message: str, *config_path: str | int) -> RunnerError:
    """Return an error that points at one setting, for a validator or for `plan`."""
    return ConfigError(message, config_path=config_path)
