import itertools
import os
import queue

import numpy
from joblib import Parallel, delayed, parallel_config
from sklearn.datasets import load_digits
from sklearn.model_selection import GridSearchCV
from sklearn.svm import SVC

from scaler_hpc import Pool, register_joblib


def test_an_endless_iterable_and_one_that_waits_for_results():
    with Pool(3) as pool:
        assert list(itertools.islice(pool.imap(abs, itertools.count()), 5)) == [0, 1, 2, 3, 4]
    feedback = queue.Queue()
    feedback.put(5)
    with Pool(3) as pool:
        for value in pool.imap_unordered(lambda n: n - 1, iter(feedback.get, 0)):
            feedback.put(value)
    assert value == 0


def test_workers_are_replaced_after_their_tasks():
    with Pool(2, maxtasksperchild=3) as pool:
        pids = pool.map(lambda _: os.getpid(), range(12))
    assert max(map(pids.count, pids)) == 3


def test_grid_search_runs_unchanged(executor):
    register_joblib(executor)
    data, labels = load_digits(return_X_y=True)

    def search():
        return GridSearchCV(SVC(), {"C": [0.1, 10], "gamma": [1e-3, 1e-1]}, cv=2, n_jobs=-1).fit(data[:400], labels[:400])

    with parallel_config(backend="sequential"):
        expected = search()
    with parallel_config(backend="scaler", cpus=2):
        assert (search().cv_results_["mean_test_score"] == expected.cv_results_["mean_test_score"]).all()
        large = numpy.ones(1 << 18)
        look = delayed(lambda array: (os.environ["SCALER_CPUS"], array.sum(), array.flags.writeable))
        assert Parallel()(look(large) for _ in range(3)) == [("2", 1 << 18, False)] * 3
