"""Which settings a fingerprint holds."""

from pydantic import StrictBool

import seqassets
from seqassets.graph.recorded_settings import fingerprint_settings


class Separated(seqassets.Stage):
    separator: StrictBool | int = True


def test_a_number_is_not_taken_for_a_default_of_true():
    found = [fingerprint_settings(Separated(separator=value)) for value in (True, 1, False)]
    assert repr(found) == repr([{}, {"separator": 1}, {"separator": False}])
