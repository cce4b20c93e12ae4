import posixpath
import re
from collections.abc import Sequence
from typing import Literal, Self

from msgspec.structs import replace
from pydantic import Field, model_validator

from connectors.formats import FORMATS, WriteFormat, detect_format, is_same_format, split_extension
from connectors.storage.base import Store
from connectors.storage.file import StoredFile
from runner.actions.action_plan import ActionPlan
from runner.actions.base import Action, create_config_error
from runner.actions.config_types import Name, Names, PositiveCount
from runner.actions.context import Endpoint, PlanningContext, StateIdentity
from runner.actions.file_commit import FileCommitter, create_file_committer
from runner.actions.run_info import RunInfo
from runner.actions.sink import RecoveryContext
from runner.actions.sinks.date_glob import to_date_glob
from runner.actions.sinks.file_sink import create_file_sinks
from runner.actions.sinks.output_file import FileWriteOptions, OutputFile
from runner.dataset.dataset import Dataset, Member, validate_unique_targets
from runner.dataset.naming import to_table_name


class ObjectStoreSink(Action):
    """Writes each member as a file, to a local directory or any writable fsspec URL.

    No file becomes visible until the run has succeeded.
    """

    example = "path: out\nformat: parquet\nmax_rows_per_file: 100000"
    connects_to = "store"
    is_sink = True

    path: Name = Field(description="A directory, or a single output file if the path ends in a known extension.")
    filename: Name | None = Field(
        None, description="The name of each member's file in the directory; its `source_filename` by default."
    )
    format: Literal[WriteFormat, "binary"] | None = Field(
        None,
        description=(
            "Detected from the extension by default. If set, it replaces the extension. `binary` copies files "
            "without decoding them."
        ),
    )
    mode: Literal["replace", "append"] = Field(
        "replace", description="`append` adds files whose names contain the run id."
    )
    max_rows_per_file: PositiveCount | None = Field(
        None, description="Write shards of at most this many rows, such as `orders-00000.parquet`."
    )
    partition_by: Names | None = Field(
        None, description="The columns that become Hive directories, such as `country=DE/`."
    )
    prune: bool | None = Field(
        None,
        description=(
            "Remove this output from the Hive directories that the run does not write. If unset, such a run fails."
        ),
    )
    allow_empty: bool = Field(False, description="Allow an input without rows to replace existing data.")

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if self.filename and self._is_file_path:
            raise create_config_error(
                '"path" names a file already. Remove "filename", or make "path" a directory.', "filename"
            )
        if self.filename and (
            posixpath.isabs(self.filename) or ".." in self.filename.split("/") or self.filename.endswith("/")
        ):
            raise create_config_error(
                f'"{self.filename}" is not a file inside "path". Change "path" instead.', "filename"
            )
        if self.prune and self.mode == "append":
            raise create_config_error('"prune" needs "mode: replace".', "prune")
        return self

    @property
    def _is_file_path(self) -> bool:
        return detect_format(self.path) is not None

    @property
    def _has_explicit_name(self) -> bool:
        return bool(self.filename) or self._is_file_path

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        members = context.dataset.members
        output_files = {
            id(member): context.get_config(member)._create_output_file(context, member) for member in members
        }
        hint = 'Use "combine" on the source to join them, or a directory as "path" and a "filename" for each.'
        if any(member.part for member in members):
            hint = 'Leave "filename" out, or set it to << outputs.NAME.dataset.files.partition >> with an extension.'
        get_group = (lambda member: member.source_group) if self.mode == "append" else id
        validate_unique_targets(members, lambda member: output_files[id(member)].url, "file", hint, get_group)
        sinks = create_file_sinks(context, list(output_files.values()))
        output_members = [_to_output_member(output_file) for output_file in output_files.values()]
        relationships = context.dataset.relationships.rename_tables(
            {member.name: output_member.name for member, output_member in zip(members, output_members, strict=True)}
        )
        return ActionPlan(Dataset(output_members, relationships), sinks=sinks)

    @classmethod
    def get_state_identity(cls, endpoint: Endpoint) -> StateIdentity:
        store, path = endpoint.locate_setting("path")
        settings = [*endpoint.format_settings("filename"), "None", "None"]  # "None" is part of the stored keys.
        return StateIdentity(store.get_url(path), settings)

    @classmethod
    def find_output_glob(cls, today: Endpoint, other_day: Endpoint, run: RunInfo) -> str | None:
        path = to_date_glob(str(today.render_setting("path")), str(other_day.render_setting("path")), run.id)
        if not path:
            return None
        store, located_path = today.connection.locate_path(path, today.base_directory)
        return store.get_identity(located_path)

    @classmethod
    def create_committer(cls, context: RecoveryContext) -> FileCommitter:
        return create_file_committer(context)

    def _create_output_file(self, context: PlanningContext[Self], member: Member) -> OutputFile:
        """Resolve the path and the format of `member`'s file, and whether it is copied or encoded."""
        store, directory, name = self._locate_file(context, member)
        options = FileWriteOptions(
            mode=self.mode,
            max_rows=self.max_rows_per_file,
            partition_by=tuple(self.partition_by or ()),
            prune=self.prune,
            allow_empty=self.allow_empty,
            has_shared_name=self._has_explicit_name and {"path", "filename"}.isdisjoint(context.enumerated_keys),
            is_binary=(self.format or member.format) == "binary",
        )
        copyable_file = None if options.max_rows or options.partition_by else member.original_file
        if options.is_binary:
            if not copyable_file:
                raise create_config_error(
                    f'"format: binary" copies whole files, but "{member.label}" is a table, transformed or divided. '
                    "Choose a format for its rows.",
                    "format",
                )
            return OutputFile(member, store, directory, name, None, options, is_copy=True)
        if options.partition_by:
            name = _remove_partition_directories(name, options.partition_by)
        requested_format: str | None = self.format
        if not requested_format and (self._has_explicit_name or not member.format):
            requested_format = detect_format(name)
        if copyable_file and self._can_copy_file(copyable_file, name, requested_format):
            return OutputFile(member, store, directory, name, detect_format(copyable_file.name), options, is_copy=True)
        format_name = self._resolve_format(member, name, requested_format)
        name = self._replace_extension(name, format_name)
        return OutputFile(member, store, directory, name, format_name, options, is_copy=False)

    def _locate_file(self, context: PlanningContext[Self], member: Member) -> tuple[Store, str, str]:
        """Return the store, the output directory, and the name of `member`'s file relative to that directory."""
        store, directory = context.connection.locate_path(self.path, context.base_directory)
        name = self.filename or member.source_filename
        if self._is_file_path:
            directory, name = posixpath.split(directory)
        if ".." in name.split("/") or name.startswith("/"):
            raise create_config_error(f'"{name}" would be outside the output directory. Set "filename".', "path")
        return store, directory, posixpath.normpath(name)

    def _can_copy_file(self, file: StoredFile, name: str, requested_format: str | None) -> bool:
        """Return whether `file` already has the output's format and compression.

        Raises if it must be converted but its format is unknown.
        """
        source_format = detect_format(file.name)
        _, _, compression = split_extension(name)
        has_same_format = requested_format is None or is_same_format(requested_format, source_format)
        if has_same_format and compression.lower() == file.compression:
            return True
        if source_format is None:
            raise create_config_error(
                f'the format of {file.name} is unknown, so it cannot be written as "{self.format or name}". '
                'Set "format" on the source: to its format, or to "binary" to copy it unchanged.',
                "path",
            )
        return False

    def _resolve_format(self, member: Member, name: str, requested_format: str | None) -> str:
        """Return the format in which the rows of `member` are encoded. Raises if there is no writable one."""
        if member.read_error:
            raise member.read_error
        format_name = requested_format or member.format or detect_format(member.source_filename)
        if format_name is None:
            raise create_config_error(f'"{name}" has no known extension. Set "format".', "filename")
        if FORMATS[format_name].is_zip_archive:
            raise create_config_error(
                "workbooks can only be read. Write csv or parquet instead.", "filename" if self.filename else "path"
            )
        return format_name

    def _replace_extension(self, name: str, format_name: str) -> str:
        """Return `name` with the extension of `format_name`. An explicit name keeps a suffix that is no format."""
        detected_format = detect_format(name)
        if is_same_format(format_name, detected_format):
            return name
        stem, extension, compression = split_extension(name)
        if self._has_explicit_name and detected_format is None:
            stem += extension
        if FORMATS[format_name].is_self_compressed:
            compression = ""
        return f"{stem}.{format_name}{compression}"


def _remove_partition_directories(name: str, partition_by: Sequence[str]) -> str:
    """Remove the Hive directories of the columns `partition_by` from `name`, so that they are not nested twice."""
    columns = {column.casefold() for column in partition_by}
    return re.sub(r"(?<![^/])([^/=]+)=[^/]*/", lambda match: "" if match[1].casefold() in columns else match[0], name)


def _to_output_member(output_file: OutputFile) -> Member:
    member = output_file.member
    if output_file.name == member.source_filename:
        return member
    has_same_stem = split_extension(output_file.name)[0] == split_extension(member.source_filename)[0]
    name = member.name if member.is_table and has_same_stem else to_table_name(output_file.name)
    return replace(
        member,
        source_filename=output_file.name,
        name=name,
        format="binary" if output_file.options.is_binary else None,
        original_file=member.original_file if output_file.is_copy else None,
    )
