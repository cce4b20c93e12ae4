"""Stages a file that no action has changed, byte for byte."""

import zipfile
import zlib

from msgspec.structs import replace

from connectors.errors import RunnerError, summarize_error
from connectors.files.writer import StagedFile, StagingArea
from connectors.formats import FORMATS
from connectors.limits import MIB
from connectors.storage.file import StoredFile
from runner.actions.sinks.output_file import OutputFile
from runner.engine.plan.results import Results


def copy_original_file(file: OutputFile, staging: StagingArea, results: Results) -> StagedFile:
    member, original = file.member, file.member.original_file
    assert original
    has_header = file.format and FORMATS[file.format].has_header
    if has_header and not original.info.size_bytes and not file.options.allow_empty:
        raise RunnerError(
            'the file has 0 bytes, not even a header. If that is right, set "allow_empty: true" on the sink.',
            location=member.label,
        )
    if not file.has_row_count and not file.options.is_binary:
        _validate_archive(original, is_zip_archive=bool(file.format))
    row_count = results.count_rows([member.node]) if file.has_row_count else None
    return replace(staging.copy_file(original), row_count=row_count)


def _validate_archive(file: StoredFile, *, is_zip_archive: bool) -> None:
    """Read a compressed file or a workbook to its end, so that a truncated one is not copied."""
    if is_zip_archive:
        try:
            with file.open_seekable() as stream, zipfile.ZipFile(stream) as archive:
                if damaged_name := archive.testzip():
                    raise zipfile.BadZipFile(f"{damaged_name} is damaged")
        except (zipfile.BadZipFile, zlib.error, EOFError) as error:
            message = f'cannot read the workbook: {summarize_error(error)}. To copy it anyway, set "format: binary".'
            raise RunnerError(message, location=file.name) from None
    elif file.compression:
        with file.open() as content:
            while content.read(4 * MIB):
                pass
