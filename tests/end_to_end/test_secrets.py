"""A secret in `--model-kwargs` is in nothing that vitbench shows, or writes for others."""

import ast
import os

import pytest

from made_up import case, result, write
from vitbench.cli.main import main
from vitbench.records import secrets
from vitbench.records.errors import Cause, Failure

TOKEN = "hf_Zq81LmW0pXv7RtYb3NcK5dGhJ2sAe9"


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("token", "swordfish"),
        ("apiKey", "abc"),
        ("hub", TOKEN),
        ("source", "https://me:swordfish@example.com/w.pth"),
        ("source", "s3://bucket/w.pth?sig=abcd"),
        ("storage", {"anon": False, "password": "swordfish"}),
        ("headers", [("X-Id", f"Bearer {TOKEN}")]),
        ("blob", TOKEN.encode()),
        ("pin", 482913),
        ("id", "123e4567-e89b-12d3-a456-426614174000"),
    ],
)
def test_what_may_be_a_secret_is_hidden_and_a_script_reads_it_from_the_environment(key, value, monkeypatch):
    assert secrets.shown(key, repr(value)) == f"{key}=<hidden>"
    source = secrets.as_source(values := {key: value, "depth": 2})
    assert repr(value) not in source
    for name, text in secrets.environment_for(values).items():
        monkeypatch.setenv(name, text)
    assert eval(source, {"os": os, "ast": ast}) == values


@pytest.mark.parametrize(
    "kwarg",
    [
        "depth=12",
        "class_token=False",
        "reg_tokens=4",
        "pad_token_id=50256",
        "token=None",
        "global_pool='token'",
        "attn_implementation='flash_attention_2'",
        "checkpoint='runs/best.pth'",
        "img_size=(224, 192)",
        "overlay={'mean': [0.5], 'mode': 'bicubic'}",
    ],
)
def test_a_setting_is_shown(kwarg):
    assert secrets.shown(*kwarg.split("=")) == kwarg


@pytest.mark.parametrize(
    ("value", "said", "secret"),
    [
        (TOKEN, f"401 for {TOKEN}.", TOKEN[3:12]),
        (TOKEN, f"401 for {TOKEN[:17]}…", TOKEN[3:12]),
        (f"Bearer {TOKEN}", f"401 for {TOKEN}", TOKEN[3:12]),
        ("https://me:swordfish@example.com/w", "401 for password swordfish", "swordfish"),
        ("https://example.com/w?sig=a%2Bbcd", "401 for sig a+bcd", "bcd"),
        ("P@ss Word", "401 for P%40ss%20Word", "Word"),
    ],
)
def test_an_error_loses_a_secret_in_whatever_form_it_quotes_it(value, said, secret):
    failure = secrets.concealed(Failure(Cause.RAISED, said, said, said, said), [("source", repr(value))])
    assert secret not in repr(failure)
    assert failure.reason.startswith("401 for")
    assert failure.cause is Cause.RAISED


@pytest.mark.parametrize(
    "flags",
    [["--model-kwarg", f"token={TOKEN}"], ["--model-kwargs", "a=1", f"token={TOKEN}"], ["--model-kwargs", TOKEN]],
)
def test_a_slip_on_the_command_line_does_not_print_it(flags, capsys, tmp_path):
    assert main(["export", "timm:test_vit3", f"--artifacts={tmp_path}", *flags]) == 2
    assert TOKEN.lower() not in capsys.readouterr().err.lower()


def test_a_stored_result_that_holds_one_is_reported_without_it(tmp_path, capsys):
    stored = result([case("a", options=f"size=(1, 2), token='{TOKEN}', weights best.pth")])
    assert main(["report", str(write(tmp_path / "old.json", stored))]) == 0
    assert "size=(1, 2), token=<hidden>, weights best.pth" in capsys.readouterr().out


HUB = """
import tiny, torch

def make(token): return tiny.ViT(1)
def denied(token): raise PermissionError(f"401 for https://example.com/w?access={token}")
"""


def test_no_report_error_or_shipment_holds_it(project):
    (project.folder / "hub.py").write_text(HUB)
    models = "".join(f'[[models]]\nmodel = "hub.py:{name}"\n' for name in ("make", "denied"))
    reports = [f"--{flag}=told/{flag}" for flag in ("json", "html", "markdown", "junit", "benchmark-json")]
    ran = [
        project.export_suite(f'format = "torchscript"\nmodel_kwargs = {{ token = "{TOKEN}" }}\n{models}'),
        project("run", "--parity-only", *reports),
        project("ship", "make/torchscript", "--parity-only", "--to=told/release"),
    ]
    assert [each.code for each in ran] == [0, 1, 0]
    assert "401 for https://example.com/w?access=<hidden>" in ran[1].out
    assert all(TOKEN not in each.out + each.err for each in ran)
    told = [file for file in (project.folder / "told").rglob("*") if file.is_file()]
    assert [file.name for file in told if TOKEN.encode() in file.read_bytes()] == []
