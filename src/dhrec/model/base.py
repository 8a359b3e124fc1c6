"""The public face of every model. It holds an algorithm and a fitted state, and hands each call on."""

import copy
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, Generic, Self

import numpy as np
import pandas as pd
import pyarrow as pa

from dhrec.core.container import write_container
from dhrec.core.errors import ConfigError, UnsupportedError
from dhrec.core.files import PathLike
from dhrec.core.limits import check_choice
from dhrec.core.messages import Listener
from dhrec.core.version import __version__
from dhrec.data.catalogue import Catalogue
from dhrec.data.ids import Ids, cell_text, id_list
from dhrec.data.options import ReadOptions
from dhrec.model import answers, batch_tables, changes, fitting, tables
from dhrec.model.algorithm import Algorithm, Config, Fitted
from dhrec.model.compiled_query import CompiledQuery, chosen_debias
from dhrec.model.details import item_details, new_items
from dhrec.model.event_log import model_events
from dhrec.model.placements import page_rows
from dhrec.model.query import NO_OVERLAY, Answer, Overlay, Query
from dhrec.model.recent import with_recent
from dhrec.model.shopper import Shopper
from dhrec.model.stored_rules import checked_rules
from dhrec.ranking.rule_checks import Finding, findings
from dhrec.ranking.rule_syntax import Layer, checked_layer
from dhrec.ranking.scorer import RankedScorer

SHOWN_FACTS = ("debias", "rules", "reading", "data", "catalogue", "training")


