"""Builds workbooks: with openpyxl or XlsxWriter from Python values, or from XML for the forms that neither writes."""

import io
import zipfile
from typing import Any, NamedTuple
from xml.sax.saxutils import quoteattr

import openpyxl
import xlsxwriter

MAIN_NAMESPACE = "http://schemas.openxmlformats.org/spreadsheetml/2006/main"
RELATIONSHIPS_NAMESPACE = "http://schemas.openxmlformats.org/officeDocument/2006/relationships"
SHEET_PATH = "xl/worksheets/sheet1.xml"


class Formatted(NamedTuple):
    value: Any
    number_format: str


def build_with_openpyxl(**rows_by_sheet):
    """Return a workbook with inline strings, in which formulas have no value."""
    workbook, stream = openpyxl.Workbook(), io.BytesIO()
    workbook.remove(workbook.active)
    for name, rows in rows_by_sheet.items():
        sheet = workbook.create_sheet(name)
        for row_number, row in enumerate(rows, 1):
            for column_number, value in enumerate(row, 1):
                if isinstance(value, Formatted):
                    sheet.cell(row_number, column_number, value.value).number_format = value.number_format
                else:
                    sheet.cell(row_number, column_number, value)
    workbook.save(stream)
    return stream.getvalue()


def build_with_xlsxwriter(options=None, /, **rows_by_sheet):
    """Return a workbook with shared strings, in which formulas have the value 0."""
    stream = io.BytesIO()
    with xlsxwriter.Workbook(stream, {"default_date_format": "yyyy-mm-dd", **(options or {})}) as workbook:
        for name, rows in rows_by_sheet.items():
            sheet = workbook.add_worksheet(name)
            for row_index, row in enumerate(rows):
                for column_index, value in enumerate(row):
                    if isinstance(value, Formatted):
                        cell_format = workbook.add_format({"num_format": value.number_format})
                        sheet.write(row_index, column_index, value.value, cell_format)
                    else:
                        sheet.write(row_index, column_index, value)
    return stream.getvalue()


def build_parts(rows_xml, strings_xml="", *, format_ids=(), sheet_name="Sheet", workbook_xml=""):
    """Return the XML of each part of a one-sheet workbook. Cell style `n` has the format `format_ids[n - 1]`."""

    def build_relationships(**targets):
        items = "".join(
            f'<Relationship Id="{type_}" Type="{RELATIONSHIPS_NAMESPACE}/{type_}" Target="{target}"/>'
            for type_, target in targets.items()
        )
        return f"<Relationships>{items}</Relationships>"

    styles = "".join(f'<xf numFmtId="{format_id}"/>' for format_id in (0, *format_ids))
    return {
        "_rels/.rels": build_relationships(officeDocument="xl/workbook.xml"),
        "xl/_rels/workbook.xml.rels": build_relationships(
            worksheet="worksheets/sheet1.xml", styles="/xl/styles.xml", sharedStrings="strings.xml"
        ),
        "xl/workbook.xml": f'<workbook xmlns="{MAIN_NAMESPACE}" xmlns:r="{RELATIONSHIPS_NAMESPACE}">{workbook_xml}'
        f'<sheets><sheet name={quoteattr(sheet_name)} r:id="worksheet"/></sheets></workbook>',
        "xl/styles.xml": f'<styleSheet xmlns="{MAIN_NAMESPACE}"><cellXfs>{styles}</cellXfs></styleSheet>',
        "xl/strings.xml": f'<sst xmlns="{MAIN_NAMESPACE}">{strings_xml}</sst>',
        SHEET_PATH: f'<worksheet xmlns="{MAIN_NAMESPACE}"><sheetData>{rows_xml}</sheetData></worksheet>',
    }


def zip_parts(parts, compression=zipfile.ZIP_DEFLATED):
    stream = io.BytesIO()
    with zipfile.ZipFile(stream, "w", compression) as archive:
        for path, content in parts.items():
            archive.writestr(path, content)
    return stream.getvalue()


def unzip_parts(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return {path: archive.read(path).decode() for path in archive.namelist()}
