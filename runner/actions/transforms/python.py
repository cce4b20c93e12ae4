"""The base class of `flat_map` and `map_batches`: their config, resources and task sizes."""

import inspect
from typing import Annotated, Any, ClassVar, Literal, Self

from msgspec.structs import replace
from pydantic import Field, WithJsonSchema, model_validator

from connectors.grouping import group_by
from runner.actions.action_plan import ActionPlan
from runner.actions.base import Transform, create_config_error
from runner.actions.config_types import ColumnType, Name, PositiveCount, create_validator, require_string
from runner.actions.context import PlanningContext
from runner.dataset.dataset import Member
from runner.dataset.plans import InferenceRequest, append_operators, infer_types
from runner.engine.operators.repartition import TaskSize
from runner.engine.operators.type_inference import INFER_ALL_TYPES
from runner.engine.operators.udf import BatchingOptions, UdfOperator
from runner.engine.plan.nodes import Map, Scan
from runner.engine.plan.properties import ResourceRequest
from runner.engine.spill.statistics import InferenceOptions
from runner.engine.workers.udf_loader import FunctionReference

_MIN_PARTITION_COUNT = 16


def _load_function(value: Any, context: Any) -> FunctionReference:
    function = FunctionReference.from_string(require_string(value), context["base_directory"])
    function.validate_signature()
    return function


class PythonAction(Transform):
    operator_type: ClassVar[type[UdfOperator]]
    inference_options: ClassVar[InferenceOptions] = INFER_ALL_TYPES

    function: Annotated[FunctionReference, create_validator(_load_function), WithJsonSchema({"type": "string"})] = (
        Field(
            description=(
                "`file.py:name` or `package.module:name`: a function, a bound method, or a class that is instantiated "
                "without arguments."
            )
        )
    )
    columns: dict[Name, ColumnType] = Field(
        alias="schema", min_length=1, description="All output columns in order, as a map of names to DuckDB types."
    )
    execution_backend: Literal["subprocess_task", "subprocess_actor", "ray_task", "ray_actor"] | None = Field(
        None,
        description=(
            "Where the function runs. By default, the executor's tasks for a function and its actors for a class."
        ),
    )
    actor_number: PositiveCount | None = Field(
        None,
        description="The number of actors. Required with an actor backend; by default as many as the resources allow.",
    )
    batch_size: PositiveCount | None = Field(None, description="The maximum number of rows in a compute batch.")
    output_batch_size: PositiveCount | None = Field(None, description="The target number of rows in an output block.")
    min_task_batch_size: PositiveCount | None = Field(
        None, description="A soft minimum for the number of rows in a task. Must be at least `batch_size`."
    )
    preserve_compute_batch_boundaries: bool = Field(
        False, description="For `map_batches`: end the output block after every call."
    )
    cpus: float | None = Field(None, ge=0, description="The CPUs for each task or actor; 1 by default.")
    gpus: float = Field(0, ge=0, description="The GPUs for each task or actor. Requires Ray.")
    memory_bytes: int = Field(0, ge=0, description="The memory for each task or actor. Requires Ray.")
    target_max_batch_bytes: PositiveCount | None = Field(
        None, description="The default for `task_input_max_bytes` and `output_target_max_bytes`."
    )
    task_input_max_bytes: PositiveCount | None = Field(None, description="The target size of a task's input.")
    output_target_max_bytes: PositiveCount | None = Field(None, description="The target size of an output block.")

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        backend = self.execution_backend or ""
        if backend.endswith("actor") and not self.actor_number:
            raise create_config_error(f'"{backend}" needs "actor_number".', "execution_backend")
        if backend.endswith("task") and self.actor_number:
            raise create_config_error(
                f'"actor_number" does not go with "{backend}". Remove it, or choose an actor backend.', "actor_number"
            )
        if self.min_task_batch_size and (not self.batch_size or self.min_task_batch_size < self.batch_size):
            raise create_config_error(
                '"min_task_batch_size" needs a "batch_size" that is not larger.', "min_task_batch_size"
            )
        if backend.startswith("subprocess") and (self.gpus or self.memory_bytes):
            raise create_config_error(
                '"gpus" and "memory_bytes" need Ray. Choose ray_task or ray_actor.',
                "gpus" if self.gpus else "memory_bytes",
            )
        return self

    def _create_operator(self, action: str) -> UdfOperator:
        is_stateful = bool(self.actor_number) or inspect.isclass(self.function.resolve_attribute())
        requested = ResourceRequest(self.execution_backend, self.actor_number, self.cpus, self.gpus, self.memory_bytes)
        resources = replace(
            requested,
            is_stateful=is_stateful,
            code_paths=(self.function.directory,),
            action=action,
            needs_dedicated_workers=requested != ResourceRequest(),
        )
        max_bytes = self.output_target_max_bytes or self.target_max_batch_bytes
        batching = BatchingOptions(
            self.batch_size, self.output_batch_size, max_bytes, self.preserve_compute_batch_boundaries
        )
        return self.operator_type(self.function, self.columns, batching, resources)

    def _get_task_size(self, context: PlanningContext[Self], member: Member, operator: UdfOperator) -> TaskSize | None:
        """Return the task size to repartition `member` to, or None if its partitions are used as they are."""
        max_bytes = self.task_input_max_bytes or self.target_max_batch_bytes
        *upstream_nodes, root = member.plan.list_chain()
        min_bytes = _MIN_PARTITION_COUNT * context.run.config.partitioning.partition_bytes
        is_large = isinstance(root, Scan) and root.source.size_bytes >= min_bytes
        has_other_function = any(isinstance(node, Map) and node.operator.resources for node in upstream_nodes)
        shares_workers = not operator.resources.needs_dedicated_workers and not has_other_function
        if context.run.is_lazy or (is_large and shares_workers and not (max_bytes or self.min_task_batch_size)):
            return None
        return TaskSize(context.action, self.actor_number, self.batch_size, self.min_task_batch_size, max_bytes)

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        members = self.select_members(context)
        configs = [context.get_config(member) for member in members]
        operators = {key: group[0]._create_operator(context.action) for key, group in group_by(configs, id).items()}
        requests = [
            InferenceRequest(
                member, self.inference_options, config._get_task_size(context, member, operators[id(config)])
            )
            for member, config in zip(members, configs, strict=True)
        ]
        results = append_operators(
            context.action, infer_types(context.action, requests), [operators[id(config)] for config in configs]
        )
        replacements = {id(member): [result] for member, result in zip(members, results, strict=True)}
        for operator in operators.values():
            context.run.read_resources.callback(operator.code.release_instance)
        tables = {member.name for member in context.dataset.members if id(member) in replacements}
        return self.replace_members(
            context,
            replacements,
            context.dataset.relationships.rename_columns(lambda table, name: None if table in tables else name),
        )
