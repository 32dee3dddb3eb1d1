import json

import numpy as np
import pytest

from tmpinn.surrogate import InputError, System

TABLES = {"outputs": {"DV": "A/V"}, "parameters": {"V": (1, 9), "F": (0, 1)}, "initial": {"gut": 0, "A": 0}}
ORAL = System({"gut": "-gut", "A": "gut - A"}, doses={"gut": "F*AMT", "A": "AMT"}, **TABLES)
BOLUS = ORAL.replace(doses={"A": "AMT"})
NONMEM = """#ID TIME AMT CMT RATE ADDL II EVID MDV DV
1 0 100 1 . 3 0.1 1 1 0
1 0.2 . 2 . . . 0 0 5
1 0.25 50 2 25 . . 1 1 .
1 0.27 0 2 0 0 0 0 1 0
2 0 70 1 . . . 1 1 0
2 1 . 2 . . . 0 0 <0.5
"""


def doses(records):
    rows, entries = np.nonzero(records.dosed)
    return list(
        zip(records.clock[rows], entries, records.columns["AMT"][rows], records.infusion_rate[rows], strict=True)
    )


def test_nonmem_rows_become_doses_and_measurements(read):
    dataset = read(NONMEM, ORAL, "ID")
    records = dataset.records
    assert doses(records) == [(0, 0, 100, 0), (0.1, 0, 100, 0), (0.2, 0, 100, 0), (0.25, 1, 50, 25), (0, 0, 70, 0)]
    assert records.observations.tolist() == [1, 1] and records.censoring[-1] == -1 and records.measured[-1] == 0.5
    trough = np.flatnonzero(records.measured[:, 0] == 5)[0]
    assert records.dosed[trough + 1, 0] and records.clock[trough + 1] == 0.2
    assert doses(dataset.planned.take(np.array([0])))[-1] == (pytest.approx(0.3), 0, 100, 0)


def test_a_group_written_as_a_table_reads_back_the_same(read):
    dataset = read(NONMEM, ORAL, "ID", steady_start=True)
    for group in range(2):
        again = read(json.loads(json.dumps(dataset.table(group), allow_nan=False)), ORAL).records
        first = dataset.planned.take(np.array([group]))
        assert doses(again) == doses(first) and again.clock[0] == -np.inf
        for name in "clock", "measured", "censoring":
            np.testing.assert_array_equal(getattr(again, name), getattr(first, name))


def test_without_flags_a_zero_beside_a_dose_is_a_placeholder(read):
    records = read("t,AMT,DV\n0,100,0\n1,0,4\n2,100,\n3,,0\n", BOLUS).records
    assert [dose[0] for dose in doses(records)] == [0, 2] and records.observations == [2]


def test_a_weight_beside_an_amount_is_held(read):
    records = read("t,AMT,WT,DV\n0,2,70,\n1,,,4\n2,3,,\n", BOLUS.replace(doses={"A": "AMT*WT"})).records
    assert (records.columns["AMT"] * records.columns["WT"]).tolist() == [140, 0, 210]


def test_dvid_says_which_output_was_measured(read):
    system = BOLUS.replace(outputs={"c": "A/V", "effect": "A"})
    dataset = read("TIME,AMT,DVID,DV\n0,9,0,0\n1,0,1,4\n1,0,2,7\n", system)
    assert dataset.outputs == ("c", "effect") and np.nansum(dataset.records.measured, axis=0).tolist() == [4, 7]


