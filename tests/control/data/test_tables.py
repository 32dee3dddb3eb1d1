import copy
import datetime
import pickle

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tmpinn.control.data.cells import to_numbers
from tmpinn.control.data.schedule import read_schedule
from tmpinn.surrogate import InputError, System

HALVING = [(0, 80), (1, 40), (2, 20)]


def pairs(dataset):
    records = dataset.records
    rows = np.isfinite(records.measured[:, 0])
    return list(zip(records.clock[rows].tolist(), records.measured[rows, 0].tolist(), strict=True))


def timed(heading, *cells):
    return f"{heading},x\n" + "".join(f"{cell},{x}\n" for cell, (_, x) in zip(cells, HALVING, strict=True))


ORDINARY = {
    "European": "\ufeffsep=;\r\nTime (d);X\r\n0,0;80,0\r\n1,0;40\r\n2,0;20\r\n",
    "title, comment and tabs": "Culture 7\n\n# counted daily\nT\tx\n0\t80\n1\t40\n\n2\t20\n\n",
    "prose": "Sample: dye\nThe column x is absorbance and t is time\n\nx t\n80 0\n40 1\n20 2\n",
    "settings above": "Date,2021-06-15\nTime,12:30\nMode,Absorbance\n\nTime [s],Temp,x\n0,30,80\n1,30,40\n2,30,20\n",
    "settings below": "Read,Time [s],x\n1,0,80\n2,1,40\n3,2,20\n\nShaking,Orbital,\nAmplitude,2,mm\nGain,100,\n",
    "an end time": "t,x\n0,80\n1,40\n2,20\n\nEnd Time:,2021-06-15 12:00\n",
    "a total": "t,x\n0,80\n1,40\n2,20\nTotal,140\n",
    "units": "time,x\nh,mg/L\n0,80\n1,40\n2,20\n",
    "savetxt": "# t x\n0.0e+00 8.0e+01\n1.0e+00 4.0e+01\n2.0e+00 2.0e+01\n",
    "R": '"t" "x"\n"1" 0 80\n"2" 1 40\n"3" 2 20\n',
    "Markdown": "| t | x |\n|---|--:|\n| 0 | 80 |\n| 1 | 40 |\n| 2 | 20 |\n",
    "two files joined": "t,x\n0,80\nt,x\n1,40\n2,20\n",
    "labels with #": "id,t,x\n#1,0,80\n#1,1,40\n#1,2,20\n",
    "reversed, with remarks": 'x,t,note\n20,2,"a, b"\n40,1,"two\nlines"\n80,0,\n',
    "gaps": "t,x\n0,80\n,\n0.5,NA\n1,40\n2,20\n3,\n4,#N/A\n",
    "a temperature": "day,T (°C),x\n0,20.1,80\n1,23.5,40\n2,20.8,20\n",
    "a bare temperature": "T,hours,x\n20.1,0,80\n23.5,1,40\n20.8,2,20\n",
    "long": "name,time,value\nx,0,80\nother,-1,1\nx,1,40\nx,2,20\nother,1,3\n",
    "long, with units": "Time;Sensor;Reading;Unit\n0;X;80;mg\n1;X;40,0;mg\n1;pH;7,1;\n2;X;20;mg\n",
    "elapsed days beside dates": timed("date,time", "2020-01-01,0", "2020-01-02,1", "2020-01-03,2"),
    "no dashes": timed("date", 20200131, 20200201, 20200202),
    "day first": timed("Date", "31.01.2020", "01.02.2020", "02.02.2020"),
    "month first": timed("Date", "1/31/20 9:00 PM", "2/1/20 9:00 PM", "2/2/20 9:00 PM"),
    "month names": timed("date", "31 Jan 2020", "1 Feb 2020", "2 February 2020"),
    "short month names": timed("date", "31-Jan-20", "01-Feb-20", "02-Feb-20"),
    "summer time": timed("timestamp", "2021-03-27T12:00+01:00", "2021-03-28T13:00+02:00", "2021-03-29T11:00Z"),
    "another word for date": timed("Datum,Time", "13.01.2020,09:00", "14.01.2020,09:00", "15.01.2020,09:00"),
    "a footnote": "t,x\n,mg\n0,80\n1,40\n2,20\n1) measured twice\n",
    "date and clock": timed("Date,Time", "2021-06-15,09:00", "2021-06-16,09:00", "2021-06-17,09:00"),
}


@pytest.mark.parametrize("name", ORDINARY)
def test_a_file_as_people_save_it_gives_the_clean_rows(read, name):
    dataset = read(ORDINARY[name])
    assert pairs(dataset) == HALVING and dataset.reading.rows_used == 3 and dataset.records.clock[0] == 0


