"""No picture on a card goes missing, and a second run does just what is left."""

import os
import shutil
from collections import namedtuple

import cv2
import numpy as np
import pytest
from cameras import expose, psnr, read_merged, save, save_all, scene, shaken
from skimage.data import astronaut

PLACES = {"a": (40, 120), "b": (310, 300), "c": (250, 20)}


def view(letter):
    return scene(96, 96, *PLACES[letter])


def shoot(folder, letters, first=1, pause=2, start=0):
    """A frame for each letter, of the scene that it stands for."""
    for index, letter in enumerate(letters):
        frame = expose(view(letter), (index % 3 / 2, index % 2), seed=first + index)
        save(folder / f"IMG_{first + index}.dng", frame, after=start + pause * index)
    return folder


def scenes_in(folder):
    """Which scene each result shows."""
    results = {path.stem: read_merged(path) for path in folder.iterdir()}
    return {name: max(PLACES, key=lambda k: psnr(image, view(k))) for name, image in results.items()}


def times(folder):
    return {path.name: path.stat().st_mtime_ns for path in folder.iterdir()}


def rewritten(folder, before):
    return {name for name, time in times(folder).items() if before.get(name) != time}


def test_three_scenes_without_a_pause_give_three_pictures(cli, tmp_path, monkeypatch):
    card, out = shoot(tmp_path / "card", "aaabbbccc"), tmp_path / "out"
    run = cli("infer", card, "-o", out)
    assert scenes_in(out) == {"IMG_1": "a", "IMG_4": "b", "IMG_7": "c"}
    assert run.err.count("3 of 3 frames") == 3 and "dropped" not in run.err and "wrote 3" in run.out

    before = times(out)
    save(card / "IMG_5.dng", expose(view("b"), seed=99), after=8)
    assert "2 already done" in cli("infer", card, "-o", out).err
    assert rewritten(out, before) == {"IMG_4.dng"}
    (out / "IMG_7.dng").unlink()
    (out / "IMG_1.dng").write_text("edited")
    assert "IMG_1.dng: exists" in cli("infer", card, "-o", out, code=1).err
    (out / "IMG_1.dng").unlink()
    assert "1 already done" not in cli("infer", card, "-o", out).err
    assert scenes_in(out) == {"IMG_1": "a", "IMG_4": "b", "IMG_7": "c"}

    monkeypatch.delattr("burstsr_cli.engine.burst.jobs.camera.align_frames")
    assert "3 already done" in cli("infer", card, "-o", out).err


@pytest.mark.parametrize(
    ("letters", "options", "expected"),
    [
        ("baaa", (), {"card": "a", "IMG_1": "b"}),
        ("abab", (), {"IMG_1": "a", "IMG_2": "b"}),
        ("abc", (), {"IMG_1": "a", "IMG_2": "b", "IMG_3": "c"}),
        ("aabb", ("--reference", 3), {"IMG_1": "a", "IMG_3": "b"}),
    ],
)
def test_every_scene_is_merged_however_the_frames_lie(cli, tmp_path, letters, options, expected):
    cli("infer", shoot(tmp_path / "card", letters), "-o", tmp_path / "out", *options)
    assert scenes_in(tmp_path / "out") == expected


def test_a_misfire_does_not_vanish(cli, tmp_path):
    card = shoot(tmp_path / "card", "aaa")
    save(card / "IMG_4.dng", expose(view("a") * 0, seed=9), after=6)
    assert "IMG_4.dng" in cli("infer", card, "-o", tmp_path / "out").err
    assert set(times(tmp_path / "out")) == {"card.dng", "IMG_4.dng"}


def test_one_file_holds_one_scene_and_the_run_says_so_each_time(cli, tmp_path):
    card, out = shoot(tmp_path / "card", "aabbb"), tmp_path / "out/one.dng"
    for _ in range(2):
        assert "give --out a folder" in cli("infer", card, "-o", out, code=1).err
        assert scenes_in(out.parent) == {"one": "b"}
    cli("infer", card, "-o", out, "--reference", 0, "--overwrite")
    assert scenes_in(out.parent) == {"one": "a"}


