import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from churnwatch.schemas.config import Config
from churnwatch.streams.kafka.clients import MAX_MESSAGE_BYTES, Gone
from churnwatch.streams.kafka.post import Inbox, Outbox
from churnwatch.streams.messages import CLOCK, Send


class Wire(list):
    def send(self, topic, value, key, partition):
        self.append((key, value))

    def flush(self):
        pass


def records(sizes):
    outbox = Outbox(Config(), wire := Wire(), CLOCK)
    for number, size in enumerate(sizes):
        outbox.send(Send(0, "note", {"number": number, "bulk": np.zeros(size, np.uint8)}))
    return wire


@settings(max_examples=30)
@given(st.lists(st.sampled_from([0, 2 * MAX_MESSAGE_BYTES]), min_size=1, max_size=4), st.randoms())
def test_two_senders_of_the_same_messages_deliver_each_once(sizes, random):
    evicted, successor = records(sizes), records(sizes)
    del evicted[random.randint(0, len(evicted)) :]
    inbox, taken = Inbox(), []
    while successor or evicted:
        message = inbox.open(*random.choice([wire for wire in (evicted, successor) if wire]).pop(0))
        taken += [message["body"]["number"]] if message else []
    assert taken == list(range(len(sizes)))
    assert not inbox.partial


def test_a_missing_message_is_not_stepped_over():
    with pytest.raises(Gone, match="from clock is missing"):
        Inbox().open(*records([0, 0])[1])
