"""The challenge track's other spelling, `synthetic`, works wherever release 0.1.0 took or gave it."""

import json

from stored_sets import challenge_set

from burstsr_cli.engine.storage.settings import load_settings
from burstsr_cli.engine.training.recipe_files import load_recipe


def test_recipes_take_either_word(tmp_path):
    (tmp_path / "extends.yaml").write_text("extends: synthetic")
    (tmp_path / "stored.yaml").write_text("task: synthetic\nsteps: 1")
    assert load_recipe("synthetic") == load_recipe(tmp_path / "extends.yaml") == load_recipe("challenge")
    assert load_recipe(tmp_path / "stored.yaml").task == "challenge"


def test_score_takes_either_word_and_its_json_keeps_one(cli, tmp_path):
    truth = challenge_set(tmp_path / "set", count=1)
    for track in ("synthetic", "Challenge"):
        run = cli("score", truth / "gt/0000/im_rgb.png", truth, "--track", track, "--json")
        assert json.loads(run.out)["track"] == "synthetic"
    assert "challenge, real" in cli("score", truth, truth, "--track", "other", code=2).err


def test_the_config_takes_either_word_and_stores_one(cli):
    cli("config", "set", "checkpoints.challenge", "mine")
    assert cli("config", "get", "checkpoints.synthetic").out == "mine\n"
    assert json.loads(cli("config", "show", "--json").out)["checkpoints"] == {"synthetic": "mine"}
    assert load_settings().checkpoints == {"challenge": "mine"}
    cli("config", "unset", "checkpoints.synthetic")
    cli("config", "get", "checkpoints.challenge", code=1)
