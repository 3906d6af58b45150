import sys

import pytest

from glmfast.base import progress


@pytest.mark.parametrize(("terminal", "seconds", "shown"), [(True, 3, True), (True, 1, False), (False, 3, False)])
def test_by_default_a_bar_appears_only_late_and_on_a_terminal(terminal, seconds, shown, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(progress.time, "monotonic", lambda: 0)
    with progress.counting(None, "rows", 10) as report:
        report(4)
        monkeypatch.setattr(progress.time, "monotonic", lambda: seconds)
        report(6)
    monkeypatch.undo()
    assert ("10/10" in capsys.readouterr().err) == shown
