"""The readers and the writer that every command shares."""

import csv
import errno
import io
import struct
import zlib
from pathlib import Path

import cv2
import numpy as np
import pytest
from cameras import expose, save, scene
from hypothesis import given
from hypothesis import strategies as st

from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats import images, listing, tables
from burstsr_cli.engine.formats.camera.exif import exif_tags
from burstsr_cli.engine.formats.camera.pipeline import Colour, develop
from burstsr_cli.engine.formats.camera.raw import read_raw
from burstsr_cli.engine.formats.datasets import challenge
from burstsr_cli.engine.formats.pictures.srgb import linear_to_srgb, srgb_to_linear
from burstsr_cli.engine.storage import documents
from burstsr_cli.engine.storage.outputs import Outputs
from burstsr_cli.terminal import printable


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("scratch")


def test_an_output_is_skipped_only_while_it_and_its_source_are_unchanged(tmp_path):
    source, target = tmp_path / "in", tmp_path / "out" / "a"
    source.write_text("1")

    def wanted(settings="x", **options):
        outputs = Outputs(target.parent, [source], settings, **options)
        if result := outputs.wanted([target], [source]):
            outputs.write(target, b"result")
        return result

    assert [wanted(), wanted(), wanted(overwrite=True)] == [True, False, True]
    with pytest.raises(FileError, match="exists"):
        wanted("other settings")
    source.write_text("edited by the user")
    assert [wanted(), wanted()] == [True, False]
    target.write_text("edited by the user")
    with pytest.raises(FileError, match="exists"):
        wanted()
    assert wanted(overwrite=True)


def test_an_input_is_safe_under_any_name(tmp_path):
    (source := tmp_path / "in").write_text("1")
    (tmp_path / "link").hardlink_to(source)
    with pytest.raises(FileError, match="is an input"):
        Outputs(tmp_path, [source], None, overwrite=True).wanted([tmp_path / "link"])


def test_a_full_disk_keeps_the_old_file_and_leaves_nothing(tmp_path):
    (target := tmp_path / "a").write_text("old")
    outputs = Outputs(tmp_path, [], None, overwrite=True)
    outputs.wanted([target])
    with pytest.raises(FileError, match="no space left"), outputs.open(target) as file:
        file.write(b"half")
        raise OSError(errno.ENOSPC, "No space left on device")
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("a", "old")]


def test_a_small_png_that_claims_gigapixels_is_refused(tmp_path):
    header = b"IHDR" + struct.pack(">IIBBBBB", 30000, 30000, 8, 0, 0, 0, 0)
    (path := tmp_path / "a.png").write_bytes(
        b"\x89PNG\r\n\x1a\n" + struct.pack(">I", 13) + header + struct.pack(">I", zlib.crc32(header))
    )
    with pytest.raises(FileError, match="limit of 250 megapixels"):
        images.read_image(path)


@given(st.sampled_from([".png", ".jpg", ".webp", ".tif"]), st.floats(0, 0.9))
def test_a_cut_picture_is_refused(scratch, suffix, share):
    content = images.encode_rgb(np.random.default_rng(0).integers(0, 256, (40, 40, 3), np.uint8), suffix)
    (path := scratch / f"cut{suffix}").write_bytes(content[: int(share * len(content))])
    with pytest.raises(FileError):
        images.read_rgb(path)


@given(st.floats(0, 0.99))
def test_a_cut_raw_file_is_refused(scratch, share):
    save(path := scratch / "cut.dng", expose(scene(32, 32)))
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(FileError):
        read_raw(path)


@pytest.mark.parametrize(
    "head", [b"\0\0\0\x18ftypcrx \0\0\0\0CMT1", b"FUJIFILMCCD-RAW \xff\xd8\xff\xe1\0\0Exif\0\0"]
)
def test_tags_are_found_inside_other_containers(tmp_path, head):
    save(path := tmp_path / "a.dng", expose(scene(32, 32)), model="R5", after=0)
    path.write_bytes(head + path.read_bytes())
    assert exif_tags(path)["Model"] == "R5"


@given(st.integers(0, 10**6), st.sampled_from([3, 4]))
def test_challenge_pngs_are_truncated_and_in_opencv_order(scratch, seed, channels):
    image = np.random.default_rng(seed).uniform(-0.1, 1.1, (channels, 5, 7)).astype(np.float32)
    (path := scratch / "a.png").write_bytes(challenge.encode_linear(image))
    expected = np.floor(image.clip(0, 1) * 2**14)
    assert np.array_equal(cv2.imread(str(path), cv2.IMREAD_UNCHANGED), expected.transpose(1, 2, 0))
    assert np.array_equal(challenge.read_counts(path, channels), expected)


@given(st.sampled_from(",;\t"), st.sampled_from(["\n", "\r\n"]), st.lists(st.floats(-1e6, 1e6), max_size=4))
def test_tables_read_as_spreadsheets_save_them(scratch, delimiter, newline, values):
    cells = [repr(value).replace(".", "." if delimiter == "," else ",") for value in values]
    lines = ["My title", "", f"Name{delimiter} X ", *(f"a{delimiter}{cell}" for cell in cells), delimiter]
    (path := scratch / "a.csv").write_bytes(newline.join(lines).encode("utf-8-sig"))
    assert [row.number("x") for row in tables.read_table(path, [["name"], ["x"]])] == values


@given(st.text())
def test_users_text_stays_text(text):
    assert printable(text).isprintable()
    cell = list(
        csv.reader(io.StringIO(tables.encode_table(["a", "b"], [[f"={text}", -1]]).decode(), newline=""))
    )[1]
    assert (cell[0][:2], cell[1]) == ("'=", "-1")


@pytest.mark.parametrize(
    "text",
    ["[" * 5000, "a: &x [1]\nb: *x", "a: 1\na: 2", "a: !!python/name:os.system", "- 1", "a: " + "x" * 2**20],
)
def test_hostile_yaml_is_refused(tmp_path, text):
    (path := tmp_path / "a.yaml").write_text(text)
    with pytest.raises(FileError):
        documents.read_yaml(path)


@given(
    st.sets(
        st.tuples(
            st.sampled_from("ab"), st.sampled_from(["x", "y.1", "b_x"]), st.sampled_from(["png", "JPG"])
        )
    )
)
def test_distinct_names_keep_unique_stems(parts):
    paths = [Path("/data", folder, f"{stem}.{suffix}") for folder, stem, suffix in sorted(parts)]
    names = listing.distinct_names(paths)
    assert len(set(names)) == len(paths)
    assert all(path.stem in name for path, name in zip(paths, names))


@given(st.floats(0, 1), st.floats(1, 200))
def test_developing_keeps_order_and_white(value, exposure):
    assert np.isclose(srgb_to_linear(linear_to_srgb(np.array(value))), value, atol=1e-6)
    ramp = np.linspace(0, 1, 50, dtype=np.float32).repeat(3).reshape(1, 50, 3)
    picture = develop(ramp, Colour(np.array([2, 1, 1.5])), exposure).astype(int)
    assert (np.diff(picture, axis=1) >= 0).all()
    assert picture[0, -1].tolist() == [255] * 3
