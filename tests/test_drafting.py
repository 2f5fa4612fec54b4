import pytest

from churnwatch.drafting import draft_from_folder
from churnwatch.schemas.errors import ChurnwatchError
from tests.engine import ts

PLAYS = f"user,game,time\nu1,chess,{ts(0)}\n"


def test_a_file_that_cannot_be_read_is_left_out(tmp_path):
    (tmp_path / "sessions.csv").write_text(PLAYS)
    (tmp_path / "broken.parquet").write_text("half a download")
    draft, notes = draft_from_folder(tmp_path)
    assert list(draft["streams"]) == ["plays"]
    assert notes[0].startswith("broken.parquet: left out: cannot read")
    (tmp_path / "sessions.csv").unlink()
    with pytest.raises(ChurnwatchError, match=r"; cannot read .*broken\.parquet"):
        draft_from_folder(tmp_path)


def test_erasures_are_not_taken_for_activity(tmp_path):
    (tmp_path / "sessions.csv").write_text(PLAYS)
    (tmp_path / "Erasures.csv").write_text(f"user,time\nu2,{ts(0)}\n")
    streams = draft_from_folder(tmp_path)[0]["streams"]
    assert set(streams) == {"plays", "erasures"}
    assert streams["erasures"]["columns"]["customer"] == "user"
