"""Stages for music: `parse_midi` and `midi_batches`. The work is done by `seqassets.midi`."""