@pytest.mark.parametrize(
    ("text", "system", "message"),
    [
        ("t,AMT,SS,II,DV\n0,9,1,12,\n1,0,0,0,4\n", BOLUS, "line 2: SS is not supported"),
        ("t,AMT,EVID,DV\n0,9,4,\n1,0,0,4\n", BOLUS, "EVID above 2"),
        ("t,AMT,EVID,DV\n0,,1,\n1,0,0,4\n", BOLUS, "AMT is empty"),
        ("t,AMT,RATE,DV\n0,9,-2,\n1,0,0,4\n", BOLUS, "RATE of -1 or -2"),
        ("t,AMT,RATE,DV\n0,9,3,\n1,0,0,4\n", BOLUS.replace(doses={"A": "AMT/V"}), "RATE is an amount"),
        ("t,AMT,ADDL,DV\n0,9,2,\n1,0,0,4\n", BOLUS, "needs II"),
        ("t,AMT,CMT,DV\n0,9,1,\n1,0,2,4\n", BOLUS, "CMT 1 is the state gut"),
        ("t,AMT,CMT,DV\n0,9,2,\n1,0,2,4\n1,0,3,4\n", BOLUS, "CMT 2 and 3"),
        ("t,AMT,BLQ,DV\n0,9,0,\n1,0,1,0\n", BOLUS, "BLQ"),
        ("t,AMT,DV\n0,9,3\n1,0,2\n", BOLUS, "before or after this dose"),
        ("ID,t,AMT,DV\n1,0,9,\n1,1,0,4\n2,0,9,\n", BOLUS, "--group ID"),
        ("t,AMT,DV\n0,9,\n1,0,4\n2,9,\n", BOLUS.replace(doses={}, initial={"A": "AMT"}), r"line 3.*\[doses\]"),
        ("t,D,DV\n0,9,\n1,,4\n2,9,\n3,,4\n", BOLUS.replace(doses={}, initial={"A": "D"}), r"line 4.*\[doses\]"),
        ("t,AMT,DV\n0,9,\n1,0,4\n2,9,\n", BOLUS.replace(doses={}), r"line 4.*\[doses\]"),
        ("t,sd,AMT,DV\n0,,9,\n1,1,0,4\n2,,0,3\n", BOLUS.replace(noise={"DV": "normal(sd)"}), "line 4.*sd is empty"),
    ],
)
def test_what_would_be_lost_or_misread_is_refused(read, text, system, message):
    with pytest.raises(InputError, match=message):
        read(text, system)


def test_a_start_given_once_for_each_group_is_no_later_dose(read):
    system = BOLUS.replace(doses={}, initial={"A": "dose"})
    records = read("id,t,dose,DV\na,0,9,\na,1,,4\nb,0,5,\nb,1,,2\n", system, "id").records
    assert records.columns["dose"][records.offsets[:-1]].tolist() == [9, 5]


def test_added_rows_carry_inputs_but_no_dose_or_measurement(read):
    system = System({"x": "u - x"}, inputs={"u": (0, 9)}, doses={"x": "AMT"})
    data = {"id": [1, 1, 1, 2, 2], "t": [0, 1, 4, 0, 2], "u": [0, None, 8, 1, 3], "AMT": [0, 5, 0, 0, 0]}
    records = read(data, system, "id", linear=True, fitting=False).records
    assert records.inputs[:, 0].tolist() == [0, 2, 8, 1, 3]
    longer, rows = records.with_times(np.array([5, 1, 0.5]))
    assert longer.clock[rows].tolist() == [[5, 1, 0.5]] * 2 and longer.inputs[rows, 0].tolist() == [
        [8, 2, 1],
        [3, 2, 1.5],
    ]
    assert longer.dosed.sum() == 1 and longer.dosed[rows[0, 1] - 1] and longer.offsets.tolist() == [0, 6, 11]
    finer = records.refined(1.0)
    assert finer.clock.tolist() == [0, 1, 2, 3, 4, 0, 1, 2] and finer.inputs[:, 0].tolist() == [0, 2, 4, 6, 8, 1, 2, 3]


def test_rows_at_rest(read):
    records = read("t,x\ninf,3\n1,2\ninf,4\n", steady_start=True, t0=0).records
    assert records.clock.tolist() == [-np.inf, 0, 1, np.inf, np.inf]
    assert records.duration.tolist() == [np.inf, 1, np.inf, 0, 0]


def test_a_group_needs_no_errors_for_an_output_that_it_does_not_measure(read):
    system = System({"x": "-x", "y": "-y"}, noise={"x": "normal(sd)", "y": "normal(1)"})
    dataset = read("id,t,x,sd,y\na,0,1,0.5,\nb,0,,,2\n", system, "id")
    assert dataset.labels == ["a", "b"] and dataset.records.columns["sd"][0] == 0.5
