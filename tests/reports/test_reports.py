"""The reports, through the programs that read them."""

import json
import os
import re
import shutil
import subprocess
import sys
from dataclasses import replace
from xml.etree import ElementTree

import msgspec
import pytest
from markdown_it import MarkdownIt

from driving import SAMPLES
from made_up import case, command, result, write
from vitbench.cli.main import main
from vitbench.core.presenting.charts import Scale
from vitbench.features.compare.sides.changes import with_gaps_marked
from vitbench.records.gate import Gate
from vitbench.records.result import Command, Ratio, Release, Result

NASTY = "<script>document.title='owned'</script> | *a* `b` [c](d) _e_ &amp; \x01"
CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")


@pytest.fixture
def stored(tmp_path):
    finding = {"kind": "wrong_output", "message": NASTY, "remedy": NASTY}
    cases = [
        case("right", noise=0.02),
        case(NASTY, verdict="broken", findings=[finding]),
        case("slow", 2, verdict="slow"),
    ]
    return write(tmp_path / "result.json", result([*cases, case("starved", verdict=None, latency=None, parity=None)]))


def report(file, flag, *more):
    written = file.with_name(f"report.{flag}")
    main(["report", str(file), f"--{flag}", str(written), *more])
    return written


def test_markdown_keeps_users_text_as_text(stored):
    html = MarkdownIt("commonmark").enable("table").render(report(stored, "markdown").read_text())
    assert set(re.findall(r"<(\w+)", html)) == {
        "h2",
        "h3",
        "p",
        "br",
        "strong",
        "table",
        "thead",
        "tbody",
        "tr",
        "th",
        "td",
    }
    assert "&lt;/script&gt; | *a* `b` [c](d) _e_ &amp;amp;" in html


@pytest.mark.parametrize(("flags", "failures"), [([], "2"), (["--fail-on=none"], "0")])
def test_junit_fails_exactly_where_the_exit_code_does(stored, flags, failures):
    suite = ElementTree.parse(report(stored, "junit", *flags)).find("testsuite")
    assert [suite.get(key) for key in ("tests", "failures", "errors")] == ["4", failures, "1"]
    assert suite[1].get("name") == NASTY[:-1]


def test_junit_has_a_failing_test_for_a_vanished_case(tmp_path):
    old, new = (
        write(tmp_path / "a.json", result([case("a"), case("b")])),
        write(tmp_path / "b.json", result([case("a")])),
    )
    command(tmp_path, "compare", old, new, "--junit", tmp_path / "report.xml")
    assert ElementTree.parse(tmp_path / "report.xml").find(".//testcase[@name='b']/failure").get("type") == "vanished"


def test_junit_has_only_the_attributes_that_its_schema_allows_on_the_root(stored):
    root = ElementTree.parse(report(stored, "junit")).getroot()
    assert set(root.attrib) == {"tests", "failures", "errors"}
    assert root[0].get("skipped") == "0"


def test_junit_has_an_error_for_a_case_that_an_earlier_release_could_not_judge(tmp_path):
    stored = json.loads((SAMPLES / "result-schema-1-releases.json").read_text())
    first, stored["changes"] = stored["releases"][0], []
    first["cases"][1].update(verdict=None, findings=[{"kind": "not_judged", "message": "No memory.", "remedy": ""}])
    (error,) = ElementTree.parse(report(write(tmp_path / "releases.json", stored), "junit")).iter("error")
    assert error.get("type") == f"not judged on {first['label']}"
    assert "No memory." in error.text


def test_one_shard_of_several_is_incomplete(tmp_path, capsys):
    def shard(number):
        content = {**result([case(str(number))]), "command": "sweep", "shard": [number, 2], "partial": True}
        return str(write(tmp_path / f"{number}.json", content))

    assert main(["report", shard(1)]) == 2
    assert "lacks shard 2/2" in capsys.readouterr().out
    assert [main(["report", *map(shard, numbers), "--fail-on=incomplete"]) for numbers in ([1], [1, 2])] == [1, 0]


@pytest.mark.parametrize(("releases", "timed", "gaps"), [(1, True, True), (2, True, False), (2, False, True)])
def test_releases_that_were_not_held_against_each_other_are_incomplete(releases, timed, gaps):
    one = msgspec.convert(result([case("a")]), Result)
    columns = [Release(str(n), one.environment, one.cases, {"a": Ratio(1)} if timed else {}) for n in range(releases)]
    marked = with_gaps_marked(replace(one, command=Command.RELEASES, releases=tuple(columns)))
    assert Gate(frozenset({"incomplete"})).of_result(marked) == gaps


