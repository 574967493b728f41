import pytest
from pydantic import ValidationError

from seqassets.midi.settings import SamplingSettings


def test_the_originals_spellings_are_understood():
    settings = SamplingSettings(encoder="prism", max_length=99, num_bars=8)
    assert settings == SamplingSettings(encoder="prism", max_length=99, num_bars=[8])
    assert SamplingSettings(**settings.model_dump()) == settings
    assert SamplingSettings(expressive=True, num_bars=16).encoder_name == "expressive"
    assert SamplingSettings(batch_size=32, accum_steps=4).rows_per_batch == 8


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"resolution": 24}, "should be 12"),
        ({"num_bars": [4, 16]}, "choose from 4, 8"),
        ({"num_bars": []}, "at least 1"),
        ({"num_bars": True}, "true or false"),
        ({"min_tracks": 13}, "above max_tracks"),
        ({"accum_steps": 5}, "must divide"),
        ({"expressive": True, "encoder": "prism"}, "contradicts"),
        ({"arch": "xl", "no_max_length": True}, "remove no_max_length"),
        ({"velocity_jitter": float("nan")}, "velocity_jitter"),
        ({"expressive": True, "encoder": "yellow"}, "contradicts encoder: yellow"),
    ],
)
def test_impossible_settings_are_refused(settings, message):
    with pytest.raises(ValidationError, match=message):
        SamplingSettings(**settings)
