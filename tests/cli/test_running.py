import os

from queuescope.cli.processes import temporary_folders
from queuescope.cli.running import Running, announced, find_running


def test_only_a_live_note_in_a_private_folder_of_this_user_is_believed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    running = Running(url="http://127.0.0.1:1", token="t", database_url="postgresql:///x", data_dir=tmp_path)
    before = set(temporary_folders("running"))
    with announced(running):
        assert find_running() == [running]
        notes = [folder / "note.json" for folder in set(temporary_folders("running")) - before]
        (note,) = [each for each in notes if str(tmp_path) in each.read_text()]

        with monkeypatch.context() as patch:
            patch.setattr(os, "geteuid", lambda: note.stat().st_uid + 1)
            assert find_running() == []
        note.parent.chmod(0o755)
        assert find_running() == []
        note.parent.chmod(0o700)

        # What a killed process leaves: the same text, without the lock.
        text = note.read_text()
        note.unlink()
        note.write_text(text)
        assert find_running() == []