@pytest.mark.parametrize(
    ("text", "options", "times"),
    [
        (timed("Time", "9:00:00", "9:30:00", "10:00:00"), {"time_unit": "h"}, [9, 9.5, 10]),
        (timed("Time", "11:30 am", "12:00 PM", "1 pm"), {"time_unit": "h"}, [11.5, 12, 13]),
        (timed("Time", "0:00:00", "12:00:00", "36:00:00"), {"time_unit": "day"}, [0, 0.5, 1.5]),
        (timed("Time (mm:ss)", "00:00", "01:30", "75:00"), {"time_unit": "s"}, [0, 90, 4500]),
        (timed("t", "0", "1h30min", '"2,5 h"'), {"time_unit": "min"}, [0, 90, 150]),
        (timed("Time [s]", 0, 30, 60), {"time_unit": "min"}, [0, 0.5, 1]),
        (timed("Day,Time", "0,23:00", "1,01:00", "1,02:00"), {"time_unit": "h"}, [23, 25, 26]),
        (
            timed("a,b", "2020-01-01,23:00", "2020-01-02,1:00", "2020-01-02,2:00"),
            {"columns": {"t": ["a", "b"]}, "time_unit": "h"},
            [0, 2, 3],
        ),
        (timed("date", "20-01-30", "20-01-31", "20-02-01"), {"dates": "year-first"}, [0, 1, 2]),
        (timed("date", "01/02/2020", "02/02/2020", "01/03/2020"), {"dates": "day-first"}, [0, 1, 29]),
        ({"t": pd.to_timedelta([0, 30, 60], "min"), "x": [80, 40, 20]}, {"time_unit": "h"}, [0, 0.5, 1]),
        ({"date": [20200228, 20200229, 20200301], "x": [80, 40, 20]}, {}, [0, 1, 2]),
        (pd.DataFrame({"x": [80, 40, 20]}, pd.date_range("2020-01-01", periods=3)), {"time_unit": "h"}, [0, 24, 48]),
    ],
)
def test_times_count_in_the_asked_unit(read, text, options, times):
    assert pairs(read(text, **options)) == list(zip(times, [80, 40, 20], strict=True))


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("t,x\nO,n.d.\n1,40\n2,20\n", {}, "line 2"),
        ("t,x\n0,80\n1,40\n2O,20\n", {}, "line 4"),
        ("t,x\n0,80\n1,40\nZ,20\n", {}, "line 4"),
        ("t,x\n0,80\n1,40\n\n2,n.d.\n", {}, "line 5"),
        ("t,x\n0,80\n\nSecond run\n0,40\n", {}, "line 4"),
        ('t,x,note\n0,80,"5 inch\n1,40,\n2,20,\n', {}, "quotation mark"),
        ("t,x\n0,80\n1,-999.99\n2,20\n", {}, "line 3.*--missing -999.99"),
        ("t,x\n0,80\n1,9999\n2,20\n", {}, "--missing 9999"),
        ("t,x\n0,80\n1,40,5\n", {}, "3 fields"),
        ("t;x\n0;1.234\n1;2.345\n", {}, "--decimal"),
        ("t\tx\n0\t1,234\n1\t2,345\n", {}, "--decimal"),
        (timed("date", "31 Jan 2020", "01/02/2020", "2 Feb 2020"), {}, "line 3"),
        (timed("time", "0900", "0930", "1000"), {}, "clock time"),
        (timed("Date,Time", "2020-01-01,0:00:00", "2020-01-01,5:00:00", "2020-01-02,10:00:00"), {}, "hour of the date"),
        ("t;x\n0;1,5\n1;2.5\n", {}, "one mark"),
        ("t,x\n0,80\n1,40²\n", {}, "not a number"),
        ("t,x\n0,80\n1,<LOQ\n", {}, "not a number"),
        ("t,x\n0,80\n,40\n2,20\n", {}, "line 3 has values and no time"),
        ("t,x (mg),x (mol)\n0,1,2\n", {}, "could each be x"),
        ("Zeit,T,x\n0,20,80\n1,21,40\n2,22,20\n", {}, "no column for the time"),
        ("T (°C),x\n20,80\n21,40\n", {}, "no column for the time"),
        ("name,time,a,b\nx,0,1,2\nx,1,2,3\n", {}, "--column value="),
        (timed("date,time", "2020-01-01,9", "2020-01-02,10", "2020-01-03,8"), {}, "hour of the date"),
        (timed("date,time", "2020-01-01,9", "2020-01-01,15", "2020-01-02,16"), {}, "hour of the date"),
        (timed("date", "20-01-30", "20-01-31", "20-02-01"), {}, "year-first"),
        (timed("date", "01/02/2020", "02/02/2020", "03/02/2020"), {}, "day-first or month-first"),
        (timed("date", "13/01/2020", "01/14/2020", "15/01/2020"), {}, "line 3"),
        (timed("date", "Jan 30", "Jan 31", "Feb 1"), {}, "year-month-day"),
        (timed("date", 200130, 200131, 200201), {}, "year-month-day"),
        (timed("Time", "9:00", "9:30", "10:00"), {}, "--time-unit"),
        (timed("Time", "00:00", "00:30", "01:00"), {"time_unit": "s"}, "m:ss"),
        (timed("Time", "23:00", "23:30", "0:15"), {"time_unit": "h"}, "line 4.*next day"),
        (timed("Time", "9:00", "9:30", "10:00"), {"time_unit": "h", "t0": 0}, "midnight"),
        (timed("t", "1 h", "90", "2 h"), {"time_unit": "h"}, "line 3"),
        (timed("year", 1, 2, 3), {"time_unit": "day"}, "no fixed length"),
    ],
)
def test_what_is_doubtful_is_refused_with_its_place_and_cause(read, text, options, message):
    with pytest.raises(InputError, match=message):
        read(text, **options)


