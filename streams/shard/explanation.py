"""All that a shard can say of one customer."""

import json

import msgspec
import numpy as np

from churnwatch.models.base import CATEGORICAL, PRIVATE
from churnwatch.models.labels import scored_rows
from churnwatch.schemas.packing import Saved
from churnwatch.schemas.times import NEVER, iso
from churnwatch.streams.records import as_json_lines
from churnwatch.streams.shard.alerts import AlertDesk

_MAX_ITEMS = 10


def explain(desk: AlertDesk, key: int, closing: bool) -> Saved:
    memory, scorer, keys = desk.memory, desk.scorer, np.array([key], np.uint64)
    rows = memory.customers.find(keys)
    if rows[0] < 0 or not memory.customers["known"][rows[0]]:
        return {"state": "erased" if desk.privacy.is_erased(keys)[0] else "unknown"}
    if closing:
        return {"state": "closing"}
    last, own = memory.customers["rhythm"]["last"][rows[0]], desk.alerted.find(keys)[0]
    answer: Saved = {
        "state": "churned" if last > NEVER else "never active",
        "last_active": iso(last) if last > NEVER else None,
        "history": [(iso(day), risk) for day, risk in desk.digest.risk_history(rows[0])],
        "opted_out": bool(desk.privacy.opted_out(keys)[0]),
        "alerts": [iso(at) for at in desk.alerted["times"][own] if at > NEVER] if own >= 0 else [],
    }
    if memory.config.keeps_state_only:
        return answer | {"state": "not scored"}
    if not len(scored_rows(memory, "customer", rows)):
        return answer
    scored, edges = scorer.score("customer", rows), np.flatnonzero(memory.edges["customer"] == rows[0])
    edges, items = edges[scored_rows(memory, "edge", edges)], []
    if len(edges):
        riskiest = scorer.score("edge", edges).estimates.sort("churn_probability", descending=True)
        items = riskiest.select("item", "churn_probability").head(_MAX_ITEMS).to_dicts()
    features, batch = scored.batch.features, scorer.recalled(rows, scored.batch)
    shown = (name for name in sorted(features) if not name.startswith((PRIVATE, CATEGORICAL)))
    return answer | {
        "state": "scored",
        "estimate": json.loads(as_json_lines("estimate", scored.estimates, memory.config)),
        "reasons": msgspec.to_builtins(scorer.bundle.reasons("customer", batch)[0]),
        "models": {
            name: model.explain(batch) for name, model in scorer.bundle.panels["customer"].models.items()
        },
        "items": items,
        "features": {
            name: round(float(features[name][0]), 3) for name in shown if np.isfinite(features[name][0])
        },
    }
