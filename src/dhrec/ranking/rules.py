"""A shop's rules, turned into arrays over a model's items."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache, partial, reduce
from itertools import compress
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
from scipy.sparse import csr_array, hstack

from dhrec.core.errors import ConfigError, examples
from dhrec.data import products
from dhrec.data.attribute_values import Attribute, as_time
from dhrec.data.catalogue import Catalogue
from dhrec.data.ids import Ids
from dhrec.ranking.families import Families
from dhrec.ranking.lists import NO_CAPS, Caps, Pins
from dhrec.ranking.rule_syntax import RANGES, Layer, checked_layer
from dhrec.ranking.variety import TitleWords

Built = TypeVar("Built")

# Filters and caps that are kept for later requests. Each takes a few bytes an item.
REMEMBERED_RULES = 64
# Pages show the same items again and again, and reading one from Arrow's columns takes microseconds.
REMEMBERED_CARDS = 20_000
# A boost by a column takes an item with nothing, or a loss, as this share of the median.
LEAST_SHARE_OF_MEDIAN = 1e-3
# Boosts multiply, and their product must stay within float32.
MAX_OFFSET = 40.0
VALUES_IN_A_WARNING = 12
_YES, _NO = ("true", "yes", "y", "1"), ("false", "no", "n", "0")
TRUTH = dict.fromkeys(_YES, True) | dict.fromkeys(_NO, False)


@dataclass(frozen=True)
class CompiledRules:
    """Rules in a model's numbering. Further rules can be laid over them.

    `ranks` has each layer's pins, from the latest layer back, and `pins` the places of those that pass the filters.
    """

    allowed: np.ndarray | None = None
    offsets: np.ndarray | None = None
    limits: dict[str, int] = field(default_factory=dict)
    one_per_family: bool = False
    caps: Caps = NO_CAPS
    ranks: tuple[dict[int, int], ...] = ()
    pins: Pins | None = None
    variety: float = 0.0
    warnings: tuple[str, ...] = ()


def _card(columns: Mapping[str, pa.Array], item: int) -> Mapping[str, str | None]:
    texts = {name: column[item].as_py() if item >= 0 else None for name, column in columns.items()}
    return {name: text for name, text in texts.items() if text is not None or name == "title"}


@dataclass(frozen=True)
class RuleCompiler:
    """Compiles rules for one model's items, and keeps what later requests can use again. No list has `junk`."""

    items: Ids
    catalogue: Catalogue | None
    junk: np.ndarray | None = None
    _attributes: dict[str, Attribute] = field(default_factory=dict)
    _remembered: dict[str, Any] = field(default_factory=dict)
    _layered: dict[Any, tuple[Sequence[Layer], CompiledRules]] = field(default_factory=dict)

    def attribute(self, rule: str, name: str) -> Attribute:
        if self.catalogue is None:
            raise ConfigError(f"{rule} needs item attributes, and this model has no catalogue. Add one with --items.")
        if name not in self.catalogue.columns:
            raise ConfigError(
                f"{rule}: no attribute {examples([name])}. Known: {examples(self.catalogue.columns, 20)}."
            )
        if name not in self._attributes:
            self._attributes[name] = Attribute.of(self.columns[name], name)
        return self._attributes[name]

    @cached_property
    def columns(self) -> dict[str, pa.Array]:
        """The catalogue's columns as text, in the order of the items."""
        if self.catalogue is None:
            return {}
        return {name: self.catalogue.column_for(name, self.items) for name in self.catalogue.columns}

    @cached_property
    def card_of(self) -> Callable[[int], Mapping[str, str | None]]:
        """Gives an item's title, and its picture, link and price if it has those. An unknown item is -1."""
        catalogue = self.catalogue
        titles = self.columns[catalogue.title] if catalogue and catalogue.title else pa.nulls(len(self.items))
        finders = {"image": products.pictures, "link": products.links, "price": products.price_texts}
        found = {} if catalogue is None else {name: find(catalogue, self.items) for name, find in finders.items()}
        filled = {name: column for name, column in found.items() if column.null_count < len(column)}
        return lru_cache(REMEMBERED_CARDS)(partial(_card, {"title": titles} | filled))

    @cached_property
    def availability(self) -> dict[str, np.ndarray]:
        """For each attribute that tells, a mask of the items that can be had."""
        return {name: ~mask for name, mask in products.unavailable(self.catalogue, self.items).items()}

    @cached_property
    def unpublished(self) -> np.ndarray | None:
        return products.unpublished(self.catalogue, self.items)

    @cached_property
    def _stock_attributes(self) -> frozenset[str]:
        return frozenset(self.availability) - set(products.publication_columns(self.catalogue))

    def is_unavailable(self, item: int) -> bool:
        return not all(mask[item] for mask in self.availability.values())

    @cached_property
    def families(self) -> Families | None:
        return None if self.catalogue is None else Families.of(self.catalogue, self.items)

    @cached_property
    def title_words(self) -> TitleWords | None:
        if self.catalogue is None or self.catalogue.title is None:
            return None
        return TitleWords.of(self.catalogue.column_for(self.catalogue.title, self.items).fill_null("").to_pylist())

    def stored(self, rules: Mapping[str, Any]) -> CompiledRules:
        """A model's stored rules, which must fit its catalogue."""
        try:
            return self.layered([rules])
        except ConfigError as error:
            raise ConfigError(
                f"The stored rules do not fit the catalogue, so change one or the other (--rules, --items). {error}"
            ) from None

    def layered(
        self, layers: Sequence[Layer], filtered: Collection[str] = (), one_per_family: bool = False
    ) -> CompiledRules:
        """Layers of rules over the available items, compiled once for each sequence of the same objects.

        A request that filters on an attribute decides for itself, so those in `filtered` make no item unavailable.
        An export may tell of stock in several columns, and a filter on one of them stands for all.
        """
        lifted = set(filtered)
        if lifted & self._stock_attributes:
            lifted |= self._stock_attributes
        telling = tuple(name for name in self.availability if name not in lifted)
        key = telling, one_per_family, *map(id, layers)
        if (found := self._layered.get(key)) is None:
            compiled = self._base(telling, one_per_family)
            for layer in layers:
                compiled = self.compile(checked_layer(layer), compiled)
            if compiled.allowed is None or compiled.allowed.any():
                # The lesser warnings were given when the rules were stored.
                compiled = replace(compiled, warnings=())
            if len(self._layered) >= REMEMBERED_RULES:
                self._layered.clear()
            # The entry holds the layers, so that no other object can take their IDs.
            found = self._layered[key] = tuple(layers), compiled
        return found[1]

    def _base(self, telling: Sequence[str], one_per_family: bool) -> CompiledRules:
        masks = [mask for name in telling if not (mask := self.availability[name]).all()]
        masks += [] if self.junk is None else [~self.junk]
        one_per_family = one_per_family and self.families is not None
        return CompiledRules(
            allowed=reduce(np.logical_and, masks) if masks else None,
            one_per_family=one_per_family,
            caps=self._caps({}, True) if one_per_family else NO_CAPS,
        )

    def compile(self, rules: Mapping[str, Any], below: CompiledRules) -> CompiledRules:
        """Lay rules from `checked_layer` over others. They can narrow and reorder a list, and bring nothing back."""
        warnings = list(below.warnings)
        allowed = self.selected("where", rules, warnings)
        if below.allowed is not None:
            allowed = below.allowed if allowed is None else allowed & below.allowed
        if allowed is not None and not warnings and not allowed.any():
            among = "" if below.allowed is None else ", with the stored rules and what is available"
            warnings.append(f"No item passes the filters taken together{among}.")
        offsets = below.offsets
        if boosts := rules.get("boost"):
            # The scorer keeps its work for each array of offsets, so the same boosts must give the same one.
            offsets, found, _ = self._remember((id(offsets), boosts), partial(self._boosted, offsets, boosts))
            warnings += found
        limits = dict(below.limits)
        for name, most in rules.get("max_per", {}).items():
            limits[name] = min(most, limits.get(name, most))
        ranks = (self._ranks(rules["pin"], warnings), *below.ranks) if "pin" in rules else below.ranks
        return replace(
            below,
            allowed=allowed,
            offsets=offsets,
            limits=limits,
            caps=below.caps if limits == below.limits else self._caps(limits, below.one_per_family),
            ranks=ranks,
            pins=_settled_pins(ranks, allowed),
            variety=rules.get("variety", below.variety),
            warnings=tuple(warnings),
        )

    def _remember(self, rule: object, build: Callable[[], Built]) -> Built:
        key = repr(rule)
        if (built := self._remembered.get(key)) is None:
            if len(self._remembered) >= REMEMBERED_RULES:
                self._remembered.clear()
            built = self._remembered[key] = build()
        return built

    def _listed(self, ids: list[str]) -> np.ndarray:
        positions, listed = self.items.positions(ids), np.zeros(len(self.items), bool)
        listed[positions[positions >= 0]] = True
        return listed

    def selected(self, rule: str, filters: Mapping[str, Any], warnings: list[str]) -> np.ndarray | None:
        """The items that pass `items`, `exclude` and `where`, or None without these. Unknown IDs match nothing."""
        masks = []
        if "items" in filters:
            masks.append(self._listed(filters["items"]))
            if filters["items"] and not masks[0].any():
                warnings.append(f"The model knows none of the items {examples(filters['items'])}.")
        if "exclude" in filters:
            masks.append(~self._listed(filters["exclude"]))
        for name, tests in filters.get("where", {}).items():
            mask, found = self._remember((rule, name, tests), partial(self._passing, rule, name, tests))
            masks.append(mask)
            warnings += found
        return reduce(np.logical_and, masks) if masks else None

    def matching(self, name: str, wanted: list[str]) -> np.ndarray:
        """The items that have any of these values. Where an attribute is a yes or a no, any word for it matches."""
        attribute = self.attribute("where", name)
        matched = attribute.matching(wanted)
        if not (truths := {TRUTH[word] for value in wanted if (word := value.casefold()) in TRUTH}):
            return matched
        if all(value.casefold() in TRUTH for value in attribute.values):
            agreeing = np.array([TRUTH[each.casefold()] in truths for each in attribute.values], bool)
            return matched | attribute.having(agreeing)
        if name in self.availability and not any(map(str.isdigit, wanted)):
            # A stock count, or words such as "in stock". A digit there is a count, and not a yes or a no.
            return np.isin(self.availability[name], list(truths))
        return matched

    def _passing(self, rule: str, name: str, tests: Mapping[str, Any]) -> tuple[np.ndarray, list[str]]:
        """The items that pass one attribute's tests, and any warnings."""
        attribute, label = self.attribute(rule, name), f"{rule} {examples([name])}"
        passing, warnings = np.ones(len(self.items), bool), list[str]()
        if "in" in tests:
            passing &= self.matching(name, tests["in"])
        if "not" in tests:
            passing &= ~self.matching(name, tests["not"])
        if bounds := {key: bound for key, bound in tests.items() if key in RANGES}:
            inside = np.ones(len(attribute.values), bool)
            for key, bound in bounds.items():
                dated = isinstance(bound, str)
                inside &= RANGES[key](_scale(label, attribute, dated, warnings), as_time(bound) if dated else bound)
            passing &= attribute.having(inside)
        if not passing.any():
            warnings.append(f"{label} matches no item. {_existing(attribute, tests)}")
        return passing, list(dict.fromkeys(warnings))

    def _boosted(
        self, below: np.ndarray | None, boosts: Sequence[Mapping[str, Any]]
    ) -> tuple[np.ndarray, list[str], np.ndarray | None]:
        """The offsets with more boosts, any warnings, and `below`, so that no other array takes its ID."""
        offsets, warnings = np.zeros(len(self.items)) if below is None else below, list[str]()
        for boost in boosts:
            offsets = np.clip(offsets + self._offsets(boost, warnings), -MAX_OFFSET, MAX_OFFSET)
        return offsets, warnings, below

    def _offsets(self, boost: Mapping[str, Any], warnings: list[str]) -> np.ndarray:
        by, selected = boost["by"], self.selected("boost: where", boost, warnings)
        if isinstance(by, str):
            logarithms, found = self._remember(("by", by), partial(self._column_offsets, by))
            warnings += found
        else:
            logarithms = np.full(len(self.items), np.log(by))
        offsets = boost.get("power", 1.0) * logarithms
        return offsets if selected is None else np.where(selected, offsets, 0.0)

    def _column_offsets(self, name: str) -> tuple[np.ndarray, list[str]]:
        """Each item's log(value / median), so that an item with no value counts as a typical one."""
        attribute, label, warnings = self.attribute("boost: by", name), f"boost: by {examples([name])}", list[str]()
        _scale(label, attribute, False, warnings)
        numbers = attribute.item_numbers()
        if not (numbers > 0).any():
            raise ConfigError(f"{label} needs positive numbers, and no item has one.")
        shares = np.maximum(numbers / np.median(numbers[numbers > 0]), LEAST_SHARE_OF_MEDIAN)
        return np.nan_to_num(np.log(shares)), warnings

    def _caps(self, limits: Mapping[str, int], one_per_family: bool) -> Caps:
        def build() -> Caps:
            members = [each.holds[each.cell_of] for each in (self.attribute("max_per", name) for name in limits)]
            most = list(limits.values())
            if one_per_family and self.families is not None:
                members, most = [*members, self.families.membership], [*most, 1]
            groups, room = csr_array(hstack(members, format="csr")), np.repeat(most, [m.shape[1] for m in members])
            return Caps(groups.indptr.astype(np.int32), groups.indices.astype(np.int32), room.astype(np.int32))

        return self._remember(("caps", limits, one_per_family), build)

    def _ranks(self, pins: Mapping[str, int], warnings: list[str]) -> dict[int, int]:
        ranks: dict[int, int] = {}
        for text, rank in pins.items():
            item = self.items.position(text)
            if item < 0:
                warnings.append(f"pin: the model does not know the item {examples([text])}, so it holds no place.")
            elif ranks.setdefault(item, rank) != rank:
                raise ConfigError(f"pin gives rank {rank} to {examples([text])}, which is pinned at {ranks[item]}.")
        return ranks


