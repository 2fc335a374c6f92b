"""joblib's own tests, from its installed copy, with our backend wherever they try its default one."""

import subprocess
import sys

EXCLUDED = [
    # These run in a new interpreter, or in one of another backend's workers, where nobody has registered ours.
    "interactively_defined",
    "unpicklable_functions_in_args",
    "(nesting_level and (scaler-loky or scaler-multiprocessing))",
    "(nested_loop and (loky-scaler or multiprocessing-scaler or back_compat_backend-scaler))",
    # These ask for a numpy.memmap, or for a private pool. Large arrays are mapped, but are plain arrays.
    "memmap",
    "test_error_capture",
    # Its RecursionError is too deep to pickle, so the call fails with TaskFailed. joblib excuses its own backend likewise.
    "thread_bomb",
]


def test_joblibs_suite():
    selection = " and not ".join(["scaler", *EXCLUDED])
    command = [
        sys.executable,
        "-m",
        "pytest",
        "-q",
        "-p",
        "joblib_plugin",
        "--pyargs",
        "joblib.test.test_parallel",
        "-k",
        selection,
    ]
    done = subprocess.run(command, capture_output=True, text=True)
    print(done.stdout)
    assert done.returncode == 0