def test_a_burst_crosses_into_the_cards_next_folder(cli, tmp_path):
    card = tmp_path / "DCIM"
    shoot(card / "100CANON", "aa", first=9998, pause=1)
    shoot(card / "101CANON", "aa", pause=1, start=2)
    shoot(card / "101CANON", "b", first=3, start=60)
    shoot(card / "102CANON", "c", first=4, start=120)
    run = cli("infer", card, "-o", tmp_path / "out")
    assert "4 of 4 frames" in run.err
    assert scenes_in(tmp_path / "out") == {"IMG_9998": "a", "IMG_3": "b", "102CANON": "c"}


def test_a_long_sequence_is_told_of_gap(cli, tmp_path):
    frame = expose(scene(24, 24))
    for index in range(101):
        save(tmp_path / "lapse" / f"{index}.dng", frame, after=2 * index)
    notes = cli("infer", tmp_path / "lapse", "-o", tmp_path / "out", code=1).err.splitlines()
    assert ["--gap" in line for line in notes] == [True, True] and "not 101" in notes[1]


def test_pictures_that_are_not_merged_are_named(cli, tmp_path):
    card = shoot(tmp_path / "card/raw", "aa").parent
    (card / "phone").mkdir()
    for name in ("phone/holiday.jpg", "raw/IMG_1.JPG"):
        cv2.imwrite(str(card / name), np.random.default_rng(0).integers(0, 255, (32, 32, 3), np.uint8))
    run = cli("infer", card, "-o", tmp_path / "out")
    assert "phone" in run.err and "IMG_1.JPG" not in run.err


def test_camera_files_beside_a_set_are_named(cli, tmp_path):
    (burst := tmp_path / "all/0000").mkdir(parents=True)
    cv2.imwrite(str(burst / "im_raw_00.png"), np.ones((16, 16, 4), np.uint16))
    shoot(tmp_path / "all/holiday", "a")
    run = cli("infer", tmp_path / "all", "-o", tmp_path / "out", "--model", "baseline")
    assert "holiday: passed over IMG_1.dng" in run.err


def test_jpeg_scenes_are_parted_too_and_their_results_are_no_frames(cli, tmp_path):
    (card := tmp_path / "card").mkdir()
    for index, letter in enumerate("aabb"):
        top, left = PLACES[letter]
        cv2.imwrite(str(card / f"{index}.jpg"), astronaut()[top + index :, left:][:128, :128, ::-1])
    originals = times(card)
    assert cli("infer", card, "-o", card / "merged").err.count("2 of 2 frames") == 2
    assert "2 already done" in cli("infer", card, "-o", card / "merged").err
    assert set(times(card / "merged")) == {"0.jpg", "2.jpg"}
    assert cli("infer", card, "-o", card, "--overwrite", code=1).err.count("never overwritten") >= 1
    assert originals.items() <= times(card).items()


@pytest.mark.parametrize("kept", [0, 0.6])
def test_a_burst_fails_until_its_unreadable_frame_is_restored(cli, tmp_path, kept):
    frame = shoot(tmp_path / "card", "aaa") / "IMG_2.dng"
    whole, args = frame.read_bytes(), ("infer", frame.parent, "-o", tmp_path / "out")
    frame.write_bytes(whole[: int(kept * len(whole))])
    for _ in range(2):
        assert "IMG_2.dng: " in cli(*args, code=1).err
    frame.write_bytes(whole)
    assert "3 of 3 frames" in cli(*args).err
    assert "1 already done" in cli(*args).err


def test_a_changed_frame_is_redone_and_a_moved_card_is_done(cli, tmp_path):
    card, out = shoot(tmp_path / "trip/card", "aa"), tmp_path / "trip/out"
    shoot(card, "bb", first=3, start=60)
    cli("infer", card, "-o", out)
    before, dated = times(out), (card / "IMG_4.dng").stat()
    save(card / "IMG_4.dng", expose(view("b"), seed=99), after=62)
    os.utime(card / "IMG_4.dng", ns=(dated.st_atime_ns, dated.st_mtime_ns))
    assert (card / "IMG_4.dng").stat().st_size == dated.st_size
    cli("infer", card, "-o", out)
    assert rewritten(out, before) == {"IMG_3.dng"}
    moved = shutil.copytree(card.parent, tmp_path / "other disk", copy_function=shutil.copyfile)
    assert "2 already done" in cli("infer", moved / "card", "-o", moved / "out").err


