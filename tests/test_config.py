import json
import subprocess
import sys
from pathlib import Path

import pytest

from burstsr_cli.engine.storage.settings import config_path, find_dataset


def shown(cli):
    return json.loads(cli("config", "show", "--json").out)


def test_a_named_data_set_is_found_from_any_folder(cli, tmp_path, monkeypatch):
    (tmp_path / "mes données [1]").mkdir()
    monkeypatch.chdir(tmp_path)
    cli("config", "set", "datasets.mine", "mes données [1]")
    monkeypatch.chdir(tmp_path.parent)
    assert find_dataset("mine") == tmp_path / "mes données [1]"
    assert cli("config", "get", "datasets.mine").out == f"{tmp_path / 'mes données [1]'}\n"
    assert cli("config").out == f"datasets.mine = {tmp_path / 'mes données [1]'}\n"


def test_unset_removes_one_key(cli, tmp_path):
    cli("config", "set", "datasets.a", tmp_path)
    cli("config", "set", "checkpoints.real", "handheld-x2")
    cli("config", "unset", "datasets.a")
    assert shown(cli) == {"version": 1, "datasets": {}, "checkpoints": {"real": "handheld-x2"}}
    assert "not set" in cli("config", "unset", "datasets.a", code=2).err
    assert "not set" in cli("config", "get", "datasets.a", code=1).err


@pytest.mark.parametrize(
    "key", ["dataset.zurich", "checkpoints.syntetic", "datasets", "datasets.", "version"]
)
def test_a_misspelt_key_is_an_error(cli, key, tmp_path):
    assert f"unknown key '{key}'" in cli("config", "set", key, tmp_path, code=2).err
    assert not config_path().exists()


@pytest.mark.parametrize(
    ("text", "cause"), [("datsets: {a: b}", "unknown key 'datsets'"), ("datasets: [", "not valid YAML")]
)
def test_a_broken_file_is_named_and_left_alone(cli, text, cause, tmp_path):
    config_path().parent.mkdir()
    config_path().write_text(text)
    for command in (["show"], ["set", "datasets.a", tmp_path]):
        assert f"config.yaml: {cause}" in cli("config", *command, code=1).err
    assert config_path().read_text() == text
    assert str(config_path()) in cli("config", "path").out


def test_a_file_from_notepad_reads_the_same(cli):
    config_path().parent.mkdir()
    config_path().write_bytes(b"\xef\xbb\xbfdatasets:\r\n\r\n  a: C:\\data\\a\r\ncheckpoints:\r\n")
    assert shown(cli)["datasets"] == {"a": "C:\\data\\a"}


def test_home_moves_every_folder(cli, home):
    places = json.loads(cli("config", "path", "--json").out)
    assert len(places) == 4 and all(Path(place).is_relative_to(home) for place in places.values())


@pytest.mark.parametrize(
    "command", ["--help", "config set datasets.a .", "download", "calib measure roll --value 1 --error 2"]
)
def test_light_commands_start_without_torch(command):
    run = [sys.executable, "-X", "importtime", "-m", "burstsr_cli", *command.split()]
    imports = subprocess.run(run, capture_output=True, text=True, check=True).stderr.split()
    assert "typer" in imports and "torch" not in imports and "cv2" not in imports
