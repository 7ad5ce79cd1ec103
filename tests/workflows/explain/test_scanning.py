from doctor.workflows.explain import matching, scanning


def test_lines_that_only_resemble_a_message_are_not_held_against_every_signature(monkeypatch):
    whole_looks, squash = [], matching.squash
    monkeypatch.setattr(matching, "squash", lambda text: whole_looks.append(1) or squash(text))
    names = (f"{number:b}".replace("0", "x").replace("1", "y") for number in range(2000))
    log = "".join(f"image {name}.jpg not found\n" for name in names) + "sh: 1: ffmpeg: not found\n"
    assert [(match.line, match.missing_file) for match in scanning.scan([log.encode()])] == [(2001, "ffmpeg")]
    assert len(whole_looks) < 10
