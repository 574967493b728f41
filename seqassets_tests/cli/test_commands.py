import os
import pty
import re
import subprocess
from contextlib import suppress

import pytest

from seqassets_tests.lab import numbered


@pytest.fixture
def gated(lab, own_stages):
    lab.write("a.csv", numbered(12))
    gate = {"use": "my_stages:Gate", "at": "7", "shut": str(lab.folder / "shut")}
    return lab.define({"path": "a.csv", "shard_rows": 5}, gate=gate)


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["build", "q"], 2, 'no pipeline or asset "q"'),
        (["build", "--shards", "9-2"], 2, "--shards"),
        (["build", "--workers", "0"], 2, "--workers"),
        (["plan", "-f", "absent.yaml"], 2, "absent.yaml cannot be read"),
        (["show", "p/gat"], 2, 'Did you mean "p/gate"'),
        (["show", "p/gate"], 1, "Run: seqassets build p/gate"),
        (["init", "molecule", "new"], 2, 'Did you mean "molecules"'),
    ],
)
def test_a_mistake_gets_a_message_and_its_exit_status(gated, arguments, status, message):
    result = gated.run(*arguments, status=status)
    assert message in result.stderr and not result.stdout


def test_a_shard_that_is_not_there_is_refused_once_the_source_is_built(gated):
    result = gated.run("build", "--shards", "7", status=2)
    assert "has the shards 0 to 2" in result.stderr
    assert re.search(r"p/raw +3 +0 +12 ", result.stdout) and "Not built: p/gate." in result.stdout


def test_json_is_alone_on_standard_output_though_a_stage_prints(gated):
    first = gated.json("build", "--shards", "0,2", "--workers", 2)["assets"]["p/gate"]
    assert (first["built"], first["missing"], first["version"]) == (2, 1, None)
    assert gated.json("status")["assets"]["p/gate"]["state"] == "1 shard due"
    assert gated.json("build", "--shards", "0,2")["runs"] == []
    rest = gated.json("build")["assets"]["p/gate"]
    assert (rest["built"], rest["reused"], rest["rows"]) == (1, 2, 12)
    gated.write("a.csv", numbered(13))
    assert gated.json("status")["assets"]["p/gate"]["state"] == "source changed"
    assert gated.json("plan")["assets"]["p/raw"]["due"] == [
        {"shard": 2, "reason": "rows added to a.csv"}
    ]


def test_users_text_is_neither_markup_nor_an_escape(lab):
    lab.write("a.jsonl", '{"[red]x": "[bold]C[/bold]\\u001b[2J :smile:"}')
    lab.define("a.jsonl").build()
    shown = lab.run("show", "p/raw").stdout
    assert "[red]x" in shown and "[bold]C[/bold]\\x1b[2J :smile:" in shown


@pytest.mark.parametrize("arguments", [["show", "p/raw"], ["sql", "select * from p.raw"]])
def test_users_text_is_printed_in_a_locale_that_cannot_spell_it(lab, arguments):
    lab.write("a.jsonl", '{"text": "caf\\u00e9"}')
    lab.define("a.jsonl").build()
    ascii_only = {"LC_ALL": "C", "PYTHONCOERCECLOCALE": "0", "PYTHONUTF8": "0"}
    command = lab.start(*arguments, env=os.environ | ascii_only, encoding="utf-8")
    out, err = command.communicate()
    assert command.returncode == 0, err
    assert "café" in out


def test_a_terminal_gets_a_bar_with_rate_and_time_left(gated):
    shut = gated.write("shut", "wait")
    screen, terminal = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "100"}
    build = gated.start("build", stderr=terminal, stdout=subprocess.DEVNULL, env=environment)
    os.close(terminal)
    seen = b""
    with suppress(OSError):  # The terminal closes when the command ends.
        while chunk := os.read(screen, 4096):
            seen += chunk
            if b"42% of 12 rows" in seen or len(seen) > 100_000:
                shut.unlink(missing_ok=True)
    assert build.wait() == 0
    assert re.search("p/gate .*━.*42% of 12 rows, .* rows/s, .* left", seen.decode())
