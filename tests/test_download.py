"""Every link here is served from loopback, and `only_loopback` makes sure of it."""

import hashlib
import io
import json
import os
import random
import shutil
import socket
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from types import SimpleNamespace

import filelock
import gdown
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from burstsr_cli.engine.downloads import archives, transfer
from burstsr_cli.engine.downloads.catalogue import Source, catalogue
from burstsr_cli.engine.storage.settings import find_dataset, load_settings

PHOTO = random.Random(0).randbytes(3 << 20)
ZURICH = {"wrapper/train/canon/0.jpg": PHOTO, "wrapper/test/canon/1.jpg": b"second"}


def zipped(files, compression=zipfile.ZIP_STORED):
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w", compression) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return content.getvalue()


def tarred(files, mode="w:gz", **fields):
    content = io.BytesIO()
    with tarfile.open(fileobj=content, mode=mode) as archive:
        for name, data in files.items():
            info = tarfile.TarInfo(name)
            info.size = len(data)
            for field, value in fields.items():
                setattr(info, field, value)
            archive.addfile(info, io.BytesIO(data))
    return content.getvalue()


def tree(folder):
    return {path.relative_to(folder).as_posix() for path in folder.rglob("[!.]*") if path.is_file()}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        site = self.server
        site.requests.append((self.path, self.headers))
        content = site.files.get(self.path)
        if site.silent:
            site.closing.wait(5)
        elif content is None or site.errors:
            self.send_error(site.errors.pop() if site.errors else 404)
        else:
            start = int(self.headers.get("Range", "bytes=0-")[6:-1]) if site.resumes else 0
            self.send_response(206 if start else 200)
            if start:
                self.send_header("Content-Range", f"bytes {start}-{len(content) - 1}/{len(content)}")
            self.send_header("Content-Length", str(len(content) - start))
            self.end_headers()
            self.wfile.write(content[start : site.cut(start)])

    def log_message(self, *_):
        pass


@pytest.fixture(autouse=True)
def only_loopback(monkeypatch):
    look_up = socket.getaddrinfo

    def guarded(host, *args, **options):
        assert host == "127.0.0.1"
        return look_up(host, *args, **options)

    monkeypatch.setattr(socket, "getaddrinfo", guarded)
    monkeypatch.setenv("no_proxy", "*")
    monkeypatch.setattr(transfer, "PAUSES", (0, 0, 0, 0))


@pytest.fixture
def site():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requests, server.errors = {"/z.zip": zipped(ZURICH)}, [], []
        server.cut, server.resumes, server.silent = lambda start: None, True, False
        server.url, server.closing = f"http://127.0.0.1:{server.server_port}", threading.Event()
        server.handle_error = lambda *_: None
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.closing.set()
        server.shutdown()


@pytest.fixture
def point(monkeypatch):
    """Change an entry of the catalogue."""
    return lambda name, **fields: monkeypatch.setitem(
        catalogue(), name, catalogue()[name].model_copy(update=fields)
    )


@pytest.fixture
def zurich(site, point):
    point("zurich", sources=(Source(url=f"{site.url}/z.zip"),), megabytes=3)


@pytest.fixture
def install(cli, tmp_path):
    def run(name, content, *args, code=0):
        (tmp_path / "given.zip").write_bytes(content)
        return cli("download", name, "--from", tmp_path / "given.zip", *args, code=code)

    return run


def assert_absent(home, name="zurich"):
    assert not (home / "data" / name).exists() and not load_settings().datasets


def assert_complete(home):
    assert (find_dataset("zurich") / "train/canon/0.jpg").read_bytes() == PHOTO
    assert not (home / "data/.zurich.partial").exists()


def test_the_list_shows_size_licence_and_state(cli, install):
    install("zurich", zipped(ZURICH))
    rows = {line.split()[0]: " ".join(line.split()) for line in cli("download").out.splitlines()}
    assert rows["zurich"].startswith("zurich 5.5 GB yes")
    assert rows["pwcnet"].startswith("pwcnet 38 MB no non-commercial")
    assert "--from only" in rows["synburst-test"]
    assert json.loads(cli("download", "--json").out)["downloads"]["zurich"]["path"].endswith("zurich")


