"""Lists for many users or many items at once, as data frames."""

from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from dhrec.core.errors import ConfigError
from dhrec.core.limits import MAX_K, check_whole
from dhrec.core.messages import note
from dhrec.core.parallel import SERIAL, Pool, thread_pool
from dhrec.data.ids import cell_text, id_list
from dhrec.embedding.graphs.rows import Rows
from dhrec.embedding.graphs.sparse import transposed
from dhrec.embedding.points import LEAST_BLAS_ROWS
from dhrec.model.algorithm import Fitted
from dhrec.model.compiled_query import CompiledQuery, chosen_debias
from dhrec.model.contexts import user_contexts, warn_of_unknown_items
from dhrec.model.fresh import recent_events
from dhrec.model.listing import listing_of, trending_scorer
from dhrec.model.query import Query
from dhrec.model.shopper import Shopper, has_task
from dhrec.model.table_columns import (
    Columns,
    asked_ids,
    frame_of,
    listing_columns,
    one_list,
    ranked_columns,
    require_known,
    stacked,
)
from dhrec.ranking.lists import pair_scores, rank
from dhrec.ranking.scores import Candidates, Lists, Scorer
from dhrec.signals.contexts import Contexts, Task


def _pool(contexts: int, threads: int | None) -> AbstractContextManager[Pool]:
    return nullcontext(SERIAL) if contexts < LEAST_BLAS_ROWS and threads is None else thread_pool(threads)


def _in_blocks(
    compiled: CompiledQuery, known: np.ndarray, contexts: Callable[[slice], Contexts], threads: int | None
) -> tuple[np.ndarray, Columns]:
    """The lists of many users or items: the one that each row belongs to, and the columns.

    `contexts` covers those that are `known`. The others are skipped, or get what is popular.
    """
    fitted, query, rows = compiled.fitted, compiled.query, known.nonzero()[0]

    def ranked(scorer: Scorer, contexts: Callable[[slice], Contexts], count: int) -> Lists:
        shape, k = (count, len(fitted.snapshot.items)), compiled.depth
        with _pool(count, threads) as pool:
            return rank(pool, scorer, contexts, shape, k, compiled.candidates, compiled.debias, compiled.arrangement)

    lists = ranked(fitted.scorer, contexts, len(rows))
    if query.on_unknown == "popular" and len(rows) < len(known):
        popular = ranked(trending_scorer(fitted), lambda _: Contexts.empty(len(fitted.snapshot.items)), 1)
        # Row 0 is the popular list, and the known ones' lists follow.
        items, scores = np.vstack([popular.items, lists.items]), np.vstack([popular.scores, lists.scores])
        source, rows = np.where(known, np.cumsum(known), 0), np.arange(len(known))
        lists = Lists(items[source], scores[source])
    filled = lists.items >= 0
    filled[:, : query.offset] = False
    listed, places = filled.nonzero()
    rows = rows[listed]
    return rows, ranked_columns(compiled, lists.items[filled], lists.scores[filled], places + 1, ~known[rows])


def _one_by_one(
    compiled: CompiledQuery, known: np.ndarray, contexts: Callable[[slice], Contexts]
) -> tuple[np.ndarray, Columns]:
    """`_in_blocks` for users whose lists each need their reasons or their variants."""

    def columns_of(row: int) -> Columns:
        own = contexts(slice(row, row + 1))
        scores = compiled.fitted.scorer.score(own, compiled.candidates, compiled.debias)
        return listing_columns(listing_of(compiled, scores, (), own), own)

    unknown = {} if known.all() else one_list(Shopper(compiled.fitted, None, None), compiled)
    rows = np.cumsum(known) - 1
    return stacked(
        [columns_of(row) if is_known else unknown for row, is_known in zip(rows.tolist(), known, strict=True)]
    )


def _needs_own_work(query: Query) -> bool:
    return query.explain or query.one_per_family