def test_pytest_benchmark_compares_what_vitbench_writes(tmp_path):
    files = []
    for slowdown in (1, 2):
        folder = tmp_path / str(slowdown)
        stored = write(folder / "result.json", result([case("vit", slowdown)]))
        files.append(report(stored, "benchmark-json").rename(folder / f"run{slowdown}.json"))
    said = subprocess.check_output(
        [sys.executable, "-m", "pytest_benchmark", "compare", *files, "--columns=mean,rounds"], text=True, cwd=tmp_path
    )
    assert re.search(r"Name \(time in ms\).*\n-+\nvit .* 1\.0000 \(1\.0\) +3\nvit .* 2\.0000 \(2\.00\) +3\n", said), (
        said
    )


@pytest.mark.skipif(CHROMIUM is None, reason="there is no chromium on PATH")
def test_a_browser_shows_the_page_offline_and_users_text_stays_text(stored, tmp_path):
    page = report(stored, "html")
    flags = (
        "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking "
        "--disable-component-update"
    )
    flags += " --disable-sync --dump-dom" + " --no-sandbox" * (os.geteuid() == 0)
    dom = subprocess.run(
        [CHROMIUM, *flags.split(), f"--user-data-dir={tmp_path / 'profile'}", page.as_uri()],
        capture_output=True,
        text=True,
        timeout=120,
    ).stdout
    assert "<title>vitbench: Fails: 1 broken, 1 slow, 1 not judged.</title>" in dom
    assert dom.count("<polygon") == 3
    assert "<script" not in dom
    assert "http" not in dom


def test_report_merges_runs(tmp_path):
    parts = [write(tmp_path / f"{name}.json", result([case(name)])) for name in "ab"]
    assert main(["report", *map(str, parts), "--json", str(tmp_path / "all.json")]) == 0
    assert [each["id"] for each in json.loads((tmp_path / "all.json").read_text())["cases"]] == ["a", "b"]
    assert main(["report", str(parts[0]), "--html", str(parts[0])]) == 2


def test_a_merge_hides_no_verdict_behind_that_of_another_torch(tmp_path):
    broken = write(tmp_path / "new.json", result([case("a", verdict="broken")]))
    assert main(["report", str(broken), str(write(tmp_path / "old.json", result([case("a")], 1, torch="2.11.0")))]) == 2


@pytest.mark.parametrize("sample", sorted(SAMPLES.glob("result-*.json")), ids=lambda file: file.stem)
def test_a_stored_result_opens_whole_in_every_report(sample, tmp_path):
    flags = [f"--{name}={tmp_path / name}" for name in ("json", "html", "markdown", "junit", "benchmark-json")]
    stored = json.loads(sample.read_text())
    assert main(["report", str(sample), "--fail-on=none", *flags]) == (2 if stored.get("shard") else 0)
    reread = json.loads((tmp_path / "json").read_text())
    assert holds(reread, stored)
    assert all(each["model"] in (tmp_path / "html").read_text() for each in stored["cases"])


def test_a_figure_near_overflow_is_drawn_at_the_edge():
    scale = Scale.over([1e-308, 1, 2, 1e308])
    assert scale(1e-308) == 0
    assert scale(2**0.5) == 50
    assert scale(1e308) == 100


def test_a_finding_names_the_release_that_has_it(tmp_path, capsys):
    stored = json.loads((SAMPLES / "result-schema-1-releases.json").read_text())
    first = stored["releases"][0]
    first["cases"][1].update(verdict="broken", findings=[{"kind": "crashed", "message": "Gone.", "remedy": ""}])
    main(["report", str(write(tmp_path / "releases.json", stored))])
    assert f"crashed  {first['cases'][1]['id']} on {first['label']}\n" in capsys.readouterr().out


def holds(whole, part):
    """A later release may add keys, and may lose none."""
    if isinstance(part, dict):
        return all(key in whole and holds(whole[key], value) for key, value in part.items())
    return len(whole) == len(part) and all(map(holds, whole, part)) if isinstance(part, list) else whole == part
