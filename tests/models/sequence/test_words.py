import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from churnwatch.models.sequence.words import MAX_MESSAGE_WORDS, STARTS_MESSAGE, tokenise


def words_of(text):
    return set(tokenise(pl.Series([text], dtype=pl.String))["word"])


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("Refund, REFUND please: call 555-0100!", {"refund", "please", "call"}),
        ("Хочу вернуть деньги", {"хочу", "вернуть", "деньги"}),
        ("أريد استرداد", {"أريد", "استرداد"}),
        ("पैसे वापस", {"पैसे", "वापस"}),
        ("我要退款", {"我要", "要退", "退款"}),
        ("ｱﾌﾟﾘが遅い", {"アプ", "プリ", "リが", "が遅", "遅い"}),
        ("サーバー", {"サー", "ーバ", "バー"}),
        ("운동을 못 했어요", {"운동", "동을", "못", "했어", "어요"}),
        ("คืนเงิน", {"คืน", "นเ", "เงิ", "งิน"}),
        ("iPhone壊れた😡", {"iphone", "壊れ", "れた", "😡"}),
        ("", set()),
        (None, set()),
    ],
)
def test_any_script_gives_words(text, words):
    assert words_of(text) == words


def test_a_korean_word_is_found_whatever_its_ending():
    assert words_of("운동을") & words_of("운동이") & words_of("운동하고") == {"운동"}


def test_a_long_message_is_capped():
    assert len(words_of("".join(map(chr, range(0x4E00, 0x5E00))))) == MAX_MESSAGE_WORDS


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.lists(st.text() | st.text("ab 운동退款คื", max_size=12), min_size=1, max_size=5))
def test_a_message_does_not_depend_on_its_neighbours(texts):
    tokens = tokenise(pl.Series(texts))
    assert not np.any(tokens["hash"].to_numpy() & STARTS_MESSAGE)
    for position, text in enumerate(texts):
        assert set(tokens.filter(message=position)["word"]) == words_of(text)
