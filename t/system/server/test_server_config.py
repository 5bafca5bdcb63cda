"""The configuration file, and SIGHUP."""
import errno
import os
import re
import signal

import pytest

from processes import SOURCE, hand_over, program, run, wait_for
from talk import BOTH, ROOT, Talk, errno_of

CLEAN = """[server]
read-only = yes
max-fids = 5

[export café]
path = {base}/naïve dir
read-only = no

[export other]
path = {base}/export
"""


@pytest.fixture
def config(scratch):
    (scratch / "naïve dir").mkdir()
    hand_over(scratch / "naïve dir")
    return scratch / "ninepind.conf"


@pytest.mark.parametrize("change", [
    lambda text: text,
    lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    lambda text: text.replace("read-only", "Read_Only").replace("[export", "[EXPORT").replace(
        "yes", "TRUE"),
    lambda text: "\n".join(f" \t{line.replace(' = ', '=')}  " for line in text.splitlines()),
    lambda text: "# note\n" + text.replace("[server]\n", "").replace(" = yes", " ; a switch"),
    lambda text: text.partition("\n\n")[2] + text.partition("\n\n")[0] + " # last",
    lambda text: text.replace("]\n", "] # see [above]\n"),
    lambda text: text.replace(" = ", ": "),
    lambda text: text.replace("path = ", "path = " + "/" * 1000),
], ids=["clean", "windows", "case", "spaces", "terse", "reordered", "commented headings", "colons",
        "long lines"])
def test_it_reads_as_people_save_it(serve, scratch, config, change):
    config.write_bytes(change(CLEAN.format(base=scratch)).encode())
    server = serve("--config", config, exports=[])
    with Talk(server, aname="café") as client:
        client.create("f")
        for _ in range(3):
            client.find()
        assert errno_of(client.find) == errno.EMFILE
    assert (scratch / "naïve dir/f").exists()
    with Talk(server, aname="other") as client:
        assert errno_of(client.create, "f") == errno.EROFS


@pytest.mark.parametrize("text, line, words", [
    ("[server]\n\nreadonly = yes\n", 3, 'unknown key "readonly"; the nearest is "read-only"'),
    ("[export a]\npth = /\n", 2, 'the nearest is "path"'),
    ("[home]\npath = /\n", 1, "expected [server] or [export home]"),
    ("[export a]\n[export b]\npath = /\n", 1, "needs a line such as: path"),
    ("[export a]\npath = /\n[export a]\n", 3, "another export has that name"),
    ("[export a]\npath = /\npath = /\n", 3, "has a path already"),
    ("[export a]\npath = srv\n", 2, "must be absolute"),
    ("[export a]\npath = /\nlisten = :1\n", 3, "move it under [server]"),
    ("[export a]\npath = /\nread-only = maybe\n", 3, "expected yes or no"),
    ("[export a]\npath = /\nallow\n", 3, "expected allow = PEER"),
    ("path = /\n", 1, "under a heading"),
    ("[export a\n", 1, "lacks its ]"),
    ("[export a]\rpath = /\r", 1, "bare carriage return"),
    ("[\0s\0", 1, "UTF-16"),
    ("#" + "x" * 5000, 1, "longer than"),
    ("[export a] read-only\npath = /\n", 1, "only a comment may follow a heading"),
    ('[export "a"]\npath = /\n', 1, "without quotes"),
    ('listen = "/run/socket"\n[export a]\npath = /\n', 1, "without quotes"),
    ("[export a]\npath = /\nread-only = 'yes'\n", 3, "without quotes"),
    ("[export a]\npath = /\nallow = 10.0.0.0/8, 10.1.0.0/16\n", 3, "repeat the setting"),
    ("listen = 127.0.0.1:1 127.0.0.1:2\n[export a]\npath = /\n", 1, "repeat the setting"),
    ("listen 127.0.0.1:5640\n", 1, "expected = after listen"),
    ("[export a]\npath /srv/share\n", 2, "expected = after path"),
    ("listen =\xa0/run/socket\n", 1, "no-break space"),
    ("[export a]\npath\xa0= /\n", 2, "no-break space"),
    ("[export a]\npath = /\xa0\n", 2, "no-break space"),
    ("[export a]\npath = /\nread-only = yes#no\n", 3, "read-only = yes#no: expected yes or no"),
    ("[export a]\npath = /\nread-only = ; yes\n", 3, "read-only = : expected yes or no"),
    ("[export a #b]\npath = /\n", 1, "expected KEY = VALUE or a [heading]"),
], ids=range(29))
def test_mistakes_name_their_line(config, text, line, words):
    config.write_bytes(text.encode())
    result = run(program("ninepind"), "--check", "--config", config, status=1)
    (message,) = result.stderr.splitlines()
    assert message.startswith(f"ninepind: {config}:{line}: ") and words in message


def test_the_example_serves_nothing_until_its_lines_are_uncommented(config, export):
    example = SOURCE / "server/ninepind.conf"
    assert "names no export" in \
        run(program("ninepind"), "--check", "--config", example, status=1).stderr
    text = re.sub(r"^#(?=\S)", "", example.read_text(), flags=re.MULTILINE)
    # Without root, the server can only be its own user.
    for theirs, ours in {"/srv/share": export, "www-data:www-data": os.geteuid(),
                         "uid = 1000:1001": f"uid = 1000:{os.geteuid()}",
                         "gid = 1000:1001": f"gid = 1000:{os.getegid()}"}.items():
        text = text.replace(theirs, str(ours))
    config.write_text(text)
    result = run(program("ninepind"), "--check", "--config", config)
    assert result.stderr == "ninepind: the settings are valid\n"


def test_flags_win(serve, scratch, config):
    config.write_text(CLEAN.format(base=scratch))
    with Talk(serve("--config", config, "--read-only", exports=[]), aname="café") as client:
        assert errno_of(client.create, "f") == errno.EROFS


def test_sighup_changes_the_rules_of_connected_clients(serve, scratch, export, config):
    def reload(text, outcome):
        before = server.log().count(outcome)
        (scratch / "new").write_text(text)
        (scratch / "new").rename(config)
        server.process.send_signal(signal.SIGHUP)
        wait_for(lambda: server.log().count(outcome) > before, outcome)

    plain = f"[export a]\npath = {export}\n"
    config.write_text(plain)
    server = serve("--config", config, exports=[])
    with Talk(server) as client:
        fid = client.create("f", BOTH)
        reload(plain + "read-only\n", ": reloaded")
        assert errno_of(client.write, fid, 0, b"x") == errno.EROFS
        reload(plain + "raed-only = no\n", "the old rules stay")
        assert errno_of(client.mkdir, ROOT, "d") == errno.EROFS
        reload(f"max-fids = 9\n{plain}[export b]\npath = /\n", ": reloaded")
        assert client.write(fid, 0, b"x").count == 1
        for _ in range(7):
            client.find()
        assert errno_of(client.find) == errno.EMFILE
    assert "serving / as b" in server.log()
