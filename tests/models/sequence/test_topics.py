import numpy as np
import polars as pl
import pytest
from scipy import sparse

from churnwatch.models.sequence.evidence import read_spellings
from churnwatch.models.sequence.topic_fitting import coherence, fit_topics
from churnwatch.models.sequence.words import tokenise
from tests.models.sequence.helpers import Shard

THEMES = {
    "korean": (
        "운동 달리 수영 근육 헬스 요가 걷기 체력 등산 계단",
        "야식 치킨 맥주 과식 라면 피자 소주 회식 간식 폭식",
        "환불 결제 취소 요금 해지 카드 가격 청구 계좌 할인",
    ),
    "english": (
        "run swim gym yoga walk hike lift cycle stretch sprint",
        "pizza beer snack binge noodles cake wine burger fries candy",
        "refund charge cancel price card invoice fee billing discount receipt",
        "sleep tired nap insomnia awake bedtime dream rest alarm snore",
    ),
    "chinese": (
        "跑步 游泳 健身 瑜伽 散步 爬山 举重 骑车 拉伸 跳绳",
        "退款 收费 取消 价格 发票 账单 折扣 会员 续订 投诉",
    ),
}
ENDINGS = {"korean": ["을 ", "이 ", "은 ", " ", "하고 "], "english": [" ", " the "], "chinese": [""]}


def fitted(language, count=900):
    random, themes = np.random.default_rng(0), [theme.split() for theme in THEMES[language]]
    texts = [
        "".join(
            word + random.choice(ENDINGS[language]) for word in random.choice(themes[at % len(themes)], 5)
        )
        for at in range(count)
    ]
    shard, names = Shard(), [f"c{at}" for at in range(count)]
    for part in np.array_split(np.arange(count), 6):
        shard.close([{"customer": names[at], "text": texts[at]} for at in part])
    history = shard.history(*names)
    return fit_topics(history, np.arange(count), read_spellings(shard.evidence(*names)))


def shares(topics, *texts):
    history = Shard().close([{"customer": "a", "text": text} for text in texts]).history("a")
    return topics.daily_shares(history.words, history.word_offsets).reshape(2, -1)


@pytest.mark.parametrize("language", THEMES)
def test_planted_topics_are_recovered_and_named(language):
    topics, themes = fitted(language), THEMES[language]
    found = [shares(topics, theme)[0].argmax() for theme in themes]
    assert sorted(found) == list(range(len(topics)))
    for topic, theme in zip(found, themes, strict=True):
        assert len(set(topics.top_words[topic]) & set(tokenise(pl.Series([theme]))["word"])) >= 7


def test_a_day_has_the_mean_and_the_maximum_of_its_messages():
    topics, texts = fitted("english"), ["run swim gym", "yoga walk", "refund charge fee"]
    singles = np.array([shares(topics, text)[0] for text in texts])
    np.testing.assert_allclose(singles.sum(axis=1), 1, atol=1e-5)
    mean, maximum = shares(topics, *texts, "unheard words")
    np.testing.assert_allclose(mean, singles.mean(axis=0), atol=1e-6)
    np.testing.assert_array_equal(maximum, singles.max(axis=0))


def test_fitting_repeats_exactly():
    np.testing.assert_equal(vars(fitted("chinese", 300)), vars(fitted("chinese", 300)))


@pytest.mark.parametrize("count", [6, 60])
def test_a_few_messages_give_no_topics(count):
    assert len(fitted("english", count)) == 0


@pytest.mark.parametrize("text", [None, "12345", "the same words every time"])
def test_messages_without_useful_words_give_no_topics(text):
    names = [f"c{at}" for at in range(200)]
    history = Shard().close([{"customer": name, "text": text or ""} for name in names]).history(*names)
    assert len(fit_topics(history, np.arange(200), {})) == 0


def test_coherence_by_hand():
    bags = sparse.csr_array(np.repeat([[1.0, 1, 0, 0], [0, 0, 1, 1]], 49, axis=0))
    together = np.log(50 / 25.5) / np.log(100 / 50)
    assert coherence(bags, np.array([[0, 1], [2, 3]])) == pytest.approx(together)
    assert coherence(bags, np.array([[0, 1], [1, 0]])) == pytest.approx(together / 2)
    assert coherence(bags, np.array([[0, 2]])) == pytest.approx(np.log(1 / 25.5) / np.log(100))