def test_every_line_that_is_left_out_is_reported(read):
    text = "Run 7\ndate,x\n(day),(mg)\n2020-01-31,80\n# 2020-02-01,41\n2020-02-02,-999\n2020-02-03,10\nMean,45\n"
    reading = read(text, missing=-999).reading
    assert (reading.time_column, reading.time_unit, reading.start) == ("date [day]", "day", "2020-01-31")
    assert (reading.rows, reading.rows_used) == (3, 2)
    assert all(f"line {number} (" in str(reading) for number in (1, 3, 5, 6, 8))


def test_codes_for_missing_values(read):
    text = "t;x\n-1;80\n0;-1,0\n1;n.d.\n2;20\n"
    assert pairs(read(text, missing=[-1, "N.D."])) == [(-1, 80), (2, 20)]
    assert pairs(read("t,x\n0,999\n1,400\n2,150\n"))[0] == (0, 999)
    assert pairs(read("t,x\n0,-999\n1,4\n", missing="none"))[0] == (0, -999)


def test_repeated_columns_are_replicates(read):
    expected = [(0, 100), (0, 104), (1, 37)]
    assert pairs(read("t,a,b\n0,100,104\n1,,37\n", columns={"x": ["a", "b"]})) == expected
    assert pairs(read("t,x,x\n0,100,104\n1,,37\n")) == expected


def test_names_that_differ_only_in_case_keep_their_own_columns(read):
    system = System({"T": "-T", "s": "-s", "S": "-S"})
    dataset = read("S (g),t (s),T (K),s (g)\n1,2,3,4\n", system)
    assert dataset.records.clock.tolist() == [2] and dataset.records.measured.tolist() == [[3, 4, 1]]


def test_inputs_in_a_long_table_count_from_their_own_time(read):
    system = System({"x": "u - x"}, inputs={"u": (0, 9)})
    records = read("t,tag,value\n0,x,1\n0,u,5\n1,x,2\n1,u,7\n2,x,3\n", system).records
    assert records.inputs[np.isfinite(records.measured[:, 0]), 0].tolist() == [5, 7, 7]


def test_a_workbook_with_a_cover_sheet_and_typed_cells(read, tmp_path):
    book = openpyxl.Workbook()
    book.active.append(["Measured by", "A. N. Other"])
    sheet = book.create_sheet("Results")
    sheet.append([None, "Time", "x"])
    for hours, x in ((0, 80), (12, 40), (36, 20)):
        sheet.append([None, datetime.timedelta(hours=hours), x])
    book.save(tmp_path / "plate.xlsx")
    assert pairs(read(tmp_path / "plate.xlsx", time_unit="h")) == [(0, 80), (12, 40), (36, 20)]


@settings(max_examples=100, derandomize=True, deadline=None)
@given(st.integers(-(10**12), 10**12), st.sampled_from([".,", ",.", ", ", ".'", ",\u202f"]))
def test_a_number_reads_the_same_in_every_locale(hundredths, marks):
    cell = f"{hundredths / 100:,.2f}".translate(str.maketrans(".,", marks))
    assert to_numbers([cell], marks[0]) == [hundredths / 100]


def test_a_schedule_holds_its_values():
    schedule = read_schedule(
        {"time": [0.3, 0, 2], "price": [5, 1, None], "goal": [None, 40, 45]}, ["goal", "price", "w"]
    )
    values = schedule.at(np.array([-1, 0.1, 0.7 - 0.4, 9]))
    assert {name: v.tolist() for name, v in values.items()} == {"goal": [40, 40, 40, 45], "price": [1, 1, 5, 5]}


def test_a_dataset_survives_copying(read):
    dataset = read(ORDINARY["no dashes"])
    for twin in copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset)):
        assert pairs(twin) == HALVING and twin.reading == dataset.reading
