"""The quicker ways to a list give what scoring every item gives."""

import numpy as np
import pandas as pd
import pytest

import dhrec
from dhrec.engine.contexts import Task
from dhrec.engine.scores import Candidates
from dhrec.models.base import fitted_of


@pytest.fixture(scope="module")
def large_shop():
    return dhrec.generate_shop(2500, 1500)


@pytest.fixture(scope="module")
def of_pairs(large_shop):
    pairs = large_shop[0][["user_id", "item_id"]].drop_duplicates()
    return dhrec.DHRec(dim=32, epochs=3).fit(pairs)


def by_scores(model, user, k, items, debias=0.0):
    items = np.sort(np.array(items, object))
    scores = model.score([user] * len(items), items, debias=debias)
    best = np.argsort(-scores, kind="stable")[:k]
    return items[best].tolist(), scores[best].tolist()


def unseen(snapshot, position):
    seen = snapshot.hidden[[position]].indices
    return np.delete(np.array(snapshot.items.strings, object), seen).tolist()


@pytest.mark.parametrize("rule", ["none", "debias", "repeats", "items"])
def test_direct_lists_are_those_of_the_scores(of_pairs, rule):
    fitted = fitted_of(of_pairs)
    snapshot, positions = fitted.snapshot, np.arange(0, 2000, 101, dtype=np.int32)
    assert fitted.scorer.direct.lists(positions, snapshot.hidden, 10, Candidates(), 0.0) is not None
    every, users = snapshot.items.strings, [snapshot.users.strings[place] for place in positions]
    rules = {"none": {}, "debias": {"debias": 0.7}, "repeats": {"filter_seen": False}, "items": {"items": every[::3]}}
    together = of_pairs.recommend(users, 10, **rules[rule])
    alone = [of_pairs.recommend(user, 10, **rules[rule]) for user in users]
    pd.testing.assert_frame_equal(pd.concat(alone, ignore_index=True), together, check_exact=True)
    for position, user, frame in zip(positions, users, alone, strict=True):
        items = every if rule == "repeats" else unseen(snapshot, position)
        items = sorted(set(items) & set(every[::3])) if rule == "items" else items
        expected = by_scores(of_pairs, user, 10, items, rules[rule].get("debias", 0.0))
        assert (frame["item_id"].astype(str).tolist(), frame["score"].tolist()) == expected


def test_a_list_with_few_candidates_is_short(of_pairs):
    snapshot = fitted_of(of_pairs).snapshot
    user, items = snapshot.users.strings[0], unseen(snapshot, 0)[:3]
    assert of_pairs.recommend(user, 10, items=items)["item_id"].tolist() == by_scores(of_pairs, user, 10, items)[0]
    seen = [snapshot.items.strings[item] for item in snapshot.hidden[[0]].indices]
    assert of_pairs.recommend(user, 10, items=seen).empty


def test_rules_that_direct_lists_lack_still_hold(of_pairs):
    snapshot = fitted_of(of_pairs).snapshot
    user, candidates = snapshot.users.strings[0], unseen(snapshot, 0)
    ranked = by_scores(of_pairs, user, len(candidates), candidates)[0]
    assert of_pairs.recommend(user, 5, pin={ranked[-1]: 2})["item_id"].tolist() == [ranked[0], ranked[-1], *ranked[1:4]]
    assert of_pairs.recommend(user, 500)["item_id"].tolist() == ranked[:500]
    assert not set(of_pairs.recommend(user, 5, only_seen=True)["item_id"]) & set(candidates)
    with pytest.raises(dhrec.DHRecError, match="threads"):
        of_pairs.recommend(user, threads=0)


def test_a_model_with_order_and_new_items_lists_by_its_sketch(large_shop):
    model = dhrec.DHRec(preset="fast", dim=32).fit(large_shop[0], items=large_shop[1])
    fitted = fitted_of(model)
    assert fitted.scorer.direct is None
    for position in range(0, 2000, 199):
        user = fitted.snapshot.users.strings[position]
        frame = model.recommend(user, 3)
        assert frame["item_id"].tolist() == by_scores(model, user, 3, unseen(fitted.snapshot, position))[0]
    assert ("sketched", Task.LATER) in fitted.scorer.kept and len(fitted.scorer.is_new)


def test_changing_a_frame_changes_no_later_one(of_pairs):
    user = fitted_of(of_pairs).snapshot.users.strings[0]
    frame = of_pairs.recommend(user, 3)
    expected = pd.DataFrame(frame.to_dict("list"))
    frame.iloc[0] = frame.iloc[1]
    frame.insert(0, "first", 1)
    del frame["score"]
    frame.index.name = frame.columns.name = "changed"
    pd.testing.assert_frame_equal(of_pairs.recommend(user, 3), expected)
