import json
import os
import pickle
import shutil
from contextlib import suppress

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from stored_sets import IfdTag, Ratio, burstsr_burst, challenge_set, frame_of, scene, write_pickle

from burstsr_cli.engine.burst.datasets import BurstDataset
from burstsr_cli.engine.errors import FileError
from burstsr_cli.engine.formats.datasets.burst_sets import find_bursts, light
from burstsr_cli.engine.formats.datasets.pickles import read_metadata


@pytest.fixture(scope="module")
def scratch(tmp_path_factory):
    return tmp_path_factory.mktemp("pickles") / "meta_info.pkl"


@pytest.mark.parametrize("part", [".", "bursts", "gt", ".."])
def test_a_challenge_set_is_found_from_any_of_its_folders(tmp_path, part):
    root = challenge_set(tmp_path / "set [é]", frames=11)
    shutil.rmtree(tmp_path / "pred")
    (root / "bursts/0000/._im_raw_00.png").touch()
    (root / "bursts/__MACOSX").mkdir()
    (root / "bursts/0000/im_raw_02.png").rename(root / "bursts/0000/IM_RAW_2.PNG")
    bursts = find_bursts(root / part)
    assert [burst.name for burst in bursts] == ["0000", "0001", "0002"]
    assert bursts[0].track == "challenge"
    assert [path.name for path in bursts[0].frames[1:4]] == ["im_raw_01.png", "IM_RAW_2.PNG", "im_raw_03.png"]
    assert bursts[0].read().shape == (11, 4, 16, 16)
    assert np.allclose(bursts[1].read_truth(), scene(1), atol=1e-4)


def test_one_burst_the_2021_layout_and_other_folders(tmp_path, monkeypatch):
    root = challenge_set(tmp_path / "set")
    monkeypatch.chdir(root / "bursts/0001")
    (single,) = find_bursts(type(root)("."))
    assert (single.name, single.truth) == ("0001", root / "gt/0001/im_rgb.png")
    old = shutil.copytree(root / "bursts", tmp_path / "syn_burst_val")
    assert [(burst.track, burst.truth, burst.colours()) for burst in find_bursts(old)] == [
        ("challenge", None, None)
    ] * 3
    assert find_bursts(old.rename(tmp_path / "realworld_test_2022"))[0].track == "real"
    (tmp_path / "shots/canon").mkdir(parents=True)
    assert (
        find_bursts(tmp_path / "shots")
        == find_bursts(tmp_path / "pred")
        == find_bursts(tmp_path / "no")
        == []
    )


def test_a_burst_that_lost_its_frames_is_not_dropped(tmp_path):
    root = challenge_set(tmp_path / "set")
    for frame in (root / "bursts/0001").iterdir():
        frame.unlink()
    shutil.rmtree(root / "gt")
    with pytest.raises(FileError, match="0001: holds no frames"):
        find_bursts(root)[1].read()


def test_a_burst_that_lost_its_first_frame_does_not_take_the_second(tmp_path):
    (challenge_set(tmp_path / "set") / "bursts/0001/im_raw_00.png").unlink()
    burstsr_burst(tmp_path / "val/0000", scene(0))
    shutil.rmtree(burstsr_burst(tmp_path / "val/0001", scene(1)) / "samsung_00")
    for name, lost in (("set", "im_raw_00"), ("val", "samsung_00")):
        whole, damaged = find_bursts(tmp_path / name)[:2]
        assert len(whole.read()) == 2
        with pytest.raises(FileNotFoundError, match=lost):
            damaged.read()


def test_colours_from_json(tmp_path):
    root, matrix = challenge_set(tmp_path / "set"), [[2, -1, 0], [0, 1, 0], [0, -1, 2]]
    fields = {"cam2rgb": matrix, "rgb_gain": 1.2, "red_gain": 2, "blue_gain": 1.5}
    (root / "gt/0000/meta_info.json").write_text(json.dumps(fields))
    colour = find_bursts(root)[0].colours()
    assert (colour.gains.tolist(), colour.to_srgb.tolist()) == ([2, 1, 1.5], matrix)


def test_burstsr_levels_exposure_and_splits(tmp_path):
    burstsr_burst(tmp_path / "train/0001_0000", scene(1), scene(1))
    burstsr_burst(tmp_path / "val/0002_0000", scene(2) - 0.1, scene(2))
    burstsr_burst(tmp_path / "test/0003_0000", scene(3))
    (burst,) = find_bursts(tmp_path)
    assert (burst.name, burst.track, burst.read().dtype) == ("0002_0000", "real", np.float32)
    assert np.allclose(burst.read()[1], frame_of(scene(2) - 0.1), atol=1e-3)
    assert burst.read().min() < 0
    assert np.allclose(burst.read_truth(), scene(2), atol=1e-4)
    assert find_bursts(tmp_path, "train")[0].name == "0001_0000"
    assert find_bursts(tmp_path / "test")[0].truth is None


