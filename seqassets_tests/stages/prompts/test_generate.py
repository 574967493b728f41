"""`generate` against a stand-in server."""

import asyncio
import json
import logging
import os
import random
import signal
import socket
from base64 import b64encode
from collections import Counter

import pyarrow as pa
import pytest
from aiohttp import web
from typer.testing import CliRunner

import seqassets
from seqassets import SeqassetsError, UsageError
from seqassets.cli import app
from seqassets.engine.build import Build
from seqassets.engine.progress import Reporter
from seqassets.engine.reports.plan import plan_report
from seqassets.graph.operation import Compute
from seqassets.stages.prompts import chat_server
from seqassets.testing import run_stage
from seqassets_tests.engine.execution.servers import dask_cluster
from seqassets_tests.lab import numbered, wait_until
from seqassets_tests.stages.prompts.stand_in import completion, echo, error, stand_in

KEY = "dummy-key/of-the-tests-0123456789"
GRADE = {"type": "object", "properties": {"grade": {"type": "integer"}}, "required": ["grade"]}


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setattr(chat_server, "_FIRST_PAUSE", 0.005)
    with stand_in() as running:
        yield running


def asking(server, **settings):
    return {"use": "generate", "url": server.url, "model": "m", "prompt": "{text}"} | settings


def ask(server, rows, **settings):
    settings = asking(server, **settings)
    return run_stage(settings.pop("use"), rows, **settings)


def texts(*values):
    return [{"text": value} for value in values]


def words(numbers):
    return sorted(f"word{number}" for number in numbers)


def define(lab, server, rows, shard_rows=10, **settings):
    lab.write("a.csv", numbered(rows))
    return lab.define({"path": "a.csv", "shard_rows": shard_rows}, asked=asking(server, **settings))


def command(lab, *arguments):
    result = CliRunner().invoke(app, [*map(str, arguments), "-f", str(lab.file)])
    assert result.exit_code == 0, result.output
    return result.output


def test_a_request_is_the_filled_prompt_with_the_settings(server):
    rows = [{"text": "50%", "my n": 2, "a": {"b": ["x"]}}, {"text": None, "my n": 3, "a": None}]
    prompt = r'{text} of {my n}, {a.b[0]} in {a}: \boxed{{x}}, {{{text}}}, {"k": {"j": 1}}'
    settings = {"temperature": 0, "max_tokens": 9, "options": {"top_p": 0.5}, "system": "Be {text}"}
    result = ask(server, rows, prompt=prompt, **settings)
    filled = r'50% of 2, x in {"b": ["x"]}: \boxed{x}, {50%}, {"k": {"j": 1}}'
    messages = [{"role": "system", "content": "Be 50%"}, {"role": "user", "content": filled}]
    sent = {"model": "m", "messages": messages, "temperature": 0, "max_tokens": 9, "top_p": 0.5}
    assert server.bodies == [sent]
    assert result.rows.to_pylist() == [rows[0] | {"reply": filled.upper()}]
    assert result.set_aside == {"empty": 1}
    assert result.counts == {"requests": 1, "prompt_tokens": 7, "completion_tokens": 3}


def test_a_conversation_is_answered_anew_or_continued(server):
    turns = [{"from": "human", "value": "Hi"}, {"from": "gpt", "value": "Yo"}]
    rows = [{"chat": turns, "system": "Be kind"}, {"chat": [], "system": None}]
    assert ask(server, rows, messages="chat", prompt=None).set_aside == {"empty": 1}
    ask(server, rows, messages="chat", prompt="Grade that.", system="Be strict")
    assert [[tuple(m.values()) for m in body["messages"]] for body in server.bodies] == [
        [("system", "Be kind"), ("user", "Hi")],
        [("system", "Be strict"), ("user", "Hi"), ("assistant", "Yo"), ("user", "Grade that.")],
    ]


def test_calls_of_tools_are_sent_as_the_protocol_spells_them(lab, server):
    call = {"id": "1", "type": "function", "function": {"name": "add", "arguments": {"a": 1}}}
    turns = [
        {"role": "user", "content": [{"type": "text", "text": "Add."}]},
        {"role": "assistant", "content": None, "tool_calls": [call], "weight": 0},
        {"role": "tool", "content": "2", "tool_call_id": "1"},
    ]
    lab.write_rows("a.jsonl", [{"messages": turns}])
    lab.define("a.jsonl", asked=asking(server, messages="messages", prompt=None)).build()
    call["function"]["arguments"] = '{"a": 1}'
    assert server.bodies[0]["messages"] == [
        {"role": "user", "content": "Add."},
        {"role": "assistant", "content": "", "tool_calls": [call]},
        turns[2],
    ]


