"""Creates the members of an `object_store_source` from its files."""

from collections.abc import Collection, Mapping, Sequence
from itertools import chain
from typing import TYPE_CHECKING

import pyarrow as pa
from msgspec import Struct
from msgspec.structs import replace

from connectors.errors import RunnerError
from connectors.files.hive import parse_partition_values
from connectors.files.reader import is_workbook, require_format
from connectors.files.source import FileSource
from connectors.formats import FORMATS, detect_format, load_format_module, split_extension
from connectors.formats.base import ALL_SHEETS, ReadOptions
from connectors.storage.file import StoredFile
from runner.dataset.dataset import Member, SourceInfo
from runner.dataset.increments import IncrementalInfo
from runner.dataset.naming import to_path_segment
from runner.dataset.plans import infer_member_types
from runner.engine.operators.cast import PinTypes
from runner.engine.operators.empty_table import DropAllRows, EmptySource
from runner.engine.operators.type_inference import INFER_ALL_TYPES
from runner.engine.plan.nodes import RowNode, Scan
from runner.engine.plan.properties import PlanProperties

if TYPE_CHECKING:
    from runner.actions.sources.incremental_files import NewFiles


class FileMemberFactory(Struct, frozen=True):
    action: str
    options: ReadOptions
    combined_name: str | None
    """The name of the member that combines all files, or None for one member per file."""
    pinned_types: Mapping[str, pa.DataType]
    allows_copy: bool
    """Whether no setting changes the rows, so that a sink may copy a file byte for byte."""

    def create_members(self, listing: Sequence[StoredFile], new_files: NewFiles | None) -> list[Member]:
        """Return the members for `new_files`, or for all of `listing` if the source is not incremental."""
        files = new_files.files if new_files else listing
        if self.combined_name and files:
            increment = new_files.combined_increment if new_files else None
            return [self._create_combined_member(self.combined_name, files, listing, increment)]
        increments = new_files.increments if new_files else [None] * len(files)
        return list(chain.from_iterable(map(self._create_file_members, files, increments, strict=True)))

    def create_placeholders(
        self, listing: Sequence[StoredFile], base_name: str, increment: IncrementalInfo | None
    ) -> list[Member]:
        """Return empty tables with the columns of the last file of `listing`, or else with the pinned columns.

        `base_name` is the last segment of the source's path. Returns no table if its name or columns are unknown.
        """
        if not listing:
            if not (self.pinned_types and (self.combined_name or detect_format(base_name))):
                return []
            scan = Scan(action=self.action, source=EmptySource())
            plan = scan.append_operator(self.action, PinTypes(self.pinned_types, False))
            members = [replace(Member.from_file(self.combined_name or base_name, plan), increment=increment)]
        else:
            if self.combined_name:
                members = [self._create_combined_member(self.combined_name, [listing[-1]], (), increment)]
            elif len(listing) == 1:
                members = self._create_file_members(listing[0], increment)
            else:
                return []
            members = infer_member_types(self.action, members, INFER_ALL_TYPES)
        return [
            replace(member.with_plan(member.node.append_operator(self.action, DropAllRows())), is_placeholder=True)
            for member in members
        ]

    def _create_combined_member(
        self, name: str, files: Sequence[StoredFile], listing: Sequence[StoredFile], increment: IncrementalInfo | None
    ) -> Member:
        """The plan's properties must also hold for the other files of `listing`, which `dedupe` may read again."""
        source = FileSource(files, self.options)
        if listing:
            from runner.actions.sources.file_ordering import CombinedFileSource

            source = CombinedFileSource(files, self.options, listing)
        format_names = {require_format(file, self.options) for file in listing or files}
        properties = _derive_properties(listing or files, format_names)
        if self._reads_all_sheets(files[0]):
            properties = replace(properties, has_fixed_columns=False, has_fixed_encodings=False)
        member = self._create_member(name, source, properties, increment)
        return replace(member, format=None if detect_format(name) else _select_output_format(format_names))

    def _reads_all_sheets(self, file: StoredFile) -> bool:
        return self.options.sheet == ALL_SHEETS and is_workbook(file, self.options)

    def _create_file_members(self, file: StoredFile, increment: IncrementalInfo | None) -> list[Member]:
        if not self._reads_all_sheets(file):
            return [self._create_file_member(file, increment)]
        format_name = require_format(file, self.options)
        stem, extension, compression = split_extension(file.name)
        members = []
        for sheet in load_format_module(format_name).list_sheets(file):
            name = f"{stem}_{to_path_segment(sheet)}{extension or '.' + format_name}{compression}"
            source = FileSource([file], replace(self.options, selected_sheet=sheet))
            member = self._create_member(name, source, _derive_properties([file], [format_name]), increment)
            members.append(replace(member, format=_select_output_format([format_name])))
        return members

    def _create_file_member(self, file: StoredFile, increment: IncrementalInfo | None) -> Member:
        detected_format = detect_format(file.name)
        format_names = [self.options.format or detected_format]
        source = FileSource([file], self.options)
        member = self._create_member(file.name, source, _derive_properties([file], format_names), increment)
        try:
            require_format(file, self.options)
        except RunnerError as error:
            return replace(member, original_file=file, read_error=error, format=self.options.format)
        is_copyable = self.allows_copy and self.options.format in (None, detected_format)
        output_format = _select_output_format(format_names)
        return replace(
            member,
            original_file=file if is_copyable else None,
            format=None if output_format == detected_format else output_format,
        )

    def _create_member(
        self, name: str, source: FileSource, properties: PlanProperties, increment: IncrementalInfo | None
    ) -> Member:
        plan: RowNode = Scan(action=self.action, source=source, properties=properties)
        if self.pinned_types:
            plan = plan.append_operator(self.action, PinTypes(self.pinned_types, self.options.collects_rejects))
        info = SourceInfo(self.action, is_zero_bytes=not any(file.info.size_bytes for file in source.files))
        return replace(Member.from_file(name, plan), increment=increment, source=info)


def _select_output_format(format_names: Collection[str | None]) -> str | None:
    """Return the format in which a sink writes rows that were read in `format_names`, by default."""
    substitutes = (FORMATS[name].output_format for name in format_names if name in FORMATS)
    return next(filter(None, substitutes), None) or min(format_names, key=str)


def _derive_properties(files: Sequence[StoredFile], format_names: Collection[str | None]) -> PlanProperties:
    """Return the properties of a scan of `files`. A name that is not in `FORMATS` denotes a copy-only file."""
    formats = [FORMATS.get(name or "") for name in format_names]
    is_whole_file = all(format_ and format_.is_whole_file for format_ in formats)
    has_dynamic_schema = any(format_ and format_.has_dynamic_schema for format_ in formats)
    has_fixed_columns = is_whole_file or (len(files) == 1 and not has_dynamic_schema)
    has_partition_columns = not is_whole_file and any(parse_partition_values(file.name) for file in files)
    has_text_columns = has_partition_columns or not all(
        format_ and (format_.is_typed or format_.has_dynamic_schema) for format_ in formats
    )
    return PlanProperties(
        is_typed=has_fixed_columns and not has_text_columns,
        has_text_columns=has_text_columns,
        has_fixed_columns=has_fixed_columns,
        has_fixed_encodings=has_fixed_columns,
    )