def test_a_download_is_installed_once(cli, zurich, site, home):
    cli("download", "zurich")
    assert_complete(home)
    cli("config", "unset", "datasets.zurich")
    assert "installed already" in cli("download", "zurich").err
    assert_complete(home)
    assert len(site.requests) == 1


def test_cut_connections_resume(cli, zurich, site, home):
    site.cut = lambda start: start + 200_000  # more cuts than there are retries
    cli("download", "zurich")
    assert_complete(home)


def test_a_failed_run_is_not_complete_and_the_next_goes_on(cli, zurich, site, home):
    site.cut = lambda start: 2_200_000
    assert "--from FILE|URL" in cli("download", "zurich", code=1).err
    assert_absent(home)
    site.cut, site.requests = lambda start: None, []
    cli("download", "zurich")
    assert int(site.requests[-1][1]["Range"][6:-1]) > 2_000_000
    assert_complete(home)


def test_a_server_that_cannot_resume_is_asked_again_from_the_start(cli, zurich, site, home):
    site.resumes, site.cut = False, lambda start: 1_500_000 if len(site.requests) == 1 else None
    cli("download", "zurich")
    assert_complete(home)


def test_a_busy_server_is_tried_again(cli, zurich, site, home):
    site.errors = [503, 429]
    cli("download", "zurich")
    assert_complete(home)


def test_a_silent_server_times_out(cli, zurich, site, monkeypatch):
    monkeypatch.setattr(transfer, "TIMEOUT", 0.05)
    site.silent = True
    assert "stopped answering" in cli("download", "zurich", code=1).err


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (None, "the link is dead"),
        (b"\n<!DOCTYPE html><title>Quota exceeded</title>", "web page"),
        (b"Too many users", "not a ZIP"),
        (zipped(ZURICH)[:-200], "damaged"),
    ],
    ids=["dead", "page", "text", "cut"],
)
def test_a_bad_link_gives_the_way_out_and_is_not_kept(cli, zurich, site, home, content, cause):
    good, site.files["/z.zip"] = site.files["/z.zip"], content
    message = cli("download", "zurich", code=1).err
    assert cause in message and "burstsr download zurich --from FILE|URL" in message
    assert_absent(home)
    site.files["/z.zip"] = good
    cli("download", "zurich")
    assert_complete(home)


def test_a_drive_quota_is_put_plainly(cli, zurich, monkeypatch):
    def refuse(*_, **__):
        raise gdown.FileURLRetrievalError("Too many users have viewed or downloaded this file")

    monkeypatch.setattr(gdown, "download", refuse)
    assert "quota is used up" in cli("download", "zurich", code=1).err


def test_a_drive_folder_gives_the_files_of_one_split(monkeypatch):
    listing = [SimpleNamespace(id=name[:-4], path=f"sub/{name}") for name in ("train_00.zip", "val.zip")]
    monkeypatch.setattr(gdown, "download_folder", lambda *_, **__: listing)
    assert [source.name for source in transfer.expand(catalogue()["burstsr-val"].sources[0])] == ["val.zip"]


def test_a_checksum_is_checked(cli, site, point, home):
    point("zurich", sources=(Source(url=f"{site.url}/z.zip", checksum="sha256:00"),), megabytes=3)
    assert "checksum" in cli("download", "zurich", code=1).err
    assert_absent(home)


def test_free_space_is_checked_before_any_request(cli, zurich, site, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=2e6))
    assert "6 MB needed, 2 MB free" in cli("download", "zurich", code=1).err
    assert not site.requests
    assert "free space" in cli("download", "zurich", "--from", f"{site.url}/z.zip", code=1).err


def test_one_failure_does_not_stop_the_others(cli, zurich, home):
    assert "no live source" in cli("download", "synburst-test", "zurich", code=1).err
    assert_complete(home)


@pytest.mark.parametrize(
    "content",
    [
        zipped({**ZURICH, "../escaped.jpg": b"x"}),
        zipped({**ZURICH, "a\\..\\..\\canon\\escaped.jpg": b"x"}),
        zipped({**ZURICH, "C:/canon/escaped.jpg": b"x"}),
        tarred({"/train/canon/escaped.jpg": b"x"}),
        tarred({"train/canon/0.jpg": b""}, type=tarfile.SYMTYPE, linkname="../../escaped.jpg"),
    ],
    ids=["parent", "backslash", "drive", "absolute", "link"],
)
def test_a_hostile_archive_is_refused(install, home, content):
    assert "unsafe archive" in install("zurich", content, code=1).err
    assert_absent(home)
    assert not list(home.parent.rglob("escaped.jpg"))


