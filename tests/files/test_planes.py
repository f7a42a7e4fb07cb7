"""Folders of planes get the right arrangement, or a refusal that shows what was understood."""

import itertools
import math
import random
from datetime import date, timedelta
from pathlib import Path

import numpy as np
import pytest
import tifffile
from hypothesis import given, settings
from hypothesis import strategies as st

import sparsenb
from sparsenb import InputError
from sparsenb.io.plane_names import arrange
from tests.files.helpers import noisy
from tests.files.instruments import link, ome_image, write_ome


def arranged(names):
    """The stacks of names that are given shuffled."""
    shuffled = random.Random(0).sample(names, len(names))
    return [(s.name, s.letters, s.counts, [shuffled[at] for at in s.members]) for s in arrange(shuffled)]


@pytest.mark.parametrize(
    ("names", "letters"),
    [
        ("z0.0 z0.25 z0.5 z0.75 z1.0", "Z"),
        ("z0 z0.5 z1 z1.5", "Z"),
        ("z0,5 z1,0 z1,5 z2,0", "Z"),
        ("z0p0 z0p5 z1p0 z1p5", "Z"),
        ("z0.00um z0.33um z0.67um z1.00um", "Z"),
        ("z_-50 z_-40 z_-30", "Z"),
        ("z-1.0 z-0.5 z0.0 z+0.5", "Z"),
        ("-2 -1 0 1", "?"),
        ("z-9 z-10 z-11", "Z"),
        ("scan1.8 scan1.9 scan1.10 scan1.11", "?"),
        ("img.009 img.010 img.011", "?"),
        ("30-11-2023 15-12-2023 31-12-2023 02-01-2024", "T"),
        ("a_11.30.2023 a_12.15.2023 a_1.2.2024", "T"),
        ("a-30112023 a-15122023 a-02012024", "T"),
        ("2023-12-31 2024-01-02 2024-02-01", "T"),
        ("01-02-2024 02-02-2024 03-02-2024", "T"),
        ("2024-01-31_23-59-58 2024-01-31_23-59-59 2024-02-01_00-00-07", "T"),
        ("S2_20231231T101021 S2_20240105T100959 S2_20240120T101011", "T"),
        ("ndvi-2024-01-30 ndvi-2024-01-31 ndvi-2024-02-01", "T"),
        ("scan-30-12-2023 scan-02-01-2024", "T"),
        ("rain-v2.0.2023.12.30 rain-v2.0.2023.12.31 rain-v2.0.2024.01.01", "T"),
        ("rain-v2.0.2023.11 rain-v2.0.2023.12 rain-v2.0.2024.01", "T"),
        ("a_12-2023 a_01-2024", "T"),
        ("a-10-59-58 a-10-59-59 a-11-00-00", "T"),
        ("2024-01-31_10-30 2024-01-31_10-45 2024-01-31_11-00", "T"),
        ("2024-01-31_10-59-01 2024-01-31_11-00-02 2024-01-31_11-01-02", "T"),
        ("20240131_1030 20240131_1930 20240201_0930", "T"),
        ("20240131_0001 20240131_0002 20240131_0003", "?"),
        ("e2024_1_31 e2024_1_32", "?"),
        ("e2024_1_99 e2024_1_100", "?"),
        ("c_1_1_1899 c_1_1_1900", "?"),
        ("i_00-00-00 i_00-00-01 i_00-01-00 i_00-01-01", "??"),
        ("2024-03-01_01_01_01 2024-03-01_01_01_02 2024-03-01_01_02_01 2024-03-01_01_02_02", "??"),
        (" ".join(f"z{at / 100}" for at in range(2, 11)), "Z"),
        ("A2023353 A2023361 A2024001 A2024009", "?"),
        ("t1_120059 t2_120101 t3_120140", "T"),
        ("f1_01-02-2024 f2_02-01-2024 f3_03-01-2024", "?"),
        ("t0min t5min t15min t60min", "T"),
        ("B2 B3 B4 B8 B11", "S"),
        ("450nm 460nm 470nm 650nm", "C"),
        ("s1 s2 s3", "P"),
        ("3_t1_z1 1_t1_z2 4_t2_z1 2_t2_z2", "TZ"),
        ("t1_001 t1_002 t2_001 t2_002", "T?"),
        (
            "a_ch0_stack0_488nm_0ms a_ch0_stack1_488nm_90ms a_ch1_stack0_560nm_7ms a_ch1_stack1_560nm_99ms",
            "C?",
        ),
    ],
)
def test_one_stack_in_this_order(names, letters):
    ((_, found, _, order),) = arranged(names.split())
    assert (found, order) == (letters, names.split())


