"""What training leaves out on a large log with times. Lower thresholds let a small shop count as one."""

import pytest

import dhrec

SETTINGS = {"dim": 32, "epochs": 12}


@pytest.fixture(scope="module")
def months(shop):
    return dhrec.split(shop[0], by="time", keep_repeats=True)


def fitted_as_large(log, catalogue):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("dhrec.ranking.holdout.MANY_PAIRS", 0)
        patch.setattr("dhrec.ranking.training.MIN_PAIRS_TO_PRUNE", 0)
        return dhrec.DHRec(**SETTINGS).fit(log, items=catalogue)


@pytest.fixture(scope="module")
def brief(shop, months):
    return fitted_as_large(months[0], shop[1])


def steady_epochs(model):
    return len(model.info()["training"]["holdout"]["loss"])


def test_a_log_of_habits_trains_briefly_and_still_beats_the_rule(brief, months):
    assert steady_epochs(brief) == 1
    assert not any(name.startswith("geometric") for name in brief.info()["training"]["chosen"]["shares"])
    rule = dhrec.create("repeat").fit(months[0])
    ndcgs = [dhrec.evaluate(each, months[1], filter_seen=False)["ndcg@20"] for each in (brief, rule)]
    assert ndcgs[0] > 1.5 * ndcgs[1]


def test_a_log_with_no_repeats_trains_in_full(shop):
    firsts = shop[0].sort_values("timestamp").drop_duplicates(["user_id", "item_id"])
    assert steady_epochs(fitted_as_large(firsts, shop[1])) > 1


def test_a_fresh_view_moves_the_list_whatever_features_are_dropped(brief):
    def listed_after_viewing(item):
        view = {"item_id": item, "event": "view"}
        return set(brief.recommend_for_history([view], 10, user="C007", exclude=["P010", "P200"]).item_id)

    assert len(listed_after_viewing("P010") & listed_after_viewing("P200")) < 8


def geometry_views(model, task):
    return {name for name in model.info()["training"]["rankers"][task]["features"] if name.startswith("geometry.")}


def test_overlapping_views_need_a_larger_gain_in_a_customers_usual_list(shop, months, monkeypatch):
    monkeypatch.setattr("dhrec.ranking.training.BAR_OF_EVERY_ITEM", 0)
    model = fitted_as_large(months[0], shop[1])
    assert 1 <= len(geometry_views(model, "later")) < len(geometry_views(model, "next")) == 3
    assert geometry_views(model, "together") == {"geometry.basket", "geometry.whole"}
