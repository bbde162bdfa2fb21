"""Reads field :86: of an MT940, whose layout SWIFT leaves to each bank.

| Layout             | Example                                                 |
| ------------------ | ------------------------------------------------------- |
| Numbered subfields | `166?00GUTSCHRIFT?20EREF+INV-1?21SVWZ+March?32ACME LTD` |
| Code words         | `/EREF/INV-1/NAME/ACME LTD/REMI/March`                  |
| Free text          | `ACME LTD March`                                        |
"""

import re
from typing import NamedTuple

from recon.connectors.statements.model import clean_reference

_FULL_LINE = 65  # A line of this length has been cut wherever it ran out, perhaps within a word.
_NUMBERED = re.compile(r"(?:[0-9]{3})?([?~^<>])[0-9]{2}")
_SEPA_REFERENCE = re.compile(r"EREF\+(.*?)(?=(?:[EKM]REF|CRED|DEBT|COAM|OAMT|SVWZ|ABW[AE]|IBAN|BIC|PURP)\+|MTLG:|$)")
_CODE_WORD = re.compile(
    r"/(TRTP|TRCD|IBAN|BIC|NAME|ADDR|REMI|[EKMPI]REF|MARF|CSID|CNTP|ORDP|BENM|ULT[BCD]|PURP|RTRN|ISDT|OCMT|CHGS|EXCH)/"
)


class Information(NamedTuple):
    reference: str | None
    counterparty: str | None
    description: str | None


def read_information(lines: list[str]) -> Information:
    text = "".join(lines).strip()
    if match := _NUMBERED.match(text):
        return _read_subfields(text, match[1])
    if _CODE_WORD.match(text):
        return _read_code_words(text)
    return Information(None, None, _tidy("".join(line if len(line) == _FULL_LINE else f"{line} " for line in lines)))


def _read_subfields(text: str, separator: str) -> Information:
    """Subfield 00 names the kind of entry, 20 to 29 and 60 to 63 give its purpose, and 32 and 33 the other party."""
    kind = purpose = name = ""
    pieces = re.split(rf"\{separator}([0-9]{{2}})", text)
    for number, value in zip(pieces[1::2], pieces[2::2], strict=True):
        if number == "00":
            kind = value
        elif number[0] == "2" or "60" <= number <= "63":
            purpose += value
        elif number in ("32", "33"):
            name += value
    reference = _SEPA_REFERENCE.search(purpose)
    return Information(clean_reference(reference[1] if reference else None), _tidy(name), _tidy(purpose or kind))


def _read_code_words(text: str) -> Information:
    pieces = _CODE_WORD.split(text)
    values = dict(zip(pieces[1::2], pieces[2::2], strict=True))
    _, _, party, *_ = f"{values.get('CNTP', '')}//".split("/")  # An account, a bank, a name and a town.
    name = values.get("NAME") or party or values.get("ORDP") or values.get("BENM") or ""
    remittance = re.sub(r"^(?:USTD//|STRD/\w*/)", "", values.get("REMI", "")).strip("/")
    return Information(
        clean_reference(values.get("EREF", "").strip("/")), _tidy(name.strip("/")), _tidy(remittance or text)
    )


def _tidy(text: str) -> str | None:
    return " ".join(text.split()) or None