@pytest.mark.parametrize(
    ("stacks", "letters"),
    [
        ({"cell1": "cell1_z1 cell1_z2 cell1_z3", "cell2": "cell2_z1 cell2_z2"}, "Z"),
        ({"pos1": "t1_pos1 t2_pos1", "pos7": "t1_pos7 t2_pos7"}, "T"),
        ({"A01": "x_A01_w1 x_A01_w2", "B01": "x_B01_w1 x_B01_w2"}, "C"),
        (
            {"C02s1": "C02_s1_w1 C02_s1_w2", "C02s2": "C02_s2_w1 C02_s2_w2", "C03s1": "C03_s1_w1 C03_s1_w2"},
            "C",
        ),
        (
            {"B03f001": "B03_F001A01Z1C01 B03_F001A02Z1C02", "B03f002": "B03_F002A01Z1C01 B03_F002A02Z1C02"},
            "C",
        ),
    ],
)
def test_several_series(stacks, letters):
    found = arranged(" ".join(stacks.values()).split())
    assert [(name, axes, " ".join(order)) for name, axes, _, order in found] == [
        (name, letters, order) for name, order in stacks.items()
    ]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        ("z1 z2 z3 z5 z6", "count z from 1 to 6 .* gap between 3 and 5"),
        ("img1 img2 img4", "gap between 2 and 4"),
        ("t0 t10 t20 t40 t50", "gap between 20 and 40"),
        ("z0.0 z0.5 z1.5", "gap between 0.5 and 1.5"),
        ("z1 z2 z101 z102", "two stacks"),
        ("a1_1 a1_2 a1_3 a2_1 a2_2", "takes 6 files"),
        ("a1_1 a1_2 a2_3 a2_4", "two stacks"),
        ("z1_t1 z2_t1 z3_t2 z4_t2", "two stacks"),
        ("01-02-2024 02-01-2024 03-01-2024", "order of dates"),
        ("30-11-23 15-12-23 02-01-24", "order of dates"),
        ("e2023_01 e2023_02 e2023_03 e2024_01 e2024_02", "two stacks"),
        ("20240131_0001 20240131_0002 20240131_0004", "gap between 0002 and 0004"),
        ("z1 z01", "same numbers"),
        ("control_z1 treated_z1", "more than a number"),
    ],
)
def test_refused(names, cause):
    with pytest.raises(InputError, match=cause):
        arranged(names.split())


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    letters=st.lists(st.sampled_from("tzc"), min_size=1, max_size=3, unique=True),
    count=st.integers(2, 4),
    start=st.integers(-12, 12),
    step=st.sampled_from([1, 2, 10, 0.5, 0.25]),
    style=st.sampled_from(["_{:g}", "={:+.2f}", "_{:07.2f}", " {:.2f}"]),
)
def test_a_grid_is_found_and_a_hole_in_it_is_noticed(letters, count, start, step, style):
    columns = [[letter + style.format(start + step * at) for at in range(count)] for letter in letters]
    names = ["a7_" + "_".join(parts) for parts in itertools.product(*columns)]
    assert arranged(names) == [("stack", "".join(letters).upper(), (count,) * len(letters), names)]
    if len(names) > 3 and letters != ["c"]:
        with pytest.raises(InputError, match="is one missing"):
            arranged(names[:1] + names[2:])


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    st.lists(st.integers(0, 900), min_size=2, max_size=5, unique=True),
    st.sampled_from(["%Y-%m-%d", "%Y%m%d", "%d-%m-%Y", "%m_%d_%Y", "%d%m%Y", "%d.%m.%y", "%y-%m-%d"]),
    st.sampled_from(["scene_", "scene-", "scene.", "scene"]),
)
def test_dates_are_in_order_or_refused(days, style, start):
    names = [f"{start}{date(2019, 6, 1) + timedelta(day):{style}}" for day in sorted(days)]
    try:
        assert arranged(names) == [("stack", "T", (len(names),), names)]
    except InputError:
        assert not style.startswith("%Y")


_PIECES = st.sampled_from([*"zt-_.,+pB ٣²", "ch", "0", "1", "02", "10", "2024", "31-12-2023", "99999999"])


@settings(max_examples=200, derandomize=True, deadline=None)
@given(st.lists(_PIECES, min_size=1, max_size=6), st.lists(st.tuples(st.integers(0, 5), _PIECES), min_size=1))
def test_any_names_give_each_file_one_place_or_one_line(pieces, changes):
    names = ["".join(pieces), *("".join([*pieces[:at], new, *pieces[at + 1 :]]) for at, new in changes)]
    try:
        stacks = arrange(names)
    except InputError as error:
        assert "\n" not in str(error)
        return
    assert sorted(at for stack in stacks for at in stack.members) == list(range(len(names)))
    assert all(math.prod(stack.counts) == len(stack.members) for stack in stacks)


def test_an_opera_folder_has_a_series_for_each_well_and_field():
    (folder := Path("plate [1]")).mkdir()
    stored = noisy(2, 2, 3, 2, 20, 30)
    for well, field, z, c in np.ndindex(stored.shape[:4]):
        name = f"r0{well + 1}c0{well + 4}f0{field + 1}p0{z + 1}-ch{c + 1}sk1fk1fl1.tiff"
        tifffile.imwrite(folder / name, stored[well, field, z, c])
    (folder / "Index.idx.xml").write_text("<EvaluationInputData/>")
    with tifffile.TiffFile(sparsenb.denoise_file(folder / "r*", "out.ome.tif")) as file:
        assert [series.name for series in file.series] == ["r01c04f01", "r01c04f02", "r02c05f01", "r02c05f02"]
        for series, stack in zip(file.series, stored.reshape(4, 3, 2, 20, 30), strict=True):
            np.testing.assert_array_equal(series.asarray(), sparsenb.denoise(stack, axes="ZCYX"))


def test_sets_of_files_count_once_each():
    stored = noisy(2, 2, 20, 30)
    for t, z in np.ndindex(2, 2):
        links = "".join(link(f"t{t}_z{at}.ome.tif", f"{t}{at}", f'FirstZ="{at}"') for at in range(2))
        write_ome(f"t{t}_z{z}.ome.tif", stored[t, z], ome_image(links, z=2), f"{t}{z}")
    np.testing.assert_array_equal(sparsenb.open("*.tif"), stored)


def test_planes_of_another_magnification_are_no_stack():
    for number in (1, 2):
        tifffile.imwrite(f"z{number}.tif", noisy(20, 30), resolution=(number * 100,) * 2)
    with pytest.raises(InputError, match="pixel size"):
        sparsenb.open("*.tif")