def test_a_schema_gives_typed_columns_and_every_answer_is_held_to_it(server):
    async def repeat(prompt, request):
        return completion(prompt)

    server.answer = repeat
    properties = {
        "grade": {"type": "integer"},
        "score": {"anyOf": [{"type": "number"}, {"type": "null"}]},
        "tags": {"type": "array", "items": {"$ref": "#/$defs/tag"}},
        "either": {"type": ["string", "integer"]},
    }
    tag = {"type": "object", "properties": {"name": {"enum": ["a", "b"]}, "more": {}}}
    schema = GRADE | {"properties": properties, "$defs": {"tag": tag}}
    good = [
        '{"grade": 3.0, "score": 1, "tags": [{"name": "a", "more": [1]}], "either": 7}',
        '<think>Hm.</think>\n```json\n{"grade": 4, "other": 1}\n```',
    ]
    bad = ["Five!", "{}", '{"grade": "3"}', '{"grade": 1e30}', '{"grade": 1, "score": NaN}', "null"]
    result = ask(server, texts(*good, *bad), schema=schema, drop=["text"])
    assert result.rows.to_pylist() == [
        {"grade": 3, "score": 1.0, "tags": [{"name": "a", "more": "[1]"}], "either": "7"},
        {"grade": 4, "score": None, "tags": None, "either": None},
    ]
    assert result.rows.schema.types[:2] == [pa.int64(), pa.float64()]
    assert result.set_aside == {"invalid_answer": len(bad)}
    assert server.bodies[0]["response_format"]["json_schema"]["schema"] == schema
    plain = ask(server, texts("true", "2"), schema={"type": "boolean"}, output="ok")
    assert plain.rows.to_pylist() == [{"text": "true", "ok": True}]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"prompt": "{txt}"}, 'has no "txt". Did you mean "text"?'),
        ({"prompt": "Hello"}, "names no column"),
        ({"prompt": None}, "add prompt:"),
        ({"url": "127.0.0.1:8000"}, "write a URL"),
        ({"url": "http://127.0.0.1:80o0/v1"}, "write a URL"),
        ({"schema": {"type": "whole"}}, "no JSON Schema"),
        ({"schema": {"grade": "integer"}}, "allows anything"),
        ({"schema": {"$ref": "http://127.0.0.1:9/a.json"}}, "not in this schema"),
        ({"options": {"n": 2}}, "set samples:"),
        ({"key_env": "NO_SUCH_KEY"}, "NO_SUCH_KEY is not set"),
        ({"key_env": KEY}, "name of the variable"),
    ],
)
def test_a_mistake_is_named_before_any_request(server, settings, message):
    with pytest.raises(UsageError, match=message) as raised:
        ask(server, texts("a"), **settings)
    assert not server.bodies and KEY not in str(raised.value)


def test_samples_are_numbered_and_more_of_them_ask_only_for_the_new(lab, server):
    async def by_seed(prompt, request):
        seed = (await request.json())["seed"]
        is_cut = prompt == "word2" or (prompt, seed) == ("word1", 11)
        return completion(f"{prompt} {seed}", "length" if is_cut else "stop")

    server.answer = by_seed
    define(lab, server, 3, samples=2, seed=10).build()
    rows = [(row["sample"], row["reply"]) for row in lab.rows("p/asked")]
    assert rows == [(0, "word0 10"), (1, "word0 11"), (0, "word1 10")]
    assert lab.version("asked").set_aside == {"cut_off": 1}
    assert lab.version("asked").counts["samples_cut_off"] == 1
    assert lab.version("asked").recipe.settings["samples"] == 2
    server.take()
    define(lab, server, 1, samples=3, seed=10).build()
    assert [body["seed"] for body in server.bodies] == [12]


