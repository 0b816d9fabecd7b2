import pytest
from harness.jobs import Store, run_all, stored
from harness.markdown import figure, figures, fill, percent, table


def test_a_stored_job_runs_once_for_each_set_of_arguments(tmp_path):
    calls = []

    @stored
    def square(store, value):
        calls.append(value)
        return {"square": value**2}

    results = [square(Store(tmp_path), value)["square"] for value in (2, 3, 2)]
    assert results == [4, 9, 4]
    assert calls == [2, 3]


def test_only_the_named_jobs_are_considered_and_an_unknown_name_is_refused(tmp_path):
    @stored
    def echo(store, value):
        return {"value": value}

    store = Store(tmp_path)
    jobs = [(echo, (1,)), (echo, (2,))]
    echo(store, 1)
    run_all(store, jobs, workers=1, only=("echo-1",))
    assert not store.result_file("echo", 2).exists()
    with pytest.raises(SystemExit, match=r"No job is called echo-3\. Choose from echo\."):
        run_all(store, jobs, workers=1, only=("echo-3",))


def test_a_table_replaces_the_one_after_its_marker():
    rows = [{"steps": 12345, "seated": 0.995, "errors": [0.01234, 2.0]}, {"steps": None}]
    columns = {"A": figure("steps", "never"), "B": percent("seated"), "C": figures("errors")}
    page = "Before\n<!-- table: scores -->\n| old |\n| --- |\n\nAfter\n"
    assert fill(page, {"scores": table(rows, columns)}).splitlines() == [
        "Before",
        "<!-- table: scores -->",
        "| A | B | C |",
        "| --- | --- | --- |",
        "| 12,300 | 99.5% | 0.0123 / 2 |",
        "| never | - | - |",
        "",
        "After",
    ]
