"""Threads that fit at once, or that share one `Fit`, get what one thread gets alone. With or without a GIL."""

import os
import subprocess
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from threading import Barrier

import numpy as np
import pytest
from numpy.testing import assert_equal

import glmfast as gf
from tests.test_every_kind import CALLS, KINDS, NEW, TABLE, is_refusal

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

THREADS = 3
QUESTIONS = {
    "bse": lambda fit: fit.bse,
    "null_deviance": lambda fit: fit.null_deviance,
    "fittedvalues": lambda fit: fit.fittedvalues,
    "leverage": lambda fit: fit.leverage(),
    "predict": lambda fit: fit.predict(NEW),
    "predict_interval": lambda fit: fit.predict_interval(NEW).upper,
    "residuals": lambda fit: fit.residuals("pearson"),
    "robust": lambda fit: fit.robust(cluster="h").bse,
    "profile": lambda fit: CALLS["conf_int profile"](fit.conf_int, None),
    "update": lambda fit: fit.update("+ z").params,
    "summary": lambda fit: str(fit.summary()),
}


@pytest.fixture(autouse=True)
def frequent_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(usual)


def at_once(task):
    barrier = Barrier(THREADS)

    def start(_):
        barrier.wait()
        return task()

    with ThreadPoolExecutor(THREADS) as pool:
        return list(pool.map(start, range(THREADS)))


def fit_of(kind):
    response, terms, family, options = KINDS[kind]
    return gf.glm(f"{response} ~ x + f {terms}", TABLE, family, **options)


def answer(question, fit):
    try:
        return np.asarray(question(fit))
    except (ValueError, TypeError) as error:
        if not is_refusal(error):
            raise
        return str(error)


@pytest.mark.parametrize("kind", KINDS)
def test_threads_share_a_table_a_family_and_then_a_fit(kind):
    fits, alone = at_once(partial(fit_of, kind)), fit_of(kind)
    assert_equal(np.array([fit.params for fit in fits]), np.array([alone.params] * THREADS))
    for name, question in QUESTIONS.items():  # each is asked first by all the threads, so that they race to its caches
        assert_equal(at_once(partial(answer, question, fits[0])), [answer(question, alone)] * THREADS, name)


def test_threads_share_a_posterior():
    fit = partial(gf.bayes_glm, "size ~ x", TABLE, gf.Gamma("log"))
    posteriors, alone = at_once(fit), fit()
    assert at_once(lambda: str(posteriors[0].summary())) == [str(alone.summary())] * THREADS
    assert_equal(at_once(lambda: np.asarray(posteriors[0].predict(NEW))), [np.asarray(alone.predict(NEW))] * THREADS)


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="needs a free-threaded Python")
def test_no_compiled_module_turns_the_gil_on():
    code = """
import importlib, pkgutil, sys, glmfast._native as native
for module in pkgutil.iter_modules(native.__path__):
    if module.name.endswith(native.LEVEL):
        importlib.import_module(f"glmfast._native.{module.name}")
sys.exit(sys._is_gil_enabled())
"""
    environment = {key: value for key, value in os.environ.items() if key != "PYTHON_GIL"}
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