def test_a_refused_archive_is_closed_so_that_windows_can_delete_it(tmp_path):
    (path := tmp_path / "set.zip").write_bytes(zipped({"../escaped.jpg": b"a"}))
    with pytest.raises(archives.ArchiveError) as refusal:  # its traceback keeps the reader alive
        list(archives.safe_members(path))
    assert "unsafe archive" in str(refusal.value)
    assert str(path.resolve()) not in [file.path for file in psutil.Process().open_files()]


def test_an_archive_that_grows_too_much_is_refused(install, monkeypatch):
    monkeypatch.setattr(archives, "FREE_GROWTH", 10**6)
    bomb = zipped({"train/canon/0.jpg": bytes(5 * 10**6)}, zipfile.ZIP_DEFLATED)
    assert "unpacks to more than" in install("zurich", bomb, code=1).err


@pytest.mark.parametrize(("mode", "end"), [("w:gz", -4), ("w", 1024)])
def test_a_cut_tar_is_refused(install, home, mode, end):
    content = tarred({"train/canon/0.jpg": b"a", "train/canon/1.jpg": b"b"}, mode)
    assert "cut short" in install("zurich", content[:end], code=1).err
    assert_absent(home)


@given(
    st.lists(st.sampled_from(["..", ".", "", "a", "canon", "C:", "0.jpg"]), min_size=1),
    st.sampled_from("/\\"),
)
def test_no_accepted_name_leaves_the_folder(tmp_path_factory, parts, separator):
    path = tmp_path_factory.getbasetemp() / "names.zip"
    path.write_bytes(zipped({separator.join([*parts, "0.jpg"]): b"x"}))
    try:
        names = [name for name, _ in archives.safe_members(path)]
    except archives.ArchiveError:
        assert parts[0] == "" or {"..", "C:"} & set(parts)
    else:
        assert [Path(os.path.normpath(path / name)).is_relative_to(path) for name in names] == [True]


def test_another_set_is_refused(install, home):
    assert "not the layout of synburst-val" in install("synburst-val", zipped(ZURICH), code=1).err
    assert_absent(home, "synburst-val")


BURST = ["samsung_00/im_raw.png", "samsung_00/meta_info.pkl", "canon/im_raw.png"]


@pytest.mark.parametrize(
    ("name", "given", "expected"),
    [
        (
            "synburst-val",
            ["syn_burst_val/0000/im_raw_00.png", "__MACOSX/0000/._im_raw_00.png", ".DS_Store"],
            ["bursts/0000/im_raw_00.png"],
        ),
        (
            "synburst-val",
            ["V\\bursts\\0000\\im_raw_00.PNG", "V\\gt\\0000\\im_rgb.png"],
            ["bursts/0000/im_raw_00.PNG", "gt/0000/im_rgb.png"],
        ),
        (
            "burstsr-val",
            [f"{burst}/{file}" for burst in ("val/v", "train_00/t") for file in BURST],
            [f"v/{file}" for file in BURST],
        ),
        (
            "gehler",
            ["cs/png/IMG_0284.png", "fc4/a.png", "fc4/IMG_0284_macbeth.txt", "folds.mat", "ground_truth.mat"],
            ["images/IMG_0284.png", "coordinates/IMG_0284_macbeth.txt", "folds.mat", "ground_truth.mat"],
        ),
        ("spen-depth", ["d/noisy/1.png", "d/notes.md"], ["d/noisy/1.png", "d/notes.md"]),
    ],
)
def test_archives_are_brought_to_one_layout(install, name, given, expected):
    install(name, tarred(dict.fromkeys(given, b"x")))
    assert tree(find_dataset(name)) == set(expected)


