"""Names from SDTM and ADaM. They are hints, and count only where the values bear them out."""

import re
from collections.abc import Iterable

import polars as pl

from synpmx_frames.generate.columns.labels import TITLE
from synpmx_frames.generate.columns.names import suggests

SUBJECT_TABLES = ("ADSL", "DM")
TRIAL_DESIGN_TABLES = ("TA", "TD", "TE", "TI", "TM", "TS", "TV", "TX")
# A table with one of these may have rows about a cage of animals, or about a whole table.
OTHER_OWNERS = ("POOLID", "RDOMAIN")
KEYS = ("USUBJID", "SUBJID", "ID")
FIRST_DOSE = ("TRTSDTM", "TRTSDT", "RFXSTDTC", "RFSTDTC", "RANDDT")
LAST_DOSE = ("TRTEDT", "TRTEDTM", "RFXENDTC", "RFENDTC", "EOSDT")
DOSES = ("EXDOSE", "ECDOSE", "AMT", "DOSE")
BIRTH = re.compile(r"BRTH.*|.*BIRTH.*|DOB")
PARAMETER = re.compile(r"PARAM(?:CD|ETER)?|(?:..)?TEST(?:CD)?|QNAM|ANALYTE|DVID")
SPECIMEN = re.compile(r"..SPEC|PARCAT1|SPECIMEN|MATRIX|PPCAT")
VARIANT = re.compile(r"DTYPE|BASETYPE|..POS|..LAT")  # tells apart a parameter's rows at one visit
VISIT = re.compile(r"A?VISIT(?:N|NUM)?|APERIODC?|ETCD")
TIME_POINT = re.compile(r"(?:A|..)TPT(?:N|NUM|REF)?|TIMEPOINT")
STUDY_DAY = re.compile(r"VISITDY|..(?:NOM|ST|EN)?DY")
# Controlled terminology that only linked tables have. Its labels leave, if enough people hold them.
CONTROLLED = (
    r"RDOMAIN|IDVAR|QNAM|QLABEL|QORIG|RELTYPE|ARMNRS|ETCD|ELEMENT|SETCD|SPECIES|STRAIN|ATPT"
    r"|SHIFT\d|AVALC|BASEC"
)
DOMAINS = "AE|CE|CM|DA|DS|DV|EC|EG|EX|FA|FT|IE|IS|LB|MB|MH|MI|OE|PC|PE|PP|PR|QS|RS|SC|SU|TR|TU|VS"
AFTER_DOMAIN = (
    r"STRESC|SPEC|TPT|STAT|BDAGNT|DECOD|ROUTE|TESTCD|TEST|S?CAT|RESCAT|NRIND|POS|LOC|LAT|DIR|SEV"
    r"|LLT|HLT|HLGT|SOC|CLAS|TOXGR|METHOD|ELTM|TPTREF|(?:ST|EN)(?:RF|RTPT|TPT)"
)
# An evaluator's role may leave, and a name may not.
EVALUATOR = (
    r"(?i)^(?:(?:clinical|study|sponsor|investigator|independent|assessor|adjudication|committee"
    r"|subject|vendor|radiologist|caregiver|parent)\b ?)+$"
)
SEQUENCE = re.compile(r"(?:A|..)SEQ")
TERM = re.compile(r"(?!DS)..(?:TERM|DECOD)|CMTRT")
VERBATIM = re.compile(r"..TERM|..MODIFY|CMTRT")
DECODED = re.compile(r"..DECOD")
LOWEST_TERM = re.compile(r"..LLT(?:CD)?")
BODY_SYSTEM = re.compile(r"..(?:BODSYS|SOC|CLAS)|DSCAT")
CODED = re.compile(r"..(?:DECOD|PTCD|BODSYS|BDSYCD|(?:LLT|HLT|HLGT|SOC|CLAS)(?:CD)?)|DSCAT")
WORDING = re.compile(f"{CODED.pattern}|{VERBATIM.pattern}")
RESULT = re.compile(r"..(?:ORRES|STRESC|ORNRLO|ORNRHI)|AVALC")
VALUE = re.compile(r"AVAL|..STRESN|VALUE|RESULT|DV")
REPORTED, STANDARD = re.compile(f"{VERBATIM.pattern}|..ORRES"), re.compile(r"..(?:DECOD|STRESC)")
ORIGINAL_RESULT = re.compile(r"..ORRES")
TEXT_RESULT, NUMERIC_RESULT = re.compile(r"..STRESC"), re.compile(r"..STRESN")
START = re.compile(r"(?:A|..)STDT[CM]?|.*START.*|ONSET.*")
END = re.compile(r"(?:A|..)ENDT[CM]?|(?:.*_)?(?:END|STOP).*")
COLLECTED = re.compile(r"ADTM?|..DTC|DATE(?:TIME)?")


def named(pattern: re.Pattern[str], columns: Iterable[str]) -> list[str]:
    return [name for name in columns if suggests(pattern, name)]


def controlled(table: pl.DataFrame) -> list[str]:
    """A table's own domain is known by its sequence number: BWSEQ makes BWTEST a test's name.

    A result can be anything, so a column that names a Dr or a Mrs is no terminology.
    """
    columns = [c.name for c in table if c.dtype != pl.String or not c.str.contains(TITLE).any()]
    own = (re.escape(name.upper()[:2]) for name in named(re.compile("..SEQ"), columns))
    domains = "|".join([DOMAINS, *own])
    return named(re.compile(f"{CONTROLLED}|(?:{domains})(?:{AFTER_DOMAIN})"), columns)


def among(wanted: Iterable[str], columns: Iterable[str]) -> list[str]:
    """The columns with these names in any case, in the order of `wanted`."""
    by_capitals = {name.upper(): name for name in columns}
    return [by_capitals[name] for name in wanted if name in by_capitals]
