"""Names from SDTM and ADaM. They are hints, and count only where the values bear them out."""

from __future__ import annotations

import re
from collections.abc import Iterable

from synpmx_frames.generate.columns.names import suggests

SUBJECT_TABLES = ("ADSL", "DM")
TRIAL_DESIGN_TABLES = ("TA", "TD", "TE", "TI", "TM", "TS", "TV")
KEYS = ("USUBJID", "SUBJID", "ID")
FIRST_DOSE = ("TRTSDTM", "TRTSDT", "RFXSTDTC", "RFSTDTC", "RANDDT")
LAST_DOSE = ("TRTEDT", "TRTEDTM", "RFXENDTC", "RFENDTC", "EOSDT")
DOSES = ("EXDOSE", "ECDOSE", "AMT", "DOSE")
BIRTH = re.compile(r"BRTH.*|.*BIRTH.*|DOB")
PARAMETER = re.compile(r"PARAM(?:CD|ETER)?|(?:..)?TEST(?:CD)?|QNAM|ANALYTE|DVID")
SPECIMEN = re.compile(r"..SPEC|PARCAT1|SPECIMEN|MATRIX|PPCAT")
VARIANT = re.compile(r"DTYPE|BASETYPE|..POS|..LAT")  # tells apart a parameter's rows at one visit
VISIT = re.compile(r"A?VISIT(?:N|NUM)?|APERIODC?")
TIME_POINT = re.compile(r"(?:A|..)TPT(?:N|NUM|REF)?|TIMEPOINT")
# Controlled terminology that only linked tables have. Its labels leave, if enough people hold them.
CONTROLLED = re.compile(
    r"RDOMAIN|IDVAR|QNAM|QLABEL|QORIG|ARMNRS|SHIFT\d|AVALC|BASEC"
    r"|(?:AE|CE|CM|DA|DS|DV|EC|EG|EX|FA|FT|IE|IS|LB|MB|MH|MI|OE|PC|PE|PP|PR|QS|RS|SC|SU|TR|TU|VS)"
    r"(?:STRESC|SPEC|TPT|STAT|BDAGNT|DECOD|ROUTE"
    r"|TESTCD|TEST|S?CAT|NRIND|POS|LOC|LAT|SEV|LLT|HLT|HLGT|SOC|CLAS|TOXGR|METHOD|ELTM|TPTREF"
    r"|(?:ST|EN)(?:RF|RTPT|TPT))"
)
# An evaluator's role may leave, and a name may not.
EVALUATOR = (
    r"(?i)^(?:(?:clinical|study|sponsor|investigator|independent|assessor|adjudication|committee"
    r"|subject|vendor|radiologist|caregiver|parent)\b ?)+$"
)
SEQUENCE = re.compile(r"(?:A|..)SEQ")
TERM = re.compile(r"(?!DS)..(?:TERM|DECOD)|CMTRT")
VERBATIM = re.compile(r"..TERM|..MODIFY|CMTRT")
DECODED = re.compile(r"(?!DS)..DECOD")
LOWEST_TERM = re.compile(r"..LLT(?:CD)?")
BODY_SYSTEM = re.compile(r"..(?:BODSYS|SOC|CLAS)")
CODED = re.compile(r"..(?:DECOD|PTCD|BODSYS|BDSYCD|(?:LLT|HLT|HLGT|SOC|CLAS)(?:CD)?)")
RESULT = re.compile(r"..(?:ORRES|STRESC|ORNRLO|ORNRHI)|AVALC")
TEXT_RESULT, NUMERIC_RESULT = re.compile(r"..STRESC"), re.compile(r"..STRESN")
START = re.compile(r"(?:A|..)STDT[CM]?|.*START.*|ONSET.*")
END = re.compile(r"(?:A|..)ENDT[CM]?|(?:.*_)?(?:END|STOP).*")
COLLECTED = re.compile(r"ADTM?|..DTC|DATE(?:TIME)?")


def named(pattern: re.Pattern[str], columns: Iterable[str]) -> list[str]:
    return [name for name in columns if suggests(pattern, name)]


def among(wanted: Iterable[str], columns: Iterable[str]) -> list[str]:
    """The columns with these names in any case, in the order of `wanted`."""
    by_capitals = {name.upper(): name for name in columns}
    return [by_capitals[name] for name in wanted if name in by_capitals]
