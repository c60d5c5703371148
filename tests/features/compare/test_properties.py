"""What holds of every result file, however it was made or damaged."""

import contextlib
import io
import json

from hypothesis import given
from hypothesis import strategies as st

import made_up
from driving import SAMPLES
from vitbench.cli.main import main
from vitbench.core.results import files as results
from vitbench.features.compare import two_results
from vitbench.records.gate import Exit, Gate

ODD = st.sampled_from([None, 0, -1, 1e308, -1e-308, 10**30, "", "<b>|\x1b", [], [0], [0, 0], {}, True])
CASES = st.lists(
    st.builds(
        made_up.case,
        name=st.text(min_size=1, max_size=8),
        slowdown=st.floats(0.01, 100),
        noise=st.floats(0, 0.5),
        kinds=st.lists(st.sampled_from(["fallback", "hazard", "of_a_later_vitbench"]), max_size=2),
        verdict=st.sampled_from(["ok", "slow", "broken", "unverifiable", "unavailable", None]),
    ),
    max_size=5,
    unique_by=lambda case: case["id"],
)


def stored(folder, cases):
    return results.read(made_up.write(folder.getbasetemp() / "stored.json", made_up.result(cases)))


def places(value):
    """Each container with each of its keys, but for the later items of a long list."""
    keys = value if isinstance(value, dict) else range(min(2, len(value))) if isinstance(value, list) else ()
    return [place for key in keys for place in [(value, key), *places(value[key])]]


@given(CASES)
def test_a_result_is_read_as_it_was_written(tmp_path_factory, cases):
    result, file = stored(tmp_path_factory, cases), tmp_path_factory.getbasetemp() / "again.json"
    results.write(file, result)
    assert results.read(file) == result


@given(CASES)
def test_a_run_passes_only_if_it_has_cases_and_each_is_right_or_unavailable(tmp_path_factory, cases):
    passes = bool(cases) and all(case["verdict"] in ("ok", "unavailable") for case in cases)
    assert (Gate().of_result(stored(tmp_path_factory, cases)) is Exit.OK) == passes


@given(CASES)
def test_nothing_changes_between_a_result_and_itself(tmp_path_factory, cases):
    result = stored(tmp_path_factory, cases)
    assert not two_results.compare(result, result, 5).changes


@given(st.sampled_from(sorted(SAMPLES.glob("result-*.json"))), st.data())
def test_no_value_in_a_result_brings_a_command_down(tmp_path_factory, sample, data):
    folder, content = tmp_path_factory.getbasetemp() / "damaged", json.loads(sample.read_text())
    found = places(content)
    container, key = found[data.draw(st.integers(0, len(found) - 1))]
    container[key] = data.draw(ODD)
    file = str(made_up.write(folder / "result.json", content))
    reports = [f"--{flag}={folder / f'.{flag}'}" for flag in ("html", "markdown", "junit", "benchmark-json")]
    with contextlib.redirect_stderr(io.StringIO()) as said, contextlib.redirect_stdout(io.StringIO()):
        for command in (["report", file], ["compare", str(sample), file], ["history", str(folder)]):
            main([*command, *reports])
    assert "Traceback" not in said.getvalue(), (key, container[key], said.getvalue())
