import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

pytest.importorskip("ClusterShell", reason="the fleet extra is not installed")

from doctor.model.errors import InputError
from doctor.workflows.fleet.hosts import fold, read_hosts


@pytest.mark.parametrize(
    ("arguments", "hosts"),
    [
        (["gpu[08-10]!gpu09", "user@desk"], ["gpu08", "gpu10", "user@desk"]),
        (["gpu[1-5/2]"], ["gpu1", "gpu3", "gpu5"]),
        (["gpu1, gpu2,", "GPU1"], ["gpu1", "gpu2"]),
        (["192.0.2.[1-2]", "2001:db8::1"], ["192.0.2.1", "192.0.2.2", "2001:db8::1"]),
    ],
)
def test_ranges(arguments, hosts):
    assert read_hosts(arguments) == hosts


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_hosts_file_as_an_editor_on_windows_saves_it(tmp_path, encoding):
    (tmp_path / "hosts").write_text("# Büro 2\r\n\r\n  gpu[1-2]\t# new\r\ndesk,\r\ngpu1", encoding)
    assert read_hosts([str(tmp_path / "hosts")]) == ["gpu1", "gpu2", "desk"]


BAD_FILES = {
    "line 1: 'Our workstations' is not a host": b"Our workstations\ngpu1\n",
    "line 2: 'gpu[1-' is not a valid node range": b"desk\ngpu[1-\n",
    "line 1: 'gpu[9-1]' is not a valid node range": b"gpu[9-1]",
    "a port goes into your ssh settings": b"gpu1:2222",
    "names no host": b"# none yet\n",
    "limit for such a file is 1 MB": b"gpu1\n" * 300_000,
    "spans more than 10,000 hosts": b"rack[1-9999]-gpu[1-9999]",
    "to more than 10,000": b"a[1-6000]\nb[1-6000]",
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_hosts_file_is_refused_with_its_cause(tmp_path, cause):
    (tmp_path / "hosts").write_bytes(BAD_FILES[cause])
    with pytest.raises(InputError, match=re.escape(cause)):
        read_hosts([str(tmp_path / "hosts")])


def test_a_missing_file_is_not_taken_for_a_host(tmp_path):
    with pytest.raises(InputError, match="cannot be read"):
        read_hosts([str(tmp_path / "hosts")])


@pytest.mark.parametrize("name", ["-V", "gpu1,-V", "user@-V", "-l@gpu1", "gpu;1", "$HOME", "::1%$x", "", "@no:group"])
def test_a_name_never_becomes_an_option_or_shell_syntax(name):
    with pytest.raises(InputError):
        read_hosts([name])


@settings(derandomize=True, deadline=None, max_examples=500)
@given(st.text("ag019-,[]/!&^%@:. ", max_size=14))
def test_any_pattern_gives_plain_names_or_a_message(pattern):
    try:
        hosts = read_hosts([pattern])
    except InputError as error:
        assert str(error)
    else:
        assert hosts and all(re.fullmatch(r"[\w:][\w.:%@-]*", host) for host in hosts)


@settings(derandomize=True, deadline=None)
@given(st.sets(st.from_regex(r"(gpu|r[12]-n)[0-9]{0,3}(\.lab)?", fullmatch=True), min_size=1))
def test_a_folded_range_names_the_same_hosts(hosts):
    assert set(read_hosts([fold(hosts)])) == hosts


def test_folding():
    assert fold(["gpu03", "desk", "gpu01", "gpu02", "gpu07"]) == "desk,gpu[01-03,07]"