def test_a_new_card_with_the_old_names_replaces_no_picture(cli, tmp_path):
    args = ("infer", shoot(tmp_path / "card", "aa"), "-o", tmp_path / "out")
    cli(*args)
    shoot(tmp_path / "card", "bb", start=86400)
    assert "another photo of that name, taken 2026:05:01" in cli(*args, code=1).err
    assert scenes_in(tmp_path / "out") == {"card": "a"}


def test_a_result_that_another_has_taken_over_is_named(cli, tmp_path):
    args = ("infer", shoot(tmp_path / "card", "a"), "-o", tmp_path / "out")
    cli(*args)
    shoot(tmp_path / "card", "b", first=2, start=60)
    assert "card.dng is left from an earlier run; its frames are now in IMG_1.dng" in cli(*args).err


def test_a_refusal_says_what_changed(cli, tmp_path):
    monday, tuesday = shoot(tmp_path / "monday", "aa"), shoot(tmp_path / "tuesday", "bb")
    out = tmp_path / "merged.dng"
    cli("infer", monday, "-o", out, "--scale", 2)
    merged = out.read_bytes()
    assert "scale was 2, now 1" in cli("infer", monday, "-o", out, "--scale", 1, code=1).err
    assert f"other files ({monday}" in cli("infer", tuesday, "-o", out, "--scale", 2, code=1).err
    assert out.read_bytes() == merged


@pytest.mark.parametrize("wildcard", [False, True])
def test_the_cameras_twins_and_damaged_frames_are_never_replaced(cli, tmp_path, wildcard):
    card = shoot(tmp_path / "card", "ab", pause=60)
    (card / "IMG_1.jpg").write_bytes(b"the camera's")
    (card / "IMG_3.dng").write_bytes(b"damaged")
    inputs = sorted(card.glob("*.dng")) if wildcard else [card]
    for _ in range(2):
        run = cli("infer", *inputs, "-o", card, "--format", "jpg", "--overwrite", code=1)
        assert "IMG_1.jpg: exists" in run.err and "wrote 1" in run.out
    run = cli("infer", *inputs[-2:], "-o", card / "IMG_3.dng", "--overwrite", "--gap", 99, code=1)
    assert "never overwritten" in run.err
    assert [(card / name).read_bytes() for name in ("IMG_1.jpg", "IMG_3.dng")] == [
        b"the camera's",
        b"damaged",
    ]


def test_a_merge_that_the_ledger_does_not_know_is_told_by_its_tags(cli, tmp_path, monkeypatch):
    card = shoot(tmp_path / "card", "aa")
    cli("infer", card, "-o", card / "merged.dng")
    monkeypatch.setenv("BURSTSR_HOME", str(tmp_path / "another machine"))
    assert "--overwrite" in cli("infer", card, "-o", card / "merged.dng", code=1).err
    assert "2 of 2 frames" in cli("infer", card, "-o", card / "merged.dng", "--overwrite").err


def test_an_older_versions_pictures_in_out_are_no_burst(cli, tmp_path):
    card = shoot(tmp_path / "card", "a")
    (card / "merged").mkdir()
    cv2.imwrite(str(card / "merged/old.jpg"), astronaut()[:32, :32])
    assert "not read" in cli("infer", card, "-o", card / "merged").err
    assert set(times(card / "merged")) == {"old.jpg", "card.dng"}


def test_a_small_crop_needs_little_memory(cli, tmp_path, monkeypatch):
    args = ("infer", save_all(tmp_path / "in", shaken(scene(), 2)), "--crop", "0,0,32,32", "-o")
    memory = namedtuple("Memory", "available")
    monkeypatch.setattr("psutil.virtual_memory", lambda: memory(50 * 10**6))
    cli(*args, tmp_path / "a.dng")
    monkeypatch.setattr("psutil.virtual_memory", lambda: memory(10**5))
    assert "--crop" not in cli(*args, tmp_path / "b.dng", code=1).err


def test_white_balance_on_blank_frames_names_the_burst(cli, tmp_path):
    save_all(tmp_path / "lens cap", [np.ones((32, 32))])
    run = cli("infer", tmp_path / "lens cap", "-o", tmp_path / "a.dng", "--wb", "auto", code=1)
    assert "error: lens cap: " in run.err and not (tmp_path / "a.dng").exists()
