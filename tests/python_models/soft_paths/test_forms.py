"""`SoftPathConfig` and `SoftPathModel` choose a form's own config and model."""

import copy
import json
import pickle

import pytest

import python_models
from python_models import InputError
from python_models.soft_paths import SoftPathConfig, SoftPathModel
from python_models.soft_paths.forms import FORMS
from python_models.soft_paths.hops.config import HopsConfig
from python_models.soft_paths.schema import Schema
from python_models.soft_paths.slots.config import SlotsConfig
from tests.support import zoo

SCHEMA = Schema(["<pad>", "<unknown>"], {"a": ["b"]}, ["a"], ["r"], ["b", "1"], 1, labels=["a"])


@pytest.mark.parametrize("form", FORMS)
def test_a_form_gets_its_own_model_which_can_be_copied(form):
    config = SoftPathConfig(form=form, heads=("query",))
    model = SoftPathModel(config, SCHEMA)
    assert isinstance(config, SoftPathConfig) and isinstance(model, SoftPathModel)
    for same in (model, copy.deepcopy(model), pickle.loads(pickle.dumps(model))):
        assert (type(same.config), type(same)) == FORMS[form]


def test_settings_may_be_given_by_position_or_repeat_a_fixed_value():
    assert SoftPathConfig("nodes", "conv") == SlotsConfig(reasoning="nodes", guide="conv")
    assert SoftPathConfig(form="hops", paths=1) == HopsConfig()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"form": "hops", "paths": 2}, "form=hops has no setting 'paths'"),
        ({"form": "steps", "hidden": 8}, "form=steps has no setting 'hidden'"),
        ({"form": "step"}, "the nearest is 'steps'"),
        ({"reasoning": "question"}, "bad setting"),
    ],
)
def test_what_a_form_lacks_is_refused(settings, message):
    with pytest.raises(InputError, match=message):
        SoftPathConfig(**settings)


@pytest.mark.parametrize(
    ("given", "recorded", "flags"), [({}, 32, 32), ({"most_relations": "all"}, "all", 40)]
)
def test_gqas_relations_are_merged_only_as_the_run_records(tmp_path, given, recorded, flags):
    path = zoo.gqa(tmp_path) / "train_sceneGraphs.json"
    graphs = json.loads(path.read_text())
    graphs["n0"]["objects"]["1"]["relations"] = [{"name": f"r{n}", "object": "2"} for n in range(19)]
    zoo.write(path, graphs)
    python_models.train("soft-paths", data=tmp_path, out=tmp_path / "run", steps=1, **given)
    details = json.loads((tmp_path / "run" / "config.json").read_text())["details"]
    assert (details["config"]["most_relations"], len(details["schema"]["relations"])) == (recorded, flags)