class Recommender(Generic[Config]):
    """A recommender. Once fitted it is a frozen snapshot, safe to call from many threads."""

    def __init__(self, algorithm: Algorithm[Config]) -> None:
        self._algorithm = algorithm
        self._state: Fitted | None = None

    @property
    def name(self) -> str:
        return self._algorithm.name

    @property
    def preset(self) -> str | None:
        return self._algorithm.preset

    @property
    def config(self) -> Config:
        return self._algorithm.config

    @property
    def config_type(self) -> type[Config]:
        return self._algorithm.config_type

    @property
    def catalogue(self) -> Catalogue | None:
        return fitted_of(self).snapshot.catalogue

    @property
    def catalogue_ids(self) -> Ids | None:
        """The items of the shop's own catalogue, if it gave one. Titles that came from a log are none."""
        return fitted_of(self).snapshot.listed

    @property
    def rules(self) -> dict[str, Any]:
        """The stored rules."""
        return copy.deepcopy(fitted_of(self).snapshot.stored_rules)

    @property
    def reading(self) -> ReadOptions:
        """How its log was read."""
        return fitted_of(self).snapshot.reading

    @property
    def target(self) -> tuple[str, ...] | None:
        """The kinds of event that it predicts, or None if every kind counts alike."""
        return fitted_of(self).snapshot.target

    def __repr__(self) -> str:
        return f"<{self._algorithm.label} {self.config}, {'fitted' if self._state else 'not fitted'}>"

    def fit(
        self,
        data: Any,
        *,
        valid: Any = None,
        items: Any = None,
        threads: int | None = None,
        device: str = "cpu",
        ray: str | None = None,
        checkpoint: PathLike | None = None,
        max_seconds: float | None = None,
        progress: Listener | None = None,
    ) -> Self:
        """Fit to a log, or to anything that `read_interactions` takes, and return this model.

        `valid` is held-out data to choose by, and `items` a catalogue. The same call with the
        same `checkpoint` folder resumes. `max_seconds` bounds the time spent in epochs.
        """
        where = fitting.FitOptions(threads, device, ray, checkpoint, max_seconds, progress)
        self._algorithm.check_placement(device, ray)
        if ray is None:
            self._state = fitting.fit(self._algorithm, data, valid, items, where)
        else:
            from dhrec.cluster.driver import fit_on_cluster

            self._state = fit_on_cluster(self._algorithm, data, valid, items, where)
        return self

    def recommend(self, users: Any, k: int = 10, *, recent: Any = None, **options: Any) -> pd.DataFrame:
        """Each user's best k items, as user_id, item_id, score and rank.

        `recent` holds events since the training, as a log or a list of mappings. The lists follow them at once.
        Every kind of list takes the same `options`, `threads`, and `layers`: further sets of rules, which come after
        the stored ones and before the call's own. With `on_unknown="popular"` the result has a `fallback` column.
        """
        threads = options.get("threads")
        return batch_tables.recommend(self._compiled("recommend", k, options), users, recent, threads)

    def recommend_for_history(self, history: Any, k: int = 10, *, user: Any = None, **options: Any) -> pd.DataFrame:
        """The best k items for a visitor's history, or for a `user` with these fresh events.

        `history` is item IDs, oldest first, or events with times and kinds, as a table or a list of mappings.
        Unknown items are skipped, with a warning, and listed in the result's `attrs["unknown_items"]`.
        `on_unknown` applies when nothing at all is known.
        """
        return tables.for_history(self._compiled("recommend", k, options), history, user)

    def similar_items(
        self, item_ids: Any, k: int = 10, *, user: Any = None, history: Any = None, **options: Any
    ) -> pd.DataFrame:
        """Each item's k best substitutes, as source_id, item_id, score and rank.

        With a `user`, a `history` of fresh events or both, the list leans toward their taste.
        """
        threads = options.get("threads")
        compiled = self._compiled("similar", k, options)
        return batch_tables.similar(compiled, item_ids, self._shopper(user, history), threads)

    def bought_together(
        self, basket: Any, k: int = 10, *, user: Any = None, history: Any = None, **options: Any
    ) -> pd.DataFrame:
        """The best k add-ons for one item or one basket, as item_id, score and rank.

        With a `user`, a `history` of fresh events or both, what they had before counts too.
        """
        return tables.together(self._compiled("together", k, options), basket, self._shopper(user, history))

    def trending(self, k: int = 10, **options: Any) -> pd.DataFrame:
        """The k items most likely to sell next, as item_id, score and rank."""
        return tables.trending(self._compiled("trending", k, options))

    def page(
        self,
        placements: Any,
        user: Any = None,
        *,
        item: Any = None,
        cart: Any = None,
        history: Any = None,
        **options: Any,
    ) -> pd.DataFrame:
        """The rows of one page, as placement, item_id, score, rank and fallback.

        `placements` are names (for-you, buy-again, recently-viewed, similar, together, trending), or a mapping from
        names to `{"list", "k", "debias", "rules"}`. No product is on the page twice, and none is the page's own
        `item` or in the `cart`. A row that cannot be made is empty, with a warning. The `options` hold for every
        row, and here `on_unknown` is "popular" and `one_per_family` true unless they say otherwise.
        """
        layers = _popped_layers(options)
        return tables.page(self._shopper(user, history), page_rows(placements, item, cart, options, layers))

    def rerank(self, user: Any, items: Any, *, history: Any = None, **options: Any) -> pd.DataFrame:
        """Every one of some items, once, in this customer's order, as item_id, score and rank.

        An unknown item keeps its place, and has no score. Boosts and pins apply, and what is unavailable or denied
        by a filter goes last. A `user` who is None or unknown, with no `history`, gets the order of what sells.
        """
        overlay = Overlay(_popped_layers(options))
        query = answers.reranking_query(Query.from_keywords({"on_unknown": "popular"} | options))
        compiled = tables.compiled_with_warnings(fitted_of(self), query, overlay)
        return tables.rerank(compiled, items, self._shopper(user, history))

    def audience(self, item: Any, k: int = 100, *, buyers: bool = True, threads: int | None = None) -> pd.DataFrame:
        """The k users most likely to take an item, as user_id, score and rank.

        `buyers=False` leaves out those who have had it.
        """
        return batch_tables.audience(fitted_of(self), item, k, buyers, threads)

    def score(self, users: Any, items: Any, *, debias: float | None = None) -> np.ndarray:
        """One score for each (users[n], items[n]): the score that `recommend` ranks by, before any boost."""
        return batch_tables.scores(fitted_of(self), users, items, debias)

    def explain(
        self, user: Any, item: Any, *, history: Any = None, debias: float | None = None, boost: Any = None
    ) -> pd.DataFrame:
        """Why an item, or each of several, gets its score for a user, a `history`, or both.

        A row is a `part` (geometry, semantic, popularity, or a boost) and its `contribution`, and an item's rows
        add up to its score. Semantic rows name the finer `signal`, and the other item of the history behind them in
        `source_id`, strongest first. `reason` sums the item's rows up in one sentence.
        """
        compiled = self._compiled("recommend", 1, {"debias": debias, "boost": boost})
        return tables.explain(compiled, item, self._shopper(user, history))

    def answer(self, query: Query, fresh: Sequence[Any] = (), overlay: Overlay | None = None) -> Answer:
        """The list that a `dhrec.Query` asks for, as plain `items` with no data frame. This is what the service calls.

        `fresh` holds the person's events that the model lacks, as mappings, oldest first. A `dhrec.Overlay` adds
        layers of rules, and sinks or places some items. The answer also has `unknown_items` and `warnings`.
        """
        return answers.answer(fitted_of(self), query, fresh, overlay or NO_OVERLAY)

    def answer_page(self, rows: Sequence[tuple[Query, Overlay]], fresh: Sequence[Any] = ()) -> list[Answer]:
        """`answer` for each row of one person's page, with no item twice. A row that cannot be made has an `error`."""
        return answers.answer_page(fitted_of(self), rows, fresh)

    def answer_rerank(
        self, query: Query, items: Sequence[Any], fresh: Sequence[Any] = (), overlay: Overlay | None = None
    ) -> Answer:
        """`rerank`, in the form of `answer`."""
        return answers.answer_rerank(fitted_of(self), query, items, fresh, overlay or NO_OVERLAY)

    def check_rules(self, rules: Layer, layers: Sequence[Layer] = ()) -> list[Finding]:
        """What is wrong with some rules, laid over the stored ones and any other `layers`.

        Each finding has a `message` in plain words, the `rule` that it is about, a `suggestion` of what was meant,
        and `empties` if no list could hold any item.
        """
        snapshot = fitted_of(self).snapshot
        return findings(snapshot.rules, rules, [snapshot.stored_rules, *map(checked_layer, layers)])

    def listable_items(self, layers: Sequence[Layer] = ()) -> np.ndarray:
        """A mask over `ids("items")` of those that are available, and pass the stored rules and any other `layers`."""
        snapshot = fitted_of(self).snapshot
        allowed = snapshot.rules.layered([snapshot.stored_rules, *map(checked_layer, layers)]).allowed
        return np.ones(len(snapshot.items), bool) if allowed is None else allowed.copy()

    def describe_items(self, item_ids: Any, *, attributes: bool = True) -> list[dict[str, Any]]:
        """Each item's `title`, its `image`, `link` and `price` where the catalogue has them, and its `attributes`."""
        snapshot = fitted_of(self).snapshot
        return item_details(snapshot, snapshot.items.positions(id_list(item_ids)).tolist(), attributes)

    def new_items(self, days: float = 30, buyers: int = 10) -> list[str]:
        """The items that fewer than `buyers` users have had, and that had no event before the log's last `days`."""
        return new_items(fitted_of(self).snapshot, days, buyers)

    def ids(self, kind: str) -> Ids:
        """The IDs of the "users" or "items", sorted: `strings` has their text, and `position` finds one or gives -1."""
        return getattr(fitted_of(self).snapshot, check_choice("kind", kind, ("users", "items")))

    def counts(self, kind: str) -> np.ndarray:
        """In the order of `ids`: how many items each of the "users" has had, or how many users each of the "items"."""
        snapshot = fitted_of(self).snapshot
        is_users = check_choice("kind", kind, ("users", "items")) == "users"
        return np.diff(snapshot.pairs.indptr) if is_users else snapshot.degrees

    def _compiled(self, kind: str, k: int, options: dict[str, Any]) -> CompiledQuery:
        overlay = Overlay(_popped_layers(options))
        query = Query.from_keywords(options | {"k": k}, kind=kind)
        return tables.compiled_with_warnings(fitted_of(self), query, overlay)

    def _shopper(self, user: Any, history: Any) -> Shopper:
        return tables.shopper_for(fitted_of(self), user, history)

    def events(self) -> pa.Table:
        """The events that it holds, as an Arrow table with an event's fields. Refunds are there, and fees are not."""
        return model_events(fitted_of(self).snapshot)

    def has_forgotten(self, users: Any) -> np.ndarray:
        """A mask of those users whom it was asked to forget, and who have not come back."""
        snapshot, texts = fitted_of(self).snapshot, [cell_text(user) or "" for user in id_list(users)]
        if snapshot.forgotten is None:
            return np.zeros(len(texts), bool)
        was_forgotten = np.isfinite(snapshot.forgotten.until(texts, snapshot.users.exact))
        return was_forgotten & (snapshot.users.positions(texts) < 0)

    def embeddings(self, kind: str) -> tuple[np.ndarray, np.ndarray]:
        """The IDs of the "users" or "items", and a row for each: a point on the hyperboloid, if hyperbolic."""
        fitted = fitted_of(self)
        rows = fitted.algorithm.embeddings(fitted, check_choice("kind", kind, ("users", "items")))
        ids: Ids = getattr(fitted.snapshot, kind)
        return np.asarray(ids.typed(np.arange(len(ids)))), rows

    def semantic_graph(self, kind: str) -> pd.DataFrame:
        """The graph of the "items", or under `paper` also of the "users", as source, target and weight."""
        fitted = fitted_of(self)
        return fitted.algorithm.semantic_graph(fitted, check_choice("kind", kind, ("users", "items")))

    def update(self, data: Any = None, *, items: Any = None, forget: Any = None, threads: int | None = None) -> Self:
        """Return a new model with a fresh catalogue (`items`), new events (`data`), or some users forgotten.

        This model does not change. An event that it holds already counts once. Events and forgetting need one of
        DHRec's default, fast and best presets.
        """
        if data is None and items is None and forget is None:
            raise ConfigError("Nothing to update: give new events, a catalogue or users to forget.")
        return with_state(self, changes.update(fitted_of(self), data, items, forget, threads))

    def refit(
        self, data: Any = None, *, forget: Any = None, threads: int | None = None, progress: Listener | None = None
    ) -> Self:
        """Return a model trained afresh on this one's events and any new ones, without the users to `forget`.

        It keeps the settings, the catalogue, the rules and `debias`.
        """
        where = fitting.FitOptions(threads, progress=progress)
        return with_state(self, changes.refit(fitted_of(self), data, where, forget))

    def with_debias(self, debias: float) -> Self:
        """Return a model that uses this `debias` where a request gives none."""
        fitted = fitted_of(self)
        return with_state(self, fitted.changed(replace(fitted.snapshot, debias=chosen_debias(fitted, debias))))

    def with_rules(self, rules: Any) -> Self:
        """Return a model that holds every request to these rules: a mapping with a request's keys, or a TOML file."""
        fitted = fitted_of(self)
        stored = checked_rules(fitted.snapshot, rules)
        return with_state(self, fitted.changed(replace(fitted.snapshot, stored_rules=stored)))

    def with_recent(self, events: pa.Table) -> Self:
        """Return a model whose sense of what sells also counts these later events, a table like that of `events`.

        This takes no training, and changes nobody's history. It replaces any earlier such table, and is not saved.
        """
        return with_state(self, with_recent(fitted_of(self), events))

    def without_forgetting_record(self) -> Self:
        """Return a model that takes a forgotten user's events again, for a store that screens them itself."""
        fitted = fitted_of(self)
        return with_state(self, fitted.changed(replace(fitted.snapshot, forgotten=None)))

    def with_index(self) -> Self:
        """Return a model that finds candidates through an index, for catalogues too large to scan."""
        return with_state(self, fitted_of(self).with_index())

    def info(self) -> dict[str, Any]:
        """The version, settings, what training chose, and a summary of the data."""
        fitted = fitted_of(self)
        snapshot, facts = fitted.snapshot, copy.deepcopy(fitted.snapshot.stored()[0])
        version = {"format_version": snapshot.format_version, "model_version": fitted.checksum and fitted.checksum[:16]}
        shown = self._algorithm.header(snapshot.version) | {key: facts[key] for key in SHOWN_FACTS}
        abilities = {"explains": isinstance(fitted.scorer, RankedScorer), "has_dial": fitted.algorithm.debiases}
        return shown | version | abilities | {"last_event_time": facts["data"]["last_event_time"]}

    def save(self, path: PathLike) -> None:
        """Write one file, atomically."""
        facts, arrays = fitted_of(self).snapshot.stored()
        write_container(path, self._algorithm.header(__version__) | facts, arrays)


def _popped_layers(options: dict[str, Any]) -> list[dict[str, Any]]:
    """Take out the keywords that are no part of a query. The layers are copied, since the caller may change them."""
    options.pop("threads", None)
    return [checked_layer(layer) for layer in options.pop("layers", None) or ()]


# The layers above reach a model's parts through these functions, since any plain attribute would be public.


def algorithm_of(model: Recommender[Config]) -> Algorithm[Config]:
    return model._algorithm


def fitted_of(model: Recommender[Any]) -> Fitted:
    if model._state is None:
        raise UnsupportedError("The model is not fitted yet. Call fit first.")
    return model._state


def with_state(model: Any, fitted: Fitted) -> Any:
    """A copy of the model in another state."""
    twin = copy.copy(model)
    twin._state = fitted
    return twin
