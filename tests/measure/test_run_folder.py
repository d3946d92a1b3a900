import argparse
import json
import random

import numpy as np
import pytest

from tf_perfhooks import run_folder


def test_folders_are_fresh_under_one_seed_and_draw_nothing_from_it(tmp_path):
    folders, draws = set(), set()
    for make in (True, True, False):
        random.seed(1)
        np.random.seed(1)
        if make:
            folders.add(run_folder(root=tmp_path, name="unet"))
        draws.add((random.random(), np.random.random()))
    assert (len(folders), len(draws), set(tmp_path.iterdir())) == (2, 1, folders)
    assert all(folder.name.startswith("unet-") for folder in folders)


def test_a_named_folder_wins_and_holds_the_masked_parameters(tmp_path):
    folder = run_folder(
        tmp_path / "mine", argparse.Namespace(lr=np.float32(0.5), api_key="abc"), root=tmp_path
    )
    assert list(tmp_path.iterdir()) == [folder] == [tmp_path / "mine"]
    assert json.loads((folder / "parameters.json").read_text()) == {"lr": 0.5, "api_key": "***"}


def test_only_rank_0_writes_to_a_shared_folder_but_a_trial_writes_to_its_own(tmp_path, monkeypatch):
    monkeypatch.setenv("SLURM_PROCID", "1")
    assert list(run_folder(tmp_path / "shared", {"lr": 1}).iterdir()) == []
    assert (run_folder(parameters={"lr": 1}, root=tmp_path) / "parameters.json").exists()


@pytest.mark.parametrize(
    ("name", "value", "advice"),
    [("HOROVOD_SIZE", "2", "hvd.init"), ("TF_CONFIG", '{"cluster": {"worker": ["a", "b"]}}', "a path")],
)
def test_ranks_that_could_not_agree_are_told_what_to_do(tmp_path, monkeypatch, name, value, advice):
    monkeypatch.setenv(name, value)
    with pytest.raises(RuntimeError, match=advice):
        run_folder(root=tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_bad_arguments_make_no_folder(tmp_path):
    with pytest.raises(TypeError, match="parameters must be"):
        run_folder(parameters=[1], root=tmp_path)
    with pytest.raises(ValueError, match="root="):
        run_folder(root=tmp_path, name="a/b")
    assert list(tmp_path.iterdir()) == []
