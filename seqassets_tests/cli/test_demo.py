from seqassets_tests.lab import numbered


def test_the_demo_ends_by_naming_its_report(lab):
    # A project that is already there stays, so this needs none of the starters' models.
    lab.write("demo/a.csv", numbered(3))
    lab.write("demo/seqassets.yaml", "pipelines: {p: {source: {path: a.csv}}}")
    assert lab.run("demo").stdout.endswith(" demo/report.html\n")
    assert "word2" in (lab.folder / "demo/report.html").read_text()
