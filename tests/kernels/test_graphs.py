import numpy as np
import pytest
from scipy.sparse import csr_array
from support import assert_near, in_shards, random_pairs, random_table

from dhrec.core.parallel import SERIAL
from dhrec.embedding.graphs import semantic, walks
from dhrec.embedding.graphs.item_graphs import ItemGraphs
from dhrec.embedding.graphs.lists import Weighted, merged
from dhrec.embedding.graphs.nearest import nearest_graph
from dhrec.embedding.graphs.ridge import Ridge, neighbourhoods, ridge_graph
from dhrec.embedding.graphs.rows import Rows
from dhrec.embedding.graphs.sparse import compact, edge_rows, with_values
from dhrec.embedding.graphs.spectral import smooth_directions
from dhrec.embedding.linear.config import LinearConfig
from dhrec.embedding.points import Points
from dhrec.kernels import geometry


def heaviest(weights, k):
    weights = weights - np.diag(weights.diagonal())
    bar = np.sort(np.abs(weights), axis=1)[:, -k, None]
    return np.where(np.abs(weights) >= bar, weights, 0)


def walk_weights(pairs):
    users, items = pairs.sum(1), pairs.sum(0)
    return items[:, None] ** -0.6 * (pairs.T * users**-0.6) @ pairs * items**-0.3


@pytest.mark.parametrize(("shards", "gathered"), [(1, 10**6), (3, 10**6), (3, 40), (40, 10**6)])
def test_the_walk_graph_keeps_each_sources_heaviest_targets(monkeypatch, shards, gathered):
    monkeypatch.setattr(walks, "GATHERED_EDGES", gathered)
    matrix = random_pairs(weighted=True)
    graph = semantic.walk_graph(SERIAL, in_shards(matrix, shards), 5).matrix()
    assert_near(graph.toarray(), heaviest(walk_weights(matrix.toarray()), 5))


def test_a_walk_counts_less_the_further_apart_its_items_point():
    matrix, spatial = random_pairs(weighted=True), random_table(40, 8)
    graphs = ItemGraphs(SERIAL, in_shards(matrix), None, Points(spatial, False), LinearConfig(graphs="walk"))
    directions = spatial / np.linalg.norm(spatial, axis=1, keepdims=True)
    expected = heaviest(walk_weights(matrix.toarray()), 40) ** 1.5 * np.exp(6 * (directions @ directions.T - 1))
    np.testing.assert_allclose(graphs.mix({"walk_close": 1.0}).matrix().toarray(), expected, rtol=1e-4)


def test_the_heat_graph_is_equations_5_to_7():
    matrix = random_pairs(density=0.3)
    pairs, graph = matrix.toarray().astype(float), semantic.heat_graph(SERIAL, matrix, 3, 100)
    weights = np.zeros((30, 30))
    for a, b in np.ndindex(30, 30):
        if a != b and (shared := np.flatnonzero(pairs[a] * pairs[b])).size:
            heat = np.exp(-((pairs[a] - pairs[b]) ** 2).sum() / 100)
            weights[a, b] = heat * 2 / len(shared) * (1 / pairs.sum(0)[shared]).sum()
    assert_near(np.exp(graph.data), weights[edge_rows(graph), graph.indices])
    assert_near(np.sort(np.exp(graph.data).reshape(30, 3)), np.sort(weights)[:, -3:])


def test_heat_weights_do_not_underflow_for_heavy_nodes():
    graph = semantic.heat_graph(SERIAL, random_pairs(4, 3000, 0.5), 2, 1.0)
    assert graph.nnz == 8
    assert (graph.data < -1000).all()
    assert np.isfinite(graph.data).all()