def _settled_pins(layers: Sequence[Mapping[int, int]], allowed: np.ndarray | None) -> Pins | None:
    """A later layer's pin keeps its rank, and an earlier one's moves down to the next free place."""
    ranks: dict[int, int] = {}
    taken: set[int] = set()
    for layer in layers:
        for item, rank in sorted(layer.items(), key=lambda pin: pin[1]):
            if item not in ranks and (allowed is None or allowed[item]):
                while rank in taken:
                    rank += 1
                ranks[item] = rank
                taken.add(rank)
    return Pins.of(ranks)


def _scale(label: str, attribute: Attribute, dated: bool, warnings: list[str]) -> np.ndarray:
    """An attribute's values as numbers or times. A few that are text, such as "n/a", count as missing."""
    scale, kind = (attribute.times, "dates") if dated else (attribute.numbers, "numbers")
    unread = np.isnan(scale)
    if unread.any():
        texts = examples(compress(attribute.values, unread), 3)
        if attribute.counts[unread].sum() > attribute.counts[~unread].sum():
            raise ConfigError(f"{label} needs {kind}, and the attribute holds text such as {texts}.")
        warnings.append(f"{label} takes as missing the values that are not {kind}: {texts}.")
    return scale


def _existing(attribute: Attribute, tests: Mapping[str, Any]) -> str:
    """What an attribute holds, for someone whose filter matched nothing."""
    if not attribute.values:
        return "No item has a value for it."
    names, dated = list(attribute.values), any(isinstance(tests.get(key), str) for key in RANGES)
    scale = attribute.times if dated else attribute.numbers
    if tests.keys() & RANGES.keys():
        return f"Its values run from {names[np.nanargmin(scale)]} to {names[np.nanargmax(scale)]}."
    wanted = tests.get("in", [])
    folded = {text.casefold() for text in wanted}
    # Values that differ only in case come first, since they are the likeliest to have been meant.
    shown = sorted(attribute.commonest, key=lambda name: name.casefold() not in folded)
    text = f"It has {len(names):,} values: {examples(shown, VALUES_IN_A_WARNING)}."
    if any(each.startswith(("<", ">")) for each in wanted):
        text += ' A range is written as --where \'price<=5\', or as {"price": {"le": 5}}.'
    return text