def test_every_row_ends_with_an_answer_or_a_reason_and_the_key_is_nowhere(lab, server):
    """Each fault comes once for one row, and always for another."""
    tries = Counter()

    async def misbehave(prompt, request):
        tries[prompt] += 1
        fault, _, when = prompt.partition(" ")
        told = f"You sent {request.headers['authorization']}"
        if when == "once" and tries[prompt] > 1:
            fault = "none"
        if fault == "hang":
            await asyncio.Event().wait()
        if fault == "half":
            request.transport.write(b"HTTP/1.1 200 OK\r\nContent-Length: 99\r\n\r\n{")
        if fault in ("drop", "half"):
            request.transport.abort()
        return {
            "throttle": error(429, told, **{"retry-after-ms": "1"}),
            "html": web.Response(text=f"<html>{told}</html>", content_type="text/html"),
            "crash": error(503, told),
            "long": error(400, told),
            "refuse": completion(None, refusal=told),
            "ramble": completion("I would say 4."),
            "leak": completion(json.dumps({"grade": 1, "note": told})),
            "mute": completion(""),
        }.get(fault, completion('{"grade": 4}'))

    server.answer = misbehave
    passing = {"throttle": "throttled", "hang": "timeout"}
    passing |= dict.fromkeys(("html", "drop", "half", "crash"), "server_error")
    final = {"long": "bad_request", "refuse": "refused", "mute": "empty_answer"}
    final |= dict.fromkeys(("ramble", "leak"), "invalid_answer")
    good = [f"{fault} once" for fault in passing]
    lab.write_rows("a.jsonl", texts(*good, *passing, *final))
    settings = asking(server, schema=GRADE, timeout=3, retries=1)
    lab.define({"path": "a.jsonl", "shard_rows": 4}, asked=settings).build()
    assert lab.rows("p/asked") == [{"text": text, "grade": 4} for text in good]
    assert lab.version("asked").set_aside == Counter((passing | final).values())
    assert tries["long"] == tries["ramble"] == 1
    rejects = command(lab, "sql", "select value from rejects")
    assert "You sent Bearer ***" in rejects
    command(lab, "report", "--out", lab.folder / "report.html")
    command(lab, "push", "p/asked", lab.folder / "pushed")
    files = [path.read_bytes() for path in lab.folder.rglob("*") if path.is_file()]
    assert not [text for text in (*files, repr(lab.said).encode()) if KEY[10:].encode() in text]

    server.answer, _ = lambda *_: asyncio.sleep(0, completion('{"grade": 2}')), server.take()
    lab.define({"path": "a.jsonl", "shard_rows": 4}, asked=settings | {"retries": 2}).build()
    assert server.take() == sorted(passing | final)


def test_a_key_in_the_url_is_sent_and_shown_nowhere(lab, server, caplog):
    async def repeat_it(prompt, request):
        sent.add((request.headers["authorization"], request.query["code"]))
        told = f"{request.raw_path} {request.headers['authorization']} {request.query['code']}"
        return error(400, told) if prompt == "word1" else await echo(prompt, request)

    server.answer, sent, login = repeat_it, set(), b64encode(b"me:dummy/password").decode()
    url = server.url.replace("//", "//me:dummy%2Fpassword@") + "?code=dummy%2Bcode&v=2024-10"
    with caplog.at_level(logging.INFO):
        define(lab, server, 3, url=url).build()
    assert sent == {(f"Basic {login}", "dummy+code")}
    rejects = command(lab, "sql", "select value from rejects", "--json")
    assert "completions?code=***&v=2024-10 Basic *** ***" in rejects
    assert "completions?code=***" in caplog.text and "dummy" not in caplog.text


def test_one_name_at_two_servers_is_refused_where_the_answers_would_be_mixed_up(lab, server):
    lab.write("a.csv", numbered(2))
    with stand_in() as tuned:
        with pytest.raises(UsageError, match=r"stages\.b\.model: .* add seed: 1 "):
            lab.define("a.csv", a=asking(server), b=asking(tuned, output="other")).build()
        lab.define("a.csv", a=asking(server), b=asking(tuned, output="other", seed=1)).build()
        assert server.take() == tuned.take() == words(range(2))