def recommend(compiled: CompiledQuery, users: Any, recent: Any, threads: int | None) -> pd.DataFrame:
    fitted, query, values = compiled.fitted, compiled.query, id_list(users)
    snapshot = fitted.snapshot
    if len(values) == 1 and values[0] is not None and recent is None and threads is None:
        columns = one_list(Shopper(fitted, values[0], None), compiled)
        rows = np.zeros(len(columns["rank"]), np.intp)
    else:
        if recent is not None:
            recent = recent_events(snapshot, recent)
            warn_of_unknown_items(recent)
            if strangers := np.count_nonzero(snapshot.users.positions(recent.users.strings) < 0):
                note(f"{strangers:,} user(s) of the fresh events are new to the model.")
        known, contexts = user_contexts(fitted, values, recent)
        if query.on_unknown == "raise":
            require_known("user", values, known - 1)
        if values and _needs_own_work(query):
            rows, columns = _one_by_one(compiled, known, contexts)
        else:
            rows, columns = _in_blocks(compiled, known, contexts, threads)
    return frame_of({"user_id": asked_ids(snapshot.users, values, rows)} | columns)


def similar(compiled: CompiledQuery, item_ids: Any, shopper: Shopper, threads: int | None) -> pd.DataFrame:
    fitted, query, values = compiled.fitted, compiled.query, id_list(item_ids)
    items, is_personal = fitted.snapshot.items, shopper.user_id is not None or shopper.fresh is not None
    positions = items.positions(values)
    if query.on_unknown == "raise":
        require_known("item", values, positions)
    if is_personal and not has_task(fitted, Task.TOGETHER):
        raise fitted.algorithm.lacks("fit similar items to a customer")
    if values and (is_personal or _needs_own_work(query)):
        queries = (query.model_copy(update={"item_id": cell_text(value) or ""}) for value in values)
        rows, columns = stacked([one_list(shopper, replace(compiled, query=each)) for each in queries])
    else:
        known = positions[positions >= 0]
        rows, columns = _in_blocks(
            compiled, positions >= 0, lambda span: Contexts.of_items(known[span], len(items)), threads
        )
    return frame_of({"source_id": asked_ids(items, values, rows)} | columns)


def audience(fitted: Fitted, item: Any, k: int, buyers: bool, threads: int | None) -> pd.DataFrame:
    snapshot, values, scorer = fitted.snapshot, id_list(item), fitted.algorithm.audience_scorer(fitted)
    if len(values) != 1:
        raise ConfigError(f"audience takes one item, not {len(values):,}.")
    position = snapshot.items.positions(values)
    require_known("item", values, position)
    denied = None if snapshot.denied is None else Rows.of(transposed(snapshot.denied.tocsr()[:, position]))
    context = Contexts(Rows.of(snapshot.buyers, position), users=position, denied=denied)
    with _pool(1, threads) as pool:
        shape, candidates = (1, len(snapshot.users)), Candidates(unseen=not buyers)
        lists = rank(pool, scorer, lambda _: context, shape, check_whole("k", k, 1, MAX_K), candidates)
    filled = lists.items[0] >= 0
    users = snapshot.users.typed(lists.items[0, filled])
    return frame_of({"user_id": users, "score": lists.scores[0, filled], "rank": np.flatnonzero(filled) + 1})


def scores(fitted: Fitted, users: Any, items: Any, debias: float | None) -> np.ndarray:
    snapshot, user_values, item_values = fitted.snapshot, id_list(users), id_list(items)
    if len(user_values) != len(item_values):
        raise ConfigError(f"score needs a user for each item, not {len(user_values)} and {len(item_values)}.")
    rows, columns = snapshot.users.positions(user_values), snapshot.items.positions(item_values)
    require_known("user", user_values, rows)
    require_known("item", item_values, columns)
    return pair_scores(fitted.scorer, snapshot.seen, rows, columns, chosen_debias(fitted, debias))
