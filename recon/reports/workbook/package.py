"""The parts of an .xlsx file around its sheets: the list of them, and the styles."""

import html
from collections.abc import Sequence
from enum import IntEnum
from typing import NamedTuple

XML = '<?xml version="1.0" encoding="UTF-8" standalone="yes"?>\n'
_SCHEMAS = "http://schemas.openxmlformats.org"
MAIN, _RELATIONS = f"{_SCHEMAS}/spreadsheetml/2006/main", f"{_SCHEMAS}/officeDocument/2006/relationships"
_TYPE = "application/vnd.openxmlformats-officedocument.spreadsheetml"


class Style(IntEnum):
    """Places in the styles' cellXfs."""

    PLAIN, HEADER, NUMBER_HEADER, TITLE, WHOLE, MONEY, DATE, TIME, SHARE = range(9)


class Sheet(NamedTuple):
    name: str
    number: int  # Of its part; sheets need not be shown in the order in which they were written.
    filtered: str | None  # The range under its filters, as in $A$1:$C$9.


def package(sheets: Sequence[Sheet], scale: int) -> dict[str, str]:
    """The parts that tie the sheets together."""
    parts = {f"worksheets/sheet{number}.xml": "worksheet" for number in range(1, len(sheets) + 1)}
    parts["styles.xml"] = "styles"
    types = "".join(
        f'<Override PartName="/xl/{part}" ContentType="{_TYPE}.{kind}+xml"/>' for part, kind in parts.items()
    )
    listed = "".join(f'<sheet name="{html.escape(name)}" sheetId="{n}" r:id="rId{n}"/>' for name, n, _ in sheets)
    # Excel looks a filter's range up by this name when it sorts.
    names = "".join(
        f'<definedName name="_xlnm._FilterDatabase" localSheetId="{place}" hidden="1">'
        f"'{html.escape(sheet.name)}'!{sheet.filtered}</definedName>"
        for place, sheet in enumerate(sheets)
        if sheet.filtered
    )
    return {
        "[Content_Types].xml": f'<Types xmlns="{_SCHEMAS}/package/2006/content-types">'
        '<Default Extension="rels" ContentType="application/vnd.openxmlformats-package.relationships+xml"/>'
        '<Default Extension="xml" ContentType="application/xml"/>'
        f'<Override PartName="/xl/workbook.xml" ContentType="{_TYPE}.sheet.main+xml"/>{types}</Types>',
        "_rels/.rels": _relationships({"xl/workbook.xml": "officeDocument"}),
        "xl/_rels/workbook.xml.rels": _relationships(parts),
        "xl/workbook.xml": f'<workbook xmlns="{MAIN}" xmlns:r="{_RELATIONS}">'
        f"<bookViews><workbookView/></bookViews><sheets>{listed}</sheets><definedNames>{names}</definedNames></workbook>",
        "xl/styles.xml": _styles(scale),
    }


def _relationships(parts: dict[str, str]) -> str:
    listed = (
        f'<Relationship Id="rId{n}" Type="{_RELATIONS}/{kind}" Target="{part}"/>'
        for n, (part, kind) in enumerate(parts.items(), 1)
    )
    return f'<Relationships xmlns="{_SCHEMAS}/package/2006/relationships">{"".join(listed)}</Relationships>'


def _styles(scale: int) -> str:
    money = "#,##0" + ("." + "0" * min(scale, 2) + "#" * (scale - 2) if scale else "")
    formats = {164: money, 165: "yyyy\\-mm\\-dd", 166: "yyyy\\-mm\\-dd\\ hh:mm:ss", 167: "0.0%"}
    fonts = ['<sz val="11"/>', '<b/><sz val="11"/><color rgb="FFFFFFFF"/>', '<b/><sz val="13"/>']
    fills = ['"none">', '"gray125">', '"solid"><fgColor rgb="FF1F3A5F"/>']
    # For each Style: its format, font and fill.
    cells = [(0, 0, 0), (0, 1, 2), (0, 1, 2), (0, 2, 0), (1, 0, 0), *((number, 0, 0) for number in formats)]
    right = {Style.NUMBER_HEADER: '<alignment horizontal="right"/>'}
    applied = 'xfId="0" applyNumberFormat="1" applyFont="1" applyFill="1" applyAlignment="1"'
    xf = '<xf numFmtId="{}" fontId="{}" fillId="{}" borderId="0"'
    sections = {
        "numFmts": [f'<numFmt numFmtId="{n}" formatCode="{code}"/>' for n, code in formats.items()],
        "fonts": [f'<font>{font}<name val="Calibri"/></font>' for font in fonts],
        "fills": [f"<fill><patternFill patternType={fill}</patternFill></fill>" for fill in fills],
        "borders": ["<border><left/><right/><top/><bottom/><diagonal/></border>"],
        "cellStyleXfs": [xf.format(0, 0, 0) + "/>"],
        "cellXfs": [
            f"{xf.format(*ids)} {applied}>{right.get(n, '')}</xf>" for n, ids in zip(Style, cells, strict=True)
        ],
        "cellStyles": ['<cellStyle name="Normal" xfId="0" builtinId="0"/>'],
    }
    listed = "".join(f'<{name} count="{len(items)}">{"".join(items)}</{name}>' for name, items in sections.items())
    return f'<styleSheet xmlns="{MAIN}">{listed}</styleSheet>'