def test_ctrl_c_keeps_the_answers_that_have_come(lab, server):
    async def slow_after_five(prompt, request):
        if len(server.bodies) > 5:
            await asyncio.Event().wait()
        return await echo(prompt, request)

    server.answer = slow_after_five
    process = define(lab, server, 12, concurrency=3).start("build")
    wait_until(lambda: len(server.bodies) == 8 or process.poll() is not None)
    process.send_signal(signal.SIGINT)
    process.communicate(timeout=120)
    server.answer, answered = echo, server.prompts[:5]
    server.take()
    lab.build()
    assert sorted(server.take() + answered) == words(range(12))


@pytest.mark.parametrize(
    ("status", "code", "message"),
    [
        (401, None, r"refuses the key. HTTP 401: Bearer \*\*\*"),
        (404, None, "no such model"),
        (429, "insufficient_quota", "more credit"),
        (400, None, "trivial request: HTTP 400"),
        (502, None, "trivial request: HTTP 502"),
    ],
)
def test_a_server_that_fails_every_request_stops_the_build(
    lab, server, monkeypatch, status, code, message
):
    monkeypatch.setattr(chat_server, "_SECONDS_AT_FIRST", 0)
    server.answer = lambda _, request: asyncio.sleep(
        0, error(status, request.headers["authorization"], code)
    )
    with pytest.raises(SeqassetsError, match=message):
        define(lab, server, 200, concurrency=4).build()
    assert len(server.bodies) < 20
    server.answer = echo
    lab.build()
    assert len(lab.rows("p/asked")) == 200


def test_a_server_that_goes_down_loses_no_answer_and_no_row(lab, server, monkeypatch):
    async def dying(prompt, request):
        if len(server.bodies) > 25:
            request.transport.abort()
        return await echo(prompt, request)

    monkeypatch.setattr(chat_server, "_SECONDS_AT_FIRST", 0)
    monkeypatch.setattr(chat_server, "_SECONDS_LATER", 0)
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        port = closed.getsockname()[1]
        with pytest.raises(SeqassetsError, match=f"server at 127.0.0.1:{port} does not answer"):
            define(lab, server, 40, url=f"http://127.0.0.1:{port}/v1").build()
    server.answer = dying
    with pytest.raises(SeqassetsError, match="the connection failed"):
        define(lab, server, 40, concurrency=4).build()
    server.answer, answered = echo, server.prompts[:25]
    server.take()
    lab.build()
    assert sorted(server.take() + answered) == words(range(40))


def test_a_429_pauses_every_request_for_as_long_as_it_says(server):
    async def throttle_once(prompt, request):
        if len(server.bodies) == 4:
            return error(429, "Slow down.", **{"retry-after": "1"})
        # The first three are answered during the pause, which frees their slots.
        while len(server.bodies) < 4:
            await asyncio.sleep(0.3)
        return await echo(prompt, request)

    server.answer = throttle_once
    assert len(ask(server, texts(*"abcdefghij"), concurrency=4).rows) == 10
    assert min(server.times[4:]) >= server.times[3] + 1


def test_only_new_requests_are_sent(either_store, lab, server, tmp_path):
    define(lab, server, 30).build()
    assert server.take() == words(range(30))
    assert "p/asked: 210 prompt_tokens, 90 completion_tokens, 30 requests" in lab.said
    edited = numbered(31).replace("word7\n", "word70\n") + "99,word30\n"
    lab.write("a.csv", edited)
    source = {"path": "a.csv", "shard_rows": 4}
    lab.define(source, renamed=asking(server, output="loud", concurrency=3)).build()
    assert server.take() == ["word30", "word70"]
    assert all(row["loud"] == row["text"].upper() for row in lab.rows("p/renamed"))

    command(lab, "gc", "--grace", "0s")
    command(lab, "verify", "--repair")
    command(lab, "copy", tmp_path / "copied")
    copied = seqassets.define(
        {"q": {"source": {"path": str(lab.folder / "a.csv")}, "stages": {"s": asking(server)}}},
        lab.folder,
        store=str(tmp_path / "copied"),
    )
    with Build(copied._require_graph(), Reporter(print)) as build:
        build.run()
    assert len(copied.asset("q/s").arrow()) == 32 and not server.take()
    define(lab, server, 2, model="other").build()
    assert server.take() == words(range(2))


