"""The holdout that trains the rankers: what it may see, and what training says of it."""

import logging

import numpy as np
import pandas as pd
import pytest
from support import brief

import dhrec
from dhrec.model.base import fitted_of
from dhrec.model.dhrec import layout
from dhrec.ranking.examples import EXAMPLES
from dhrec.ranking.holdout import cuts_of
from dhrec.signals.base import Signal
from dhrec.signals.contexts import Task
from dhrec.signals.features import ItemValues
from dhrec.signals.registry import register_signal


@register_signal
class Witness(Signal):
    """Notes each log that a holdout gives it, and the arrays that the other signals were fitted to."""

    name, description = "witness", "nothing"
    scopes = ()

    def slopes(self, task):
        Witness.scopes += (self.scope,)
        return {"zero": 0.0}

    def feature(self, view, histories):
        return ItemValues(np.zeros(self.scope.n_items))


@pytest.mark.slow
def test_no_signal_sees_a_label_or_anything_after_its_cut(shop):
    """Other items in the last period change not one event or array that its labels are ranked by."""

    def last_scope_before_the_end(orders):
        Witness.scopes = ()
        cut = brief("dhrec", signals="witness").fit(orders).info()["training"]["cuts"][-1]
        return cut, [scope for scope in Witness.scopes if len(scope.log.events) < len(orders)][-1]

    orders = shop[0]
    cut, scope = last_scope_before_the_end(orders)
    late = orders.timestamp >= pd.Timestamp(cut, unit="s")
    shuffled = orders.item_id.mask(late, pd.Series(np.roll(orders.item_id[late], 7), orders.index[late]))
    _, other = last_scope_before_the_end(orders.assign(item_id=shuffled))
    assert len(scope.log.events) == (~late).sum()
    assert other.log.events.digest() == scope.log.events.digest()
    for name, array in scope.arrays.items():
        np.testing.assert_array_equal(other.arrays[name], array, name)


@pytest.mark.parametrize("columns", [["timestamp"], ["position"], []], ids=str)
def test_a_holdouts_labels_are_never_among_the_events_that_the_signals_see(shop, columns):
    orders = shop[0].drop_duplicates(["user_id", "item_id"])
    orders = orders.assign(position=orders.groupby("user_id").cumcount())[["user_id", "item_id", *columns]]
    cuts = cuts_of(layout.log_of(fitted_of(brief("dhrec:fast").fit(orders)).snapshot), 0)
    assert len(cuts) == (2 if columns == ["timestamp"] else 1)
    for cut in cuts:
        assert not cut.before.matrix[cut.after.rows, cut.after.items].any()
        assert cut.time is None or cut.before.events.times.max() < cut.time <= cut.after.times.min()
        for task in (Task.LATER, Task.NEXT):
            for examples in EXAMPLES[task](cut, np.random.default_rng(0)):
                assert (examples.labels * examples.contexts.histories.tocsr()).nnz == 0


@pytest.mark.slow
def test_a_catalogue_that_outgrows_the_exact_ridge_after_the_holdout(shop, monkeypatch):
    answers = iter([True])
    monkeypatch.setattr("dhrec.signals.baskets.ridge_is_exact", lambda *_: next(answers, False))
    assert len(brief("dhrec").fit(shop[0]).bought_together("P010")) == 10


def changing_shop(users=500, items=200, days=240):
    """Customers keep to their own tenth of the range until the last month, when all turn to the usual bestsellers."""
    rng = np.random.default_rng(0)
    user, day = rng.integers(users, size=9000), rng.uniform(0, days, 9000)
    own_range = 20 + user % 10 * 18 + rng.integers(18, size=len(user))
    item = np.where((day > days - 31) | (rng.random(len(user)) < 0.25), rng.integers(20, size=len(user)), own_range)
    times = pd.Timestamp("2024-01-01") + pd.to_timedelta(day, unit="D")
    return pd.DataFrame({"user_id": user, "item_id": item % items, "timestamp": times})


@pytest.mark.slow
def test_a_ranker_that_loses_to_the_rule_says_so_and_moves_toward_it(caplog):
    with caplog.at_level(logging.INFO, "dhrec"):
        training = brief("dhrec").fit(changing_shop()).info()["training"]
    quality = training["quality"]
    assert quality["recall@20"] < quality["bestsellers_recall@20"]
    assert training["learned_shares"]["later"] < 1
    assert f"held {quality['bestsellers_recall@20']:.1%}" in caplog.text
    assert "did not lead the rule" in caplog.text


@pytest.mark.slow
def test_the_summary_is_near_what_the_next_month_brings():
    orders, cut = dhrec.generate_shop(1500, 300)[0], pd.Timestamp("2024-11-01")
    model = dhrec.DHRec(dim=32, epochs=6).fit(orders[orders.timestamp < cut])
    month, training = orders[orders.timestamp.between(cut, cut + pd.Timedelta(days=30))], model.info()["training"]
    assert training["learned_shares"]["later"] == 1
    found = dhrec.evaluate(model, month, 20, filter_seen=False)["recall@20"]
    assert training["quality"]["all_recall@20"] == pytest.approx(found, rel=0.15)


@pytest.mark.slow
def test_what_earns_no_weight_is_neither_built_nor_stored(shop, monkeypatch):
    def fitted():
        model = brief("dhrec").fit(shop[0])
        training = model.info()["training"]
        features = sum(len(ranker["features"]) for ranker in training["rankers"].values())
        return model, features, training["chosen"]["shares"].keys(), fitted_of(model).snapshot.learned.arrays.keys()

    _, all_features, all_shares, all_arrays = fitted()
    monkeypatch.setattr("dhrec.ranking.training.MIN_PAIRS_TO_PRUNE", 0)
    monkeypatch.setattr("dhrec.ranking.mix.MAX_PRUNING_LOSS", 100)
    for name in ("EVERY_ITEM", "OWN_ITEMS", "OVERLAPPING_VIEW"):
        monkeypatch.setattr(f"dhrec.ranking.training.BAR_OF_{name}", 100)
    model, features, shares, arrays = fitted()
    assert features < all_features / 2
    assert {"walk", "walk_close"} == shares < all_shares
    assert {"transitions.before.values", "baskets.ridge.values"} <= all_arrays - arrays
    model = model.update(pd.DataFrame({"user_id": ["newcomer"], "item_id": ["P000"]}))
    assert fitted_of(model).snapshot.learned.arrays.keys() == arrays
    for lists in (model.recommend("newcomer"), model.similar_items("P000"), model.bought_together("P000")):
        assert len(lists) == 10


@pytest.mark.slow
def test_a_log_with_repeats_and_no_times_does_not_lose_to_the_customers_own_orders():
    rng = np.random.default_rng(0)
    staples, user = rng.integers(200, size=(400, 5)), rng.integers(400, size=10_000)
    item = np.where(rng.random(len(user)) < 0.6, staples[user, rng.integers(5, size=len(user))], user * 7919 % 200)
    lines = pd.DataFrame(
        {"user_id": user, "item_id": np.where(rng.random(len(user)) < 0.3, rng.permutation(item), item)}
    )
    found, rule = (
        dhrec.evaluate(model.fit(lines[:8000]), lines[8000:], 10, filter_seen=False)["ndcg@10"]
        for model in (brief("dhrec"), dhrec.create("repeat"))
    )
    assert found > 0.97 * rule
