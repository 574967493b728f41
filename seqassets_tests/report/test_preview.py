"""The UI's pictures are images that stand alone."""

from xml.etree import ElementTree

import numpy as np
import pyarrow as pa

from seqassets.report.preview import picture_of
from seqassets_tests.midi.handmade import midi_file, play

SVG = "{http://www.w3.org/2000/svg}"


def picture(lab, source):
    lab.define(source).build()
    found = picture_of(lab.asset("raw")._snapshot)
    return found and (found.title, ElementTree.fromstring(found.svg))


def test_vectors_notes_and_lengths_are_drawn(lab):
    def arrow(name, values):
        table = pa.table({name: values})
        with pa.ipc.new_stream(str(lab.folder / "a.arrow"), table.schema) as writer:
            writer.write_table(table)
        return {"path": "a.arrow", "copy": True}

    numbers = pa.array(np.random.default_rng(0).random(40, np.float32))
    title, image = picture(lab, arrow("<v> & \x01", pa.FixedSizeListArray.from_arrays(numbers, 4)))
    assert (title, len(list(image.iter(f"{SVG}circle")))) == ("projection", 10)
    title, image = picture(lab, arrow("input_ids", [[1], [1], [1, 2]]))
    assert title == "lengths"
    assert [bar.text for bar in image.iter(f"{SVG}title")] == ["1: 2 rows", "2: 1 row"]
    lab.write("a.mid", midi_file(play([(0, 96, 60), (96, 96, 64)])))
    title, image = picture(lab, "a.mid")
    (notes,) = (path for path in image.iter(f"{SVG}path") if "notes" in path.get("class"))
    assert (title, notes.get("d").count("M")) == ("piano roll", 2)
    assert picture(lab, arrow("text", ["a", "bb"])) is None
