"""CPython's own tests of executors and pools, from the installed interpreter, against ours."""

import time
import unittest

import pytest

from scaler_hpc import Executor, Pool

try:
    from test import _test_multiprocessing
    from test.test_concurrent_futures import executor, test_as_completed, test_wait
except ImportError:
    pytest.skip(
        "needs an interpreter with CPython's test package, as 3.13 from python.org or conda-forge has", allow_module_level=True
    )

NEED_FIVE = {"node_cpus": 5, "max_nodes": 1}


class OnOurs(unittest.TestCase):
    worker_count = 5

    def executor_type(self, max_workers=None, **options):
        return Executor(max_workers, **NEED_FIVE, **options)

    def setUp(self):
        self.executor = self.executor_type(self.worker_count)
        self.addCleanup(self.executor.shutdown)
        list(self.executor.map(time.sleep, [0.2] * 5))  # their timings expect warm workers


class TestExecutor(executor.ExecutorTest, OnOurs):
    pass


class TestWait(test_wait.WaitTests, OnOurs):
    pass


class TestAsCompleted(test_as_completed.AsCompletedTests, OnOurs):
    pass


class TestPool(_test_multiprocessing._TestPool, unittest.TestCase):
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
