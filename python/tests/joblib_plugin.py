"""Adds our backend to those that joblib's own tests run with."""

import pytest

from scaler_hpc import register_joblib


@pytest.hookimpl(tryfirst=True)
def pytest_generate_tests(metafunc):
    for mark in metafunc.definition.iter_markers("parametrize"):
        if (
            mark.args[0] == "backend"
            and isinstance(mark.args[1], list)
            and "loky" in mark.args[1]
            and "scaler" not in mark.args[1]
        ):
            mark.args[1].append("scaler")


def pytest_configure():
    register_joblib()