def test_the_dataset_feeds_a_loader(tmp_path):
    dataset = BurstDataset(challenge_set(tmp_path / "set", frames=3), frames=2)
    (batch,) = torch.utils.data.DataLoader(pickle.loads(pickle.dumps(dataset)), batch_size=3)
    assert batch["name"] == ["0000", "0001", "0002"]
    assert (batch["burst"].shape, batch["truth"].shape) == ((3, 2, 4, 16, 16), (3, 3, 128, 128))
    assert "truth" not in BurstDataset(burstsr_burst(tmp_path / "test", scene(0)))[0]


def test_published_files(data):
    assert light(read_metadata(data / "burstsr/canon/meta_info.pkl"), "EXIF") == pytest.approx(
        100 / 50 / 18**2
    )
    assert light(read_metadata(data / "burstsr/samsung_00/meta_info.pkl"), "Image") == pytest.approx(
        171e-4 / 1.7**2
    )
    (burstsr,) = find_bursts(data / "burstsr")
    assert burstsr.read_truth().mean() == pytest.approx(0.0226, abs=1e-4)
    assert burstsr.colours().gains == pytest.approx([2.1333, 1, 1.3281], abs=1e-4)
    assert burstsr.colours(of_truth=True).gains == pytest.approx([2097 / 1024, 1, 1462 / 1024])
    (realbsr,) = find_bursts(data / "realbsr")
    assert (realbsr.track, realbsr.read().shape) == ("real", (14, 4, 80, 80))
    assert realbsr.read()[0].min((1, 2)) * 16383 == pytest.approx([20, 36, 32, 12])
    assert np.diag(realbsr.colours().to_srgb) == pytest.approx([1.737, 1.558, 1.384], abs=2e-3)
    kodak = read_metadata(data / "kodak-bursts/gt/0000/meta_info.pkl")
    assert np.allclose(
        kodak.numbers("cam2rgb", (3, 3)) @ kodak.numbers("rgb2cam", (3, 3)), np.eye(3), atol=1e-6
    )


@given(
    arrays(st.sampled_from(["<f4", ">f8", "<i2"]), (4, 3), elements=st.integers(-999, 999)),
    st.sampled_from([2, 3, 4, 5]),
    st.sampled_from(
        [np.array, np.asfortranarray, lambda x: list(x), lambda x: torch.tensor(x.T.tolist()).float().T]
    ),
)
def test_numbers_survive_in_every_stored_form(scratch, matrix, protocol, form):
    metadata = read_metadata(write_pickle(scratch, {"matrix": form(matrix), "one": matrix[0, 0]}, protocol))
    assert np.array_equal(metadata.numbers("matrix", (3,), (4, 3)), matrix)
    assert metadata.numbers("one") == matrix[0, 0]
    with pytest.raises(FileError, match="'matrix' is missing or not valid"):
        metadata.numbers("matrix", (3, 4))


def test_ratios_of_every_exifread(scratch):
    with_state = Ratio()
    with_state.__reduce__ = lambda: (Ratio, (), {"num": 17, "den": 10})
    forms = {"text": Ratio("17/10"), "pair": Ratio(17, 10), "state": with_state, "zero": Ratio("1/0")}
    metadata = read_metadata(
        write_pickle(scratch, {"exif_data": {key: IfdTag(x) for key, x in forms.items()}})
    )
    assert [metadata.numbers(key) for key in ("text", "pair", "state")] == [1.7] * 3
    with pytest.raises(FileError, match="'zero'"):
        metadata.numbers("zero")


def test_a_pickle_cannot_run_code(tmp_path, scratch):
    class Calls:
        def __init__(self, function, *args):
            self.call = function, args

        def __reduce__(self):
            return self.call

    payload = Calls(os.mkdir, str(tmp_path / "ran"))
    with pytest.raises(FileError, match=r"refused: it names \w+\.mkdir"):
        read_metadata(write_pickle(scratch, {"black_level": payload}))
    nested = Calls(torch.storage._load_from_bytes, pickle.dumps(payload))
    with pytest.raises(FileError, match="not valid"):
        read_metadata(write_pickle(scratch, {"black_level": nested})).numbers("black_level")
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "damaged"),
        (b"<html>quota</html>", "damaged"),
        (pickle.dumps({"a": 1})[:-3], "damaged"),
        (b"\x80\x05\x96" + (1 << 40).to_bytes(8, "little"), "damaged"),
        (b"Nr\xff\xff\xff\x7f.", "dictionary"),
        (bytes(5 << 20), "limit of 4 MB"),
    ],
    ids=["empty", "text", "cut", "huge bytes", "huge memo", "oversized"],
)
def test_broken_pickles_are_named(scratch, content, cause):
    scratch.write_bytes(content)
    with pytest.raises(FileError, match=cause):
        read_metadata(scratch)


@given(st.integers(0, 999), st.integers(0, 255))
def test_a_changed_byte_gives_numbers_or_a_message(scratch, position, byte):
    content = bytearray(write_pickle(scratch, {"a": np.ones(3), "b": IfdTag(Ratio("1/2"))}).read_bytes())
    content[position % len(content)] = byte
    scratch.write_bytes(content)
    with suppress(FileError):
        metadata = read_metadata(scratch)
        assert np.isfinite(metadata.numbers("a", (3,)) + metadata.numbers("b")).all()
