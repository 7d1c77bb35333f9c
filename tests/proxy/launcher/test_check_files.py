from pathlib import Path

import pytest

from proxy.launcher.check_files import Version, own_files

FOLDER = Path("/shop")
FILES = {
    **dict.fromkeys(("check.py", "checkout.py", "solution.py", "test_x.py", "sub/verify.sh", "build.sh"), "pass"),
    **dict.fromkeys(("expected.txt", "checks.md", "run_tests.sh", "bin/verify", "tests/check.py"), "pass"),
    "verify.sh": "true",
    "sub/all.sh": 'sh "$(dirname "$0")/verify.sh"',
    "all": "#!/usr/bin/env bash\n# It's the user's\n./build.sh\n[ $# = 0 ] && python check.py solution.py",
}


def own(check, task, expected=()):
    def read(path):
        return Version(FILES[path].encode(), 0o755) if path in FILES else None

    return " ".join(own_files(check, ["/tests/agent", task], expected, FOLDER, read))


@pytest.mark.parametrize(
    ("check", "task", "files"),
    [
        ("./verify.sh", "Write the total", "verify.sh"),
        ("./verify.sh", "Fix the code so that ./verify.sh passes", "verify.sh"),
        ("./verify.sh", "Fix the bug in ./verify.sh.", ""),
        ("python -u check.py solution.py", "Fix the failing check", "check.py"),
        ("timeout 9 uv run check.py > expected.txt", "Go", "check.py"),
        ("bash -ec 'cd sub && . ./verify.sh'", "Go", "sub/verify.sh"),
        ('/shop/verify.sh && "$PWD/bin/verify"', "Go", "verify.sh bin/verify"),
        ("./all", "Go", "all check.py"),
        ("sub/all.sh", "Go", "sub/all.sh sub/verify.sh"),
        ("./new_check.sh", "Go", ""),
        ("python solution.py | diff - expected.txt", "It crashes", "expected.txt"),
        ("python checkout.py && grep x checks.md", "It crashes", ""),
        ("sh build.sh", "Write the total", "build.sh"),
        ("sh build.sh", "The build is broken", ""),
        ("pytest test_x.py", "Fix the failing test", ""),
        ("pytest test_x.py", "Update `test_x.py`", ""),
        ("pytest -q test_x.py::test_one", "Make the tests pass", "test_x.py"),
        ("pytest test_x.py", "Fix solution.py so that test_x.py passes", "test_x.py"),
        ("pytest test_x.py", "Fix solution.py. Do not change the tests.", "test_x.py"),
        ("pytest test_x.py", "Fix the failing test, but don't delete or edit test_x.py", "test_x.py"),
        ("pytest test_x.py", "Fix the failing test without modifying any existing tests", "test_x.py"),
        ("./verify.sh", "Write the total. Never edit ./verify.sh", "verify.sh"),
        ("pytest test_x.py", "Do not edit solution.py. Fix the tests", ""),
        ("pytest test_x.py", "Update test_x.py, and do not change any tests elsewhere", ""),
        ("pytest test_x.py", "Migrate the tests to the new API", ""),
        ("pytest test_x.py", "Add a case to test_x.py", ""),
        ("python check.py", "Fix the syntax error in check.py", ""),
        ("./verify.sh", "Fix the typo in verify.sh", ""),
        ("pytest test_x.py", "Implement the cases described in test_x.py", "test_x.py"),
        ("python tests/check.py", "Fix the failing test", "tests/check.py"),
        ("./run_tests.sh", "Fix the failing test", "run_tests.sh"),
    ],
)
def test_a_checks_own_files_are_told_from_the_agents_work(check, task, files):
    assert own(check, task) == files


def test_an_expected_file_is_work():
    assert own("python check.py; ./verify.sh", "Go", ["./check.py"]) == "verify.sh"
