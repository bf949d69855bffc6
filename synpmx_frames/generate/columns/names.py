"""What a column's name suggests. Names are hints: relations are found in the values."""

import re
from functools import lru_cache

from synpmx_frames.table.recognise import WELL_KNOWN_COVARIATES, bare_name

NUMBER = r"(?:ID|IDN|N|NO|NR|NUM|NUMBER|CODE|CD)"
IDENTIFIER = re.compile(
    rf"(?:.*_)?(?:[A-Z]?ID|IDN|UUID|MRN|SSN|NHS_?{NUMBER}?|ACCESSION_?{NUMBER}?|BARCODE|..REFID"
    rf"|(?:[UR]?SUBJ|SUBJECT|PATIENT|PAT|PT|PERSON|PARTICIPANT|VOLUNTEER|ANIMAL)_?{NUMBER}?"
    rf"|(?:RAND|RANDOM|SCREEN|SCR|RECORD|CASE|CHART|HOSPITAL|SAMPLE|SPECIMEN|KIT)_?{NUMBER})"
)
PERSON = re.compile(
    rf"(?:[UR]?SUBJ|SUBJECT|PATIENT|PAT|PT|PERSON|PARTICIPANT|VOLUNTEER|ANIMAL)_?(?:{NUMBER}|NAME)?"
    r"|[A-Z]?ID|MRN|(?:FULL|FIRST|LAST|SUR)?_?NAME"
)
PEOPLE_AND_PLACES = (
    r"(?:SITE|SITEGR\d|CENTER|CENTRE|CTR|CLINIC|HOSPITAL|HOSP|INSTITUTION|INST|WARD|INV|INVESTIGATOR"
    r"|DOCTOR|PHYSICIAN|CLINICIAN|SURGEON|NURSE|OPERATOR|ANALYST|RATER|INITIALS?|SUBJINIT|SURNAME"
    r"|(?:FIRST|LAST|FULL|PAT|PATIENT|SUBJ|SUBJECT)NAME|ADDRESS|ADDR|STREET|CITY|TOWN|COUNTY"
    r"|POSTCODE|POSTAL|ZIP|PHONE|TELEPHONE|EMAIL|MRN|SSN|PATIENT|SUBJECT|U?SUBJ)"
)
STAFF = re.compile(r"(?:.*_)?(?:PI|CRA|MONITOR|PHARMACIST|CONSULTANT|TECHNICIAN|COORDINATOR)|.*_BY")
PLACE = re.compile(rf"(?:SITE|CENTER|CENTRE|CLINIC|HOSPITAL|CITY|INV|INVESTIGATOR)_?{NUMBER}?")
VERBATIM = (
    r"(?:COMMENTS?|COMM|COVAL|NOTES?|REMARKS?|VERBATIM|NARRATIVE|..TERM|..MODIFY|CMTRT|.*NAM)"
)
PRIVATE_NUMBERS = re.compile(rf"(?:.*_)?{PEOPLE_AND_PLACES}_?{NUMBER}?|(?:.*_)?RECORD_?{NUMBER}")
PRIVATE_TEXT = re.compile(
    rf"(?:.*_)?(?:{PEOPLE_AND_PLACES}(?:{NUMBER}|NAME)?|{VERBATIM})\d*(?:_.*)?"
)
ARM = re.compile(
    r"(?:ACT)?ARM(?:CD|N)?|TRT(?:\d\d)?(?:[PA]N?|N|C|ACT|CD|GRP|SEQ[PA]N?)?|TREAT(?:MENT)?|COHORT[CN]?"
    r"|DOSE_?(?:GROUP|GRP|LEVEL)|REGIMEN|STUDY_?(?:ID|IDN|N|NO)?|SEQ|SEQUENCE"
)
HARMLESS = re.compile(
    rf"{ARM.pattern}|(?:PROJID|PROTOCOL|PART|PHASE|EPOCH|A?PERIOD|CYCLE|OCC|OCCASION|DOMAIN|DRUG"
    r"|ANALYTE|COMPOUND|MATRIX|SPECIMEN|ENDPOINT|BIOMARKER|PARAM|PARAMETER|PARCAT\d|DTYPE|BASETYPE"
    r"|FORM|FORMULATION|ROUTE|FOOD|FED|FASTED|DOSE[AP]?|FREQ|A?VISIT|ATPT|ATPTREF|TIMEPOINT|DVID"
    r"|YTYPE|CMT|EVID|MDV|CENS|BLQ|BQL|FLAG|C|SEX|GENDER|A?RACE|ETHNIC|ETHNICITY|COUNTRY|REGION\d?"
    r"|TEST|SRCDOM|SRCVAR|EO[ST]STT|DCSREAS|DCTREAS|DTHDOM|EVNTDESC|CNSDTDSC|A?TOXGR|[AB]NRIND)"
    r"_?(?:CD|C|N|L|CODE|NAME|LABEL)?"
    r"|(?:.*_)?(?:UNITS?|FLAG)|.*(?:UNITS?|FL|DTF|TMF|GR\d|CAT\d)|(?:AGE|RACE|BMI|WT)_?(?:GR|GRP|GROUP|CAT)"
    r"|(?:AGE|AVAL|DOSE|DOS|DV|AMT|TIME|EVENT|CONC|RREL|FREL|[FR]RLT|ADUR|..DOS|..ORRES|..STRES|.*BL)U"
    r"|(?:A|AE)(?:SEV|REL)|AE(?:SER|OUT|ACN|TOXGR|LLT|HLT|HLGT|SOC)|EXTRT"
    r"|(?:AE|CM|DS|EG|EX|LB|MH|PC|PP|VS)(?:DECOD|BODSYS|TESTCD|TEST|S?CAT|SPEC|TPT|ROUTE|DOSFRM|DOSFRQ|STAT)"
)
REASON = re.compile(r".*(?:REAS|DESC|DSC|FLAG|FL)")  # harmless, but open to a remark
ENDPOINT = re.compile(
    r"OUTEQ|PARAM(?:CD|N|ETER)?|..SPEC|..TEST(?:CD)?|ANALYTE|BIOMARKER|MARKER|ENDPOINT|MATRIX"
    r"|SPECIMEN|COMPOUND|ASSAY|VARIABLE|MEASURE|OUTCOME|(?:DV|OBS)_?(?:TYPE|NAME)|TYPE|NAME|FLAG|.*UNITS?"
)
OCCASION = re.compile(r"A?PERIOD|PERIODN|PER|OCC\w*")
BLQ = re.compile(r"(?:.*_)?(?:BLQ|BQL|BLOQ|BLLOQ|CENS|CENSORED)_?(?:FL|FN|FLAG|N)?")
LLOQ = re.compile(r"(?:A|PC)?L?LOQ")
COVARIATE = re.compile("|".join(WELL_KNOWN_COVARIATES.split()))
DATE = re.compile(r".*(?:DT|DTM|DATE|DATETIME)|DATE_.*|DOB|DOD")
DERIVED = re.compile(r"(?:BMI|BSA|CRCL|CLCR|E?GFR|LBM|LBW|FFM|IBW|LN|LOG).*")
MIN_STEM = 3