def test_the_sequence_graph_links_only_what_is_near_in_time():
    matrix, times = compact(csr_array(np.ones((1, 60)))), np.random.default_rng(0).permutation(60)
    graph = semantic.sequence_graph(SERIAL, in_shards(matrix), in_shards(with_values(matrix, times)), 60, 1).matrix()
    gaps = np.abs(times[:, None] - times)
    np.testing.assert_array_equal(graph.toarray() > 0, (gaps > 0) & (gaps <= walks.TIME_WINDOW // 2))


def test_shards_break_ties_in_time_as_one_matrix_does():
    matrix = random_pairs(density=0.8)
    times = with_values(matrix, np.random.default_rng(0).integers(1, 4, size=matrix.nnz))
    whole = semantic.sequence_graph(SERIAL, in_shards(matrix), in_shards(times), 40, 1)
    found = semantic.sequence_graph(SERIAL, in_shards(matrix, 3), in_shards(times, 3), 40, 1)
    np.testing.assert_array_equal(found.matrix().toarray(), whole.matrix().toarray())


def test_a_bestseller_passes_walks_on_to_a_bounded_number_of_users(monkeypatch):
    monkeypatch.setattr(walks, "FAN_OUT", 10)
    graph = semantic.heat_graph(SERIAL, compact(csr_array(np.ones((500, 1)))), 100, 100)
    assert set(np.diff(graph.indptr)) <= {9, 10}


def ridge_weights(matrix, ridge):
    design, penalty, _ = ridge.design(in_shards(matrix))
    design = design.whole()
    inverse = np.linalg.inv((design.T @ design).toarray() + np.diag(penalty))
    return heaviest(-inverse / inverse.diagonal(), matrix.shape[1])


@pytest.mark.parametrize("shape", [(60, 20), (15, 40)], ids=["primal", "dual"])
@pytest.mark.parametrize("shards", [1, 3])
def test_exact_ridge_weights_match_the_inverse(shape, shards):
    matrix, ridge = random_pairs(*shape), Ridge(2, 0.2, 0.1)
    graph = ridge_graph(SERIAL, in_shards(matrix, shards), ridge, shape[1])
    assert_near(graph.matrix().toarray(), ridge_weights(matrix, ridge))


@pytest.mark.parametrize(("users", "shards"), [(20, 1), (100, 1), (100, 3)])
def test_ridge_in_blocks_is_exact_where_a_block_holds_all_that_is_related(users, shards):
    matrix = compact(csr_array(np.kron(np.eye(4), random_pairs(users, 10, 0.5).toarray())))
    directions = np.repeat([[3.0, 0], [1, 0], [-1, 0], [-3, 0]], 10, axis=0)
    blocks = neighbourhoods(SERIAL, semantic.walk_graph(SERIAL, in_shards(matrix), 10), directions, 16, 5)
    assert sorted(np.concatenate([items for items, _ in blocks])) == list(range(40))
    ridge = Ridge(2, 0.2, 0.1)
    graph = ridge_graph(SERIAL, in_shards(matrix, shards), ridge, 10, blocks)
    assert_near(graph.matrix().toarray(), ridge_weights(matrix, ridge))


def test_the_nearest_graph_holds_the_smallest_distances():
    points = Points(random_table(50, 16, 0.4))
    graph = nearest_graph(SERIAL, points.spatial, points.times, False, np.ones(50, bool), 4, None)
    whole = geometry.lift(points.spatial)
    distances = geometry.distance(whole[:, None], whole)
    assert_near(np.sort(graph.weights), np.sort(distances)[:, 1:5])
    assert_near(graph.weights, np.take_along_axis(distances, graph.targets, axis=1))


def test_merged_lists_and_their_sums_match_dense_arithmetic():
    first, second = (
        semantic.walk_graph(SERIAL, in_shards(random_pairs(seed=seed, weighted=True)), 8) for seed in (0, 1)
    )
    parts = [
        Weighted(first.targets, [(3, first.weights), (-1, first.weights)]),
        Weighted(second.targets, [(1, second.weights)]),
    ]
    dense = 2 * first.matrix().toarray() + second.matrix().toarray()
    assert_near(merged(SERIAL, parts, 6).matrix().toarray(), heaviest(dense, 6))
    assert_near(merged(SERIAL, parts[:1], 8).matrix().toarray(), 2 * first.matrix().toarray())
    histories, chosen = (random_pairs(seed=2, weighted=True), np.tile(np.arange(3, 30, 2, dtype=np.int32), (30, 1)))
    assert_near(first.sums(Rows.of(histories), chosen), (histories @ first.matrix()).toarray()[:, 3:30:2])


@pytest.mark.parametrize("shards", [1, 3])
def test_the_spectral_start_separates_communities(shards):
    matrix = compact(csr_array(np.kron(np.eye(2), random_pairs(30, 20, 0.6).toarray())))
    _, items = smooth_directions(SERIAL, in_shards(matrix, shards), 2, 8, np.random.default_rng(0))
    assert_near(items @ items.T, np.kron(np.eye(2), np.ones((20, 20))), 0.01)
