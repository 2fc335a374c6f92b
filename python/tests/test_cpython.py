"""CPython's own tests of executors and pools, from the installed interpreter, against ours."""

import importlib
import os
import time
import unittest

import pytest

from scaler_hpc import Executor, Pool

find = importlib.import_module if "TESTRIG_NO_SKIPS" in os.environ else pytest.importorskip
pools, futures = find("test._test_multiprocessing"), find("test.test_concurrent_futures")


def suite(module, name):
    """Newer interpreters have split that module into a package."""
    return getattr(find(f"{futures.__name__}.{module}") if hasattr(futures, "__path__") else futures, name)


NEED_FIVE = {"node_cpus": 5, "max_nodes": 1}


class OnOurs(unittest.TestCase):
    worker_count = 5

    def executor_type(self, max_workers=None, **options):
        return Executor(max_workers, **NEED_FIVE, **options)

    def setUp(self):
        self.executor = self.executor_type(self.worker_count)
        self.addCleanup(self.executor.shutdown)
        list(self.executor.map(time.sleep, [0.2] * 5))  # their timings expect warm workers


class TestExecutor(suite("executor", "ExecutorTest"), OnOurs):
    pass


class TestWait(suite("test_wait", "WaitTests"), OnOurs):
    pass


class TestAsCompleted(suite("test_as_completed", "AsCompletedTests"), OnOurs):
    pass


class TestPool(pools._TestPool, unittest.TestCase):
    TYPE = "processes"

    # These two read or set private attributes.
    test_make_pool = test_resource_warning = None
    # It expects the items of an unfinished chunk to be lost when the iterable raises. We return their results first.
    test_imap_handle_iterable_exception = None

    @staticmethod
    def Pool(*args, **options):
        return Pool(*args, **NEED_FIVE, **options)

    @classmethod
    def setUpClass(cls):
        pass

    tearDownClass = setUpClass

    def setUp(self):
        self.pool = self.Pool(4)
        self.addCleanup(self.pool.terminate)
        self.pool.map(time.sleep, [0.2] * 4)