@lru_cache(maxsize=4096)
def words_of(column: str) -> str:
    """In capitals, with _ between the words: patientName and "Patient name" are PATIENT_NAME."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z][a-z])", " ", column)
    return re.sub(r"[\W_]+", "_", bare_name(spaced)).strip("_")


def suggests(pattern: re.Pattern[str], column: str) -> bool:
    return bool(pattern.fullmatch(words_of(column)))


def is_private(column: str, is_text: bool) -> bool:
    """Whether it is named for people, places or verbatim text. HOSPITAL_DAYS is a measurement."""
    if not is_text:
        return suggests(PRIVATE_NUMBERS, column)
    is_name = "NAME" in words_of(column).split("_") and not suggests(HARMLESS, column)
    return is_name or suggests(PRIVATE_TEXT, column)


def are_related(first: str, second: str) -> bool:
    """Whether one name is the other with a short ending, or both end a stem: SEXN and SEXC."""
    short, long = sorted((words_of(first), words_of(second)), key=len)
    if len(short) < MIN_STEM or long[-1].isdigit() or "(" in first[:1] + second[:1]:
        return False
    return long.startswith(short) or (
        short[:-1] == long[:-1] and {short[-1], long[-1]} == set("CN")
    )


def is_verbatim(column: str) -> bool:
    return bool(re.fullmatch(rf"(?:.*_)?{VERBATIM}\d*(?:_.*)?", words_of(column)))