def test_a_folder_of_split_archives_and_loose_files(cli, tmp_path):
    content = zipped({"PNG/SonyA57_0001.PNG": PHOTO})
    (tmp_path / "SonyA57_PNG.zip.001").write_bytes(content[:1000])
    (tmp_path / "SonyA57_PNG.zip.002").write_bytes(content[1000:])
    (tmp_path / "SonyA57_gt.mat").write_bytes(b"labels")
    cli("download", "nus", "--from", tmp_path)
    assert tree(find_dataset("nus")) == {"images/SonyA57_0001.PNG", "ground_truth/SonyA57_gt.mat"}


def test_one_bad_part_fails_the_whole_set(cli, site, home):
    site.files["/more"] = b"Too many users"
    cli("download", "zurich", "--from", f"{site.url}/z.zip", "--from", f"{site.url}/more", code=1)
    assert_absent(home)


def test_an_installed_set_is_replaced_only_when_told_and_only_by_a_sound_one(install, home):
    install("zurich", zipped(ZURICH))
    other = zipped({"train/canon/7.jpg": b"x"})
    assert "--overwrite" in install("zurich", other, code=1).err
    install("zurich", other[:-9], "--overwrite", code=1)
    assert_complete(home)
    install("zurich", other, "--overwrite")
    assert tree(find_dataset("zurich")) == {"train/canon/7.jpg"}


def test_the_users_own_folder_and_inputs_are_never_replaced(cli, install, tmp_path):
    (tmp_path / "zurich").mkdir()
    (tmp_path / "zurich/mine.txt").write_text("mine")
    assert (
        "did not make it" in install("zurich", zipped(ZURICH), "--out", tmp_path, "--overwrite", code=1).err
    )
    install("zurich", zipped(ZURICH))
    assert (
        "move it out"
        in cli("download", "zurich", "--from", find_dataset("zurich"), "--overwrite", code=1).err
    )


def test_a_set_that_the_config_borrows_from_another_is_not_replaced(cli, install, home):
    install("zurich", zipped(ZURICH))
    cli("config", "set", "datasets.calib-crops", find_dataset("zurich"))
    install("calib-crops", zipped({"a-0.jpg": b"x"}), "--overwrite")
    assert_complete(home)


def test_two_runs_do_not_share_one_set(install, home):
    with filelock.FileLock(home / "data/.zurich.lock"):
        assert "right now" in install("zurich", zipped(ZURICH), code=1).err


def test_weights_are_checked_and_become_the_default(install, tmp_path):
    import torch

    def saved(weights):
        torch.save(weights, content := io.BytesIO())
        return content.getvalue()

    class Payload:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    assert "plain weights" in install("pwcnet", saved({"a": Payload()}), code=1).err
    assert not (tmp_path / "ran").exists()
    weights = {str(index): torch.zeros(1) for index in range(125)}
    assert "other weights" in install("pwcnet", saved(weights), code=1).err
    content = saved(weights | {"moduleExtractor.moduleOne.0.weight": torch.zeros(16, 3, 3, 3)})
    install("pwcnet", content)
    assert Path(load_settings().checkpoints["pwcnet"]).read_bytes() == content


def test_poly_haven_grows_to_the_count(cli, site, point):
    point("polyhaven", api=site.url)
    names = ["hall", "field", "bridge", "no_jpeg", "../escaped"]
    site.files["/assets?type=hdris"] = json.dumps(dict.fromkeys(names, 0)).encode()
    for name in names:
        file = {"url": f"{site.url}/{name}.jpg", "md5": hashlib.md5(name.encode()).hexdigest()}
        site.files[f"/files/{name}"] = json.dumps({} if name == "no_jpeg" else {"tonemapped": file}).encode()
        site.files[f"/{name}.jpg"] = name.encode()
    assert "Poly Haven" in cli("download", "polyhaven", "--count", 2).err
    assert len(tree(find_dataset("polyhaven"))) == 2
    cli("download", "polyhaven", "--count", 9)
    assert tree(find_dataset("polyhaven")) == {"hall.jpg", "field.jpg", "bridge.jpg"}
    assert sum(path.endswith(".jpg") for path, _ in site.requests) == 3
    assert all(headers["User-Agent"].startswith("burstsr/") for _, headers in site.requests)


def test_bad_usage(cli):
    assert "did you mean zurich" in cli("download", "zurik", code=2).err
    assert "exactly one name" in cli("download", "--from", "a.zip", code=2).err
