from dataclasses import replace

import pytest
from pydantic import TypeAdapter

from czsl_core.errors import UserError
from czsl_core.methods import TRAINABLE, StoredSettings
from czsl_core.methods.presets import PRESETS, make_settings


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        ("cams", {"optimizer": "sgd"}, "optimizer is 'sgd'.*'adamw' or 'adam'"),
        ("cams", {"lr": float("nan")}, "lr is nan"),
        ("cams", {"latents": 0}, "latents is 0.*1"),
        ("csp", {"epochs": 2.5}, "epochs is 2.5"),
        ("cds", {"specificity": "some"}, "specificity is 'some'"),
        ("cds", {"branches": "gcao"}, "three branches"),
        ("cds", {"lora_rank": 4}, "takes no LoRA"),
    ],
)
def test_a_wrong_value_is_named_however_it_is_set(method, changes, message):
    with pytest.raises(UserError, match=message):
        make_settings(method, **changes)
    with pytest.raises(UserError, match=message):
        replace(make_settings(method), **changes)


def test_a_misspelt_setting_is_refused_and_another_methods_is_ignored():
    with pytest.raises(UserError, match="no setting 'epoch'"):
        make_settings("csp", epoch=2)
    assert make_settings("csp", latents=3) == make_settings("csp")


@pytest.mark.parametrize(
    ("method", "preset"),
    [
        (m, p)
        for m in TRAINABLE
        for p in PRESETS
        if (m != "few-shot" or p in ("quick", "demo")) and (m, p) != ("field-queries", "general")
    ],
)
def test_every_preset_is_stored_and_read_back_whole(method, preset):
    settings, adapter = make_settings(method, preset), TypeAdapter(StoredSettings)
    assert adapter.validate_json(adapter.dump_json(settings)) == settings
