import json
from unittest.mock import Mock

from churnwatch.schemas.config import Config
from churnwatch.streams.kafka import loading
from tests.engine import ts


def test_labels_that_look_like_numbers_are_sent_as_written(tmp_path, monkeypatch):
    sender = Mock()
    monkeypatch.setattr(loading, "Cluster", Mock())
    monkeypatch.setattr(loading, "Sender", Mock(return_value=sender))
    (tmp_path / "plays.csv").write_text(
        f"customer,item,ts,action,Version,score\n7,1.0,{ts(0)},1.10,2.10,2.50\n"
    )
    config = Config.checked({"streams": {"plays": {"where": {"Version": ["2.10"]}}}})
    assert loading.produce(tmp_path, config, False, lambda *_: None) == {"plays": 1}
    texts = {"customer": "7", "item": "1.0", "ts": ts(0), "action": "1.10", "version": "2.10"}
    assert json.loads(sender.send.call_args.args[1]) == texts | {"score": 2.5}
