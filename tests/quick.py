"""The quick tests, which also run on the newest Python and on the lowest versions of the dependencies.

`python -m tests.quick` runs them, and passes its arguments on to pytest. They take about a minute on one core.

A dependency's tests use what recon needs of it, and check the results. So a floor that is too low fails here.
"""

import sys

import pytest

_POSTGRES, _ALERTS = "tests/nightly/test_postgres.py", "tests/nightly/test_alerts.py"

BY_DEPENDENCY = {
    "polars": ["tests/engine/test_result.py", "tests/feeds/test_formats.py"],
    "numpy": ["tests/engine/test_cascade.py", "tests/matching/test_worked_examples.py"],
    "pyarrow": ["tests/feeds/test_typed.py"],
    "pydantic-core": ["tests/matching/test_options.py", "tests/jobs/test_job_file.py"],
    "annotated-types": ["tests/jobs/test_schema.py"],
    "jinja2": ["tests/periods/test_reports.py"],
    "xlsxwriter": ["tests/reports/test_workbook.py"],
    "obstore": [
        "tests/feeds/test_object_stores.py",
        "tests/nightly/test_buckets.py::test_credentials_may_come_from_a_profile",
    ],
    "iso4217": ["tests/statements/test_formats.py"],
    "lxml": ["tests/statements/test_formats.py", "tests/feeds/test_containers.py"],
    "rs-chardet": [
        "tests/feeds/test_text_files.py::test_pounds_in_a_windows_code_page",
        "tests/feeds/test_text_files.py::test_one_accented_word_in_windows_1252",
        "tests/feeds/test_text_files.py::test_other_code_pages_are_detected_in_ordinary_text",
    ],
    "webencodings": ["tests/feeds/test_text_files.py::test_encodings"],
    "rich": ["tests/test_progress.py"],
    "fastexcel": ["tests/feeds/test_formats.py"],
    "olefile": ["tests/feeds/test_odd_cells.py::test_a_stray_cell_in_an_xls_is_refused"],
    "adbc-driver-postgresql": [
        f"{_POSTGRES}::test_the_example_job",
        f"{_POSTGRES}::test_numeric_is_exact_and_odd_types_are_text_in_a_one_off_run",
        "tests/nightly/test_outputs.py::test_every_kind_of_column_keeps_its_values",
    ],
    "apprise": [
        f"{_ALERTS}::test_an_undelivered_alert_is_sent_by_the_next_run_to_those_who_lack_it",
        f"{_ALERTS}::test_an_alert_that_is_too_long_for_its_receiver_is_cut_and_holds_up_no_other",
    ],
    "prometheus-client": [f"{_ALERTS}::test_an_alert_sets_the_exit_code_and_metrics_follow_each_run"],
    "holidays": ["tests/matching/test_time.py"],
    "distributed": ["tests/partitions/test_cluster.py::test_the_command_takes_a_scheduler"],
}

# The ways of using recon that those leave out.
BY_INTERFACE = {
    "the command, processes and streams": ["tests/test_platforms.py"],
    "the example jobs": ["tests/test_pipelines.py"],
    "a stored history, decisions and a close": ["tests/compatibility/test_format_2.py"],
}


def list_tests():
    return sorted({test for tests in (*BY_DEPENDENCY.values(), *BY_INTERFACE.values()) for test in tests})


if __name__ == "__main__":
    sys.exit(pytest.main([*list_tests(), *sys.argv[1:]]))
