import time

from wayside import progress


def test_a_pipe_gets_no_line_for_quick_work(capsys):
    with progress.progress("Sorting", 4) as advance:
        advance(4)
    assert capsys.readouterr() == ("", "")


def test_a_pipe_is_told_how_far_slow_work_is(capsys, monkeypatch):
    monkeypatch.setattr(progress, "_FIRST_LINE_S", 0.01)
    said = ""
    with progress.progress("Reading \x1b[2Ja.xml", 4) as advance:
        advance(1)
        for _ in range(1000):
            time.sleep(0.01)
            if "25%" in (said := said + capsys.readouterr().err):
                break
    assert r"Reading \x1b[2Ja.xml: 25% after" in said


def test_names_cannot_steer_the_terminal_through_a_message(wayside, capsys):
    assert r"\x1b]0;title\x07" in wayside("compare", "\x1b]0;title\x07").err
    progress.warn("\x1b[31mred")
    assert capsys.readouterr().err == "Warning: \\x1b[31mred\n"
