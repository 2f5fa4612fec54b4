"""The real data that lifelines and scikit-survival bundle, as (covariates, rows)."""

import numpy as np
import pytest

from churnwatch.models.survival.rows import Rows


@pytest.fixture(scope="session")
def rossi():
    from lifelines.datasets import load_rossi

    frame = load_rossi()
    return frame.drop(columns=["week", "arrest"]).to_numpy(float), Rows.of(frame.week, frame.arrest)


@pytest.fixture(scope="session")
def heart():
    from lifelines.datasets import load_stanford_heart_transplants

    frame = load_stanford_heart_transplants()
    covariates = frame[["age", "year", "surgery", "transplant"]].to_numpy(float)
    return covariates, Rows.of(frame.stop, frame.event, frame.start)


@pytest.fixture(scope="session")
def gbsg2():
    from sksurv.datasets import load_gbsg2
    from sksurv.preprocessing import encode_categorical

    frame, outcome = load_gbsg2()
    return np.array(encode_categorical(frame), float, order="C"), Rows.of(outcome["time"], outcome["cens"])


@pytest.fixture(params=["rossi", "gbsg2"])
def fixed(request):
    return request.getfixturevalue(request.param)
