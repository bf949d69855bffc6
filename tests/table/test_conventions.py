"""Headings and row conventions of Monolix, Pmetrics and CDISC, on frames from anywhere."""

import pytest
from event_tables import cells, table
from public_inputs import three_arms

import synpmx_frames as spx
from synpmx_frames.privacy.people import read_people
from synpmx_frames.privacy.reading import open_confidential
from synpmx_frames.table.metadata import Metadata


@pytest.mark.parametrize(
    ("role", "heading"),
    [
        ("id", "CID"),
        ("id", "Patient ID"),
        ("dv", "Concentration [ng/ml]"),
        ("dv", "Concentration..ng.ml."),
        ("dv", "CP"),
        ("dur", "Infusion Duration"),
        ("dur", "InfusionDuration"),
        ("rate", "infusion.rate"),
        ("addl", "Additional Doses"),
        ("ii", "Interdose Interval"),
        ("ss", "Steady-State"),
        ("dvid", "Observation ID"),
    ],
)
def test_other_tools_headings_are_recognised(make, role, heading):
    names = {"id": "ID", "time": "TIME", "dv": "DV", role: heading}
    found = getattr(make({name: [1] for name in names.values()}).pmx.roles, role)
    assert found in (heading, (heading,))


def test_all_missing_roles_are_named_at_once(make):
    with pytest.raises(spx.RoleError, match=r"'id'.*'time'.*'dv'.*id=\.\.\., time=\.\.\., dv="):
        make({"a": [1]}).pmx.doses()


def test_pmetrics(make):
    rows = "ID TIME DOSE INPUT OUT OUTEQ\n1 0 9 1 . .\n1 1 . . -99 1\n1 2 . . 4 2"
    frame = make(table(rows))
    assert frame.pmx.roles.columns() == ["ID", "TIME", "OUT", "DOSE", "INPUT", "OUTEQ"]
    assert cells(frame.pmx.observations(), "OUT") == [4]
    assert make(table(rows.replace("OUT ", "DV "))).pmx.roles.cmt is None


def test_the_doses_of_adpc_are_rows_of_a_parameter(make):
    frame = make(table("USUBJID AFRLT PARAMCD AVAL\na 0 DOSE 54\na 1 XAN 2\na 24 DOSE 81"))
    assert cells(frame.pmx.observations(), "AVAL") == [2]
    assert cells(frame.pmx.subjects(), "n_doses", "total_amount") == [(2, 135)]
    assert len(frame.pmx.check()) == 0


@pytest.mark.parametrize(("name", "no", "yes"), [("EXCLF", 0, 1), ("EXCLFL", ".", "Y")])
def test_rows_flagged_for_exclusion_are_no_observations(make, name, no, yes):
    frame = make(table(f"ID TIME DV {name}\n1 0 2 {no}\n1 1 3 {yes}"))
    assert cells(frame.pmx.observations(), "DV") == [2]
    assert cells(frame.pmx.with_roles(ignored=None).pmx.observations(), "DV") == [2, 3]


def test_labels_and_codes_are_stored_only_where_there_are_any():
    assert "labels" not in Metadata().to_json()
    described = Metadata(labels={"WT": "Weight"}, codes={"SEX": {"M": 2}})
    assert Metadata.from_json(described.to_json()) == described


@pytest.mark.parametrize(
    "rows",
    [
        "USUBJID AFRLT PARAMCD AVAL EXCLF\na 0 DOSE 54 0\na 1 XAN 9 1\na 2 XAN 4 0",
        "ID TIME DOSE OUT\n1 0 54 .\n1 1 . -99\n1 2 . 4",
    ],
)
def test_the_private_engines_follow_the_same_conventions(make, rows):
    people = read_people(open_confidential(make(table(rows))), three_arms(), {}, [], [])
    assert (list(people.doses.amount), list(people.samples.dv)) == ([54], [4])