def until_so_many_wait(server, count):
    """Hold the first answers until so many requests are in flight."""

    async def held(prompt, request):
        while server.peak < count:
            await asyncio.sleep(0.005)
        await asyncio.sleep(0.005)
        return await echo(prompt, request)

    server.answer = held


@pytest.mark.parametrize("where", ["local", pytest.param("dask", marks=pytest.mark.slow)])
def test_the_concurrency_is_reached_and_held_across_shards_and_workers(lab, server, where):
    until_so_many_wait(server, 12)
    define(lab, server, 60, shard_rows=3, concurrency=12, timeout=120, retries=0)
    if where == "local":
        lab.build(workers=3)
    else:
        with (
            dask_cluster(lab.folder) as address,
            Build(lab.graph, Reporter(print), compute=Compute(scheduler=address)) as build,
        ):
            build.run()
    assert server.peak == 12 and server.take() == words(range(60))
    assert lab.column("asked", "reply") == [f"WORD{number}" for number in range(60)]


def test_two_builds_take_turns_so_neither_adds_to_the_limit_nor_pays_again(lab, server):
    async def once_the_other_waits(prompt, request):
        while "Waiting for another run to finish with m." not in lab.said:
            await asyncio.sleep(0.005)
        return await echo(prompt, request)

    lab.write("a.csv", numbered(12))
    stages = {"asked": asking(server, concurrency=3, timeout=120, retries=0)}
    sources = {"p": {"path": "a.csv"}, "q": {"path": "a.csv", "shard_rows": 5}}
    lab.define_all(**{name: {"source": each, "stages": stages} for name, each in sources.items()})
    server.answer, other = once_the_other_waits, lab.start("build", "q")
    wait_until(lambda: server.active or other.poll() is not None)
    lab.build_all("p")
    assert other.communicate(timeout=300) and other.returncode == 0
    assert server.peak <= 3 and server.take() == words(range(12))
    assert lab.rows("p/asked") == lab.rows("q/asked")


def test_a_kill_repeats_no_more_than_was_in_flight(either_store, lab, server):
    kills, chance = int(os.environ.get("SEQASSETS_TEST_KILLS", 2)), random.Random(0)
    rows, limit = 60 * kills + 20, 0

    async def until_the_kill(prompt, request):
        if len(server.bodies) >= limit:
            process.kill()
        await asyncio.sleep(chance.random() / 200)
        return await echo(prompt, request)

    define(lab, server, rows, shard_rows=50, concurrency=5)
    server.answer, runs = until_the_kill, []
    for _ in range(kills):
        limit = chance.randrange(10, 50)
        process = lab.start("build")
        _, errors = process.communicate(timeout=300)
        assert process.returncode == -9, errors
        wait_until(lambda: not server.active)
        runs.append(server.take())
    server.answer = echo
    lab.build()
    runs.append(server.take())
    for number, sent in enumerate(runs):
        later = {prompt for run in runs[number + 1 :] for prompt in run}
        assert len(sent) == len(set(sent)) and len(later.intersection(sent)) <= 5
    assert lab.column("asked", "reply") == [f"WORD{number}" for number in range(rows)]


def test_plan_counts_requests_and_a_sample_s_answers_are_kept(lab, server):
    def requests(asset="p/asked", sample=None):
        return plan_report(lab.graph, [], Reporter(print), sample)[asset]["requests"]

    lab.write("a.csv", numbered(20) + "20,word0\n21,\n")
    source = {"path": "a.csv", "shard_rows": 10}
    again = asking(server, prompt="Is {reply} right?", output="verdict")
    lab.define(source, asked=asking(server, samples=2), again=again)
    assert (requests()["due"], requests()["tokens"]) == (40, 55)
    assert (requests("p/again")["due"], requests("p/again")["waits_for"]) == (44, "p/asked")
    assert not server.bodies and not lab.store.exists()

    shown = command(lab, "plan", "--sample", 4)
    assert "p/asked: 32 requests due, with about 45 prompt tokens, and 10 answers kept." in shown
    assert "  text: word0\n  reply: WORD0\n  sample: 0\n" in shown
    assert "  verdict: IS WORD0 RIGHT?" in shown
    lab.build()
    assert len(server.take()) == 40 + 20

    lab.write("a.csv", numbered(21))
    assert requests()["due"] == 2
    lab.build_all("p/raw")
    assert requests()["due"] == 2 and not server.bodies
