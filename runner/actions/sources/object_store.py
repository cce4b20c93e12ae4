import codecs
import os
import posixpath
import re
import string
from typing import Annotated, Literal, Self

from msgspec.structs import replace
from pydantic import Field, field_validator, model_validator

from connectors.errors import RunnerError, suggest_name
from connectors.formats import ReadFormat
from connectors.formats.base import ReadOptions
from connectors.formats.json.records_path import parse_records_path
from connectors.storage.base import Store
from connectors.storage.listing import find_files, split_glob
from connectors.types.text_format import TextFormat
from runner.actions.action_plan import ActionPlan, SourceReads
from runner.actions.base import Action, create_config_error
from runner.actions.config_types import ColumnType, Name, Names
from runner.actions.context import Endpoint, PlanningContext, StateIdentity
from runner.actions.file_commit import FileCommitter, create_file_committer
from runner.actions.sink import RecoveryContext
from runner.actions.sources.file_members import FileMemberFactory
from runner.actions.sources.rejects import Rejects
from runner.dataset.dataset import Dataset
from runner.dataset.increments import IncrementalInfo

_COPY_COMPATIBLE_KEYS = {"path", "glob_filter", "format", "incremental", "allow_empty"}


class ObjectStoreSource(Action):
    """Reads files from a local directory, S3, GCS, Azure Blob, HTTP or any other fsspec URL.

    Each file becomes one member.
    """

    example = 'path: vendor\nglob_filter: "**/*.csv"\ncombine: orders.csv\ncolumns: {amount: "DECIMAL(10,2)"}'
    takes_input = "no"
    connects_to = "store"

    path: Name = Field(description="A file, a directory (read recursively), a zip archive or a glob.")
    glob_filter: Name | None = Field(
        None, description="A glob relative to `path`: `*` matches within one directory, and `**` across directories."
    )
    format: Literal[ReadFormat, "binary"] | None = Field(
        None,
        description=(
            "Detected from the extension by default. `text` produces one `{path, content}` row per file; `binary` "
            "files can only be copied."
        ),
    )
    combine: Name | None = Field(
        None,
        description="A file name. All files are combined into one member of that name, with columns matched by name.",
    )
    filename_column: Name | None = Field(
        None, description="The name of an additional column that contains the source file of each row."
    )
    columns: dict[str, ColumnType] = Field(
        {}, description="A map of column names to DuckDB types, which replaces type inference for those columns."
    )
    delimiter: str | None = Field(
        None, description="One character, or `tab`. By default `,` `;` `|` or a tab, detected from the header."
    )
    encoding: Name | None = Field(
        None,
        description="A text encoding such as `cp1252`. By default UTF-8, or UTF-16 if the file has a byte order mark.",
    )
    quote: str | None = Field(None, description='The character that encloses a cell, or `none`. By default `"`.')
    escape: str | None = Field(
        None,
        description="The character that escapes the next one, usually a backslash, or `none`. With it, `\\N` is null.",
    )
    header: Annotated[bool | Names, Field(union_mode="left_to_right")] | None = Field(
        None,
        description=(
            "`false` for a file without a header row, or a list of column names for such a file. `true` accepts a "
            "header that looks like data."
        ),
    )
    skip_rows: Annotated[int, Field(ge=0, le=10_000)] | Literal["auto"] | None = Field(
        None,
        description=(
            "The number of lines to skip before the header of every file. By default a title is skipped if only one "
            "line can be the header; `auto` also skips a title that could be the header."
        ),
    )
    skip_footer: Annotated[int, Field(ge=0, le=10_000)] | Literal["auto"] | None = Field(
        None,
        description=(
            "The number of lines to skip at the end of every file, or `auto` to skip a totals row or a footer in the "
            "files that have one. By default these fail the run; `0` reads them as data."
        ),
    )
    pad_rows: bool = Field(
        False, description="Fill the missing last fields of a row with null, and ignore extra fields that are empty."
    )
    null_values: Names | None = Field(
        None, description="Cell values that are read as null, such as `NA`, in addition to the empty cell."
    )
    decimal: Literal[".", ","] | None = Field(
        None,
        description='The decimal separator of numbers in cells. By default a point, or a comma with `thousands: "."`.',
    )
    thousands: str = Field("", max_length=1, description="The separator between groups of digits.")
    date_format: str = Field("", description="The `strptime` format of dates in cells, such as `%d/%m/%Y`.")
    sheet: Name | None = Field(
        None,
        description='The sheet to read, if several sheets of a workbook contain data. `"*"` reads each as one member.',
    )
    records_path: Name | None = Field(
        None,
        description=(
            "The path of the array of records in a `.json` file, such as `data` or `result.items`. `$` reads the "
            "top-level value itself."
        ),
    )
    allow_nan: bool = Field(False, description="Read `NaN`, `Infinity` and `-Infinity` in JSON, as Python writes them.")
    incremental: bool = Field(
        False, description="Read only the files that are new or changed since the last successful run."
    )
    rejects: Rejects | None = Field(None, description="Write unreadable records to a file, instead of failing.")
    allow_empty: bool = Field(False, description="Continue if no file matches.")

    @field_validator("delimiter")
    @classmethod
    def _validate_delimiter(cls, value: str) -> str:
        value = "\t" if value.lower() in ("tab", "\\t") else value
        if len(value) != 1 or not value.isascii() or value in '"\r\n':
            raise ValueError('this must be one ASCII character other than a quote, or "tab".')
        return value

    @field_validator("quote", "escape")
    @classmethod
    def _validate_special_character(cls, value: str) -> str:
        if value.lower() == "none":
            return value.lower()
        if len(value) != 1 or value not in string.punctuation:
            raise ValueError('this must be one ASCII punctuation character, or "none".')
        return value

    @field_validator("combine", mode="before")
    @classmethod
    def _validate_combine(cls, value: object) -> object:
        if str(value).lower() in ("true", "false"):
            raise ValueError("this must be a name for the combined files, such as orders.")
        return value

    @field_validator("encoding")
    @classmethod
    def _normalize_encoding(cls, value: str) -> str:
        try:
            "".encode(value)
            return codecs.lookup(value).name
        except LookupError:
            raise ValueError(
                f'there is no encoding "{value}". Common ones are utf-8, cp1252, latin-1 and shift_jis.'
            ) from None

    @field_validator("records_path")
    @classmethod
    def _validate_records_path(cls, value: str) -> str:
        parse_records_path(value)
        return value

    @field_validator("date_format")
    @classmethod
    def _validate_date_format(cls, value: str) -> str:
        if value and not any(directive in value for directive in ("%Y", "%y", "%x", "%c", "%G")):
            raise ValueError('this must be a strptime format with a year, such as "%d/%m/%Y".')
        return value

    @model_validator(mode="after")
    def _validate_options(self) -> Self:
        if self.thousands == self.decimal:
            raise create_config_error('"thousands" and "decimal" must differ.', "thousands")
        for key, character in (("quote", self.quote), ("escape", self.escape)):
            if character and character in (self.delimiter or ",;|"):
                message = f'"{key}" and "delimiter" must differ. Without "delimiter", it may be , ; or |.'
                raise create_config_error(message, key)
        if isinstance(self.header, list) and len(set(self.header)) < len(self.header):
            raise create_config_error("each name must be listed once.", "header")
        return self

    @property
    def is_incremental(self) -> bool:
        return self.incremental

    def plan(self, context: PlanningContext[Self]) -> ActionPlan:
        store, path = context.connection.locate_path(self.path, context.base_directory)
        excluded = [*context.output_globs.values(), *([self.rejects.get_identity(context)] if self.rejects else [])]
        root = store.get_identity("")
        skipped_globs = [glob.removeprefix(root) for glob in excluded]
        reads_rows = self.format != "binary" and not context.is_only_copied()
        listing = find_files(store, path, self.glob_filter, skipped_globs, reads_rows=reads_rows)
        if not listing and not self.allow_empty:
            has_run_before = self.incremental and context.run.state.load_state(context.state_key) is not None
            if not has_run_before:
                raise self.create_no_files_error(store, path)
        new_files = None
        if self.incremental:
            from runner.actions.sources.incremental_files import select_new_files

            new_files = select_new_files(context, listing)
        factory = FileMemberFactory(
            action=context.action,
            options=self._create_read_options(),
            combined_name=self.combine,
            pinned_types=self.columns,
            allows_copy=self.model_fields_set <= _COPY_COMPATIBLE_KEYS,
        )
        members = factory.create_members(listing, new_files)
        sink = None
        if self.rejects and members:
            sink = self.rejects.create_sink(context, members, is_incremental=self.incremental)
        if not members and context.is_queried:
            increment = IncrementalInfo() if self.incremental else None
            members = factory.create_placeholders(listing, posixpath.basename(path), increment)
        reads = SourceReads(files=listing, rejected_plans=sink.rejected_plans if sink else ())
        if new_files:
            reads = replace(reads, has_new_rows=lambda: bool(new_files.files), is_resumed=new_files.is_resumed)
        return ActionPlan(
            Dataset(members),
            sinks=[sink] if sink else [],
            state_updates=new_files.state_updates if new_files else {},
            reads=[reads],
        )

    @classmethod
    def get_state_identity(cls, endpoint: Endpoint) -> StateIdentity:
        store, path = endpoint.locate_setting("path")
        settings = [*endpoint.format_settings("glob_filter"), "None"]  # "None" is part of the stored keys.
        return StateIdentity(store.get_identity(path), settings)

    @classmethod
    def create_committer(cls, context: RecoveryContext) -> FileCommitter:
        return create_file_committer(context)

    def create_no_files_error(self, store: Store, path: str) -> RunnerError:
        directory, pattern = split_glob(store, path) if store.is_listable else (path, "")
        url = store.get_url(directory)
        if store.is_listable and store.is_directory(directory):
            glob = "/".join(filter(None, (pattern, self.glob_filter))) or "**"
            hint = 'Check the path, or set "allow_empty: true". A glob enters zip archives as in "*.zip/**/*.csv".'
            if "{" in glob:
                hint = "A glob takes * ? and [...], but no braces."
            return create_config_error(f'no file in {url} matches "{glob}". {hint}', "path")
        if (archive := re.match(r"(?is)(.*?\.zip(?:\?.*)?)(?:/(.*)|$)", path)) and store.get_file_info(archive[1]):
            glob = "/".join(filter(None, (archive[2], self.glob_filter))) or "**"
            message = f'no file in {store.get_url(archive[1])} matches "{glob}". Use "**/" to match in any directory.'
            return create_config_error(message, "path")
        hint = ""
        if not store.is_remote:
            parent, name = os.path.split(directory)
            sibling_names = os.listdir(parent) if os.path.isdir(parent) else []
            suggestion = suggest_name(name, sibling_names, lists_names=False)
            hint = suggestion or " A relative path starts at the workflow's directory."
        return create_config_error(f"{url} does not exist.{hint}", "path")

    def _create_read_options(self) -> ReadOptions:
        default_decimal = "," if self.thousands == "." else "."
        return ReadOptions(
            format=self.format,
            delimiter=self.delimiter,
            encoding=self.encoding,
            quote="" if self.quote == "none" else self.quote,
            escape="" if self.escape == "none" else self.escape,
            header=tuple(self.header) if isinstance(self.header, list) else self.header,
            skip_rows=None if self.skip_rows == "auto" else self.skip_rows,
            skip_title=self.skip_rows == "auto",
            skip_footer=self.skip_footer,
            pads_rows=self.pad_rows,
            has_explicit_number_format=bool({"decimal", "thousands"} & self.model_fields_set),
            null_values=tuple(self.null_values or ()),
            text_format=TextFormat(self.decimal or default_decimal, self.thousands, self.date_format),
            sheet=self.sheet,
            records_path=parse_records_path(self.records_path) if self.records_path else None,
            allows_nan=self.allow_nan,
            filename_column=self.filename_column,
            collects_rejects=bool(self.rejects),
        )
