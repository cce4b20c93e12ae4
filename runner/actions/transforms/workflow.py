from typing import Any, Self

from pydantic import Field, model_validator

from runner.actions.action_plan import ActionPlan
from runner.actions.base import Action, create_config_error
from runner.actions.config_types import Name
from runner.actions.context import PlanningContext


class ChildWorkflow(Action):
    """Runs another workflow as one action, and outputs its last action's dataset.

    The child inherits `datasets` and `connections`, and sees this action's input as `input`.
    """

    example = "path: clean.yaml\nparams: {least: 10}"
    takes_input = "optional"
    is_child_workflow = True

    path: Name | None = Field(
        None, description="The child's workflow file. Its relative paths are resolved against its own directory."
    )
    actions: list[dict[str, Any]] | None = Field(
        None, min_length=1, description="The child's actions, defined inline instead of in `path`."
    )
    params: dict[str, Any] = Field({}, description="Values for the child's params.")

    @model_validator(mode="after")
    def _validate_single_child(self) -> Self:
        if (self.path is None) == (self.actions is None):
            raise create_config_error('set exactly one of "path" and "actions".')
        return self

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        """Return the input unchanged: the loader inserts the child's actions upstream of this action."""
        return ActionPlan(context.dataset)
