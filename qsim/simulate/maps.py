"""Generated maps, and coordinates for the regions of any map."""

import functools

import numpy as np

from qsim.records.dataset import RegionMap
from qsim.records.seed import Seed

MOST_REGIONS = 20_000
_RELAXATIONS = 2
_REACH = 6  # in cell widths; no cell whose point is further from a side touches it
_REFLECTIONS = np.array(
    [[(-1, 1), (0, 0)], [(-1, 1), (2, 0)], [(1, -1), (0, 0)], [(1, -1), (0, 2)]]
)  # sign, shift
_LANDMARKS = 200


@functools.lru_cache(maxsize=8)
def voronoi_map(regions: int) -> RegionMap:
    """Cells of random points in the unit square, evened out by Lloyd's method. The count fixes the map."""
    from scipy.spatial import Voronoi

    points = Seed.of("map", regions).generator().random((regions, 2))
    for _ in range(_RELAXATIONS + 1):
        # Mirror images make the square's sides the borders of the outer cells.
        mirrored = [points * sign + shift for sign, shift in _REFLECTIONS]
        near = [
            image[np.abs(image - 0.5).max(axis=1) < 0.5 + _REACH / np.sqrt(regions)] for image in mirrored
        ]
        diagram = Voronoi(np.vstack([points, *near]))
        rings = [_ring(diagram.vertices[diagram.regions[cell]]) for cell in diagram.point_region[:regions]]
        points = np.array([_centroid(ring) for ring in rings])
    pairs = np.sort(diagram.ridge_points, axis=1)
    edges = np.unique(pairs[pairs[:, 1] < regions], axis=0).astype(np.intp)
    names = tuple(str(position + 1) for position in range(regions))
    return RegionMap(names, edges, points, tuple((ring,) for ring in rings))


def _ring(corners: np.ndarray) -> np.ndarray:
    """The corners of a convex cell, anticlockwise, with the first repeated."""
    across, up = (corners - corners.mean(axis=0)).T
    order = np.argsort(np.arctan2(up, across))
    return corners[np.append(order, order[0])]


def _centroid(ring: np.ndarray) -> np.ndarray:
    areas = ring[:-1, 0] * ring[1:, 1] - ring[1:, 0] * ring[:-1, 1]
    return areas @ (ring[:-1] + ring[1:]) / (3 * areas.sum())


def coordinates(region_map: RegionMap) -> np.ndarray:
    """Standardised (regions, 2) centroids or, for a bare graph, a layout that keeps its distances."""
    points = _layout(region_map) if region_map.centroids is None else region_map.centroids
    spread = points.std(axis=0)
    return (points - points.mean(axis=0)) / np.where(spread > 1e-9 * spread.max(), spread, np.inf)


def _layout(region_map: RegionMap) -> np.ndarray:
    """Classical scaling of the steps between regions, from landmarks (pivot MDS)."""
    from scipy import sparse
    from scipy.sparse import csgraph

    size, edges = len(region_map.names), region_map.edges
    graph = sparse.csr_array((np.ones(len(edges)), tuple(edges.T.astype(np.int32))), (size, size))
    landmarks = np.linspace(0, size - 1, min(size, _LANDMARKS)).round().astype(np.intp)
    steps = csgraph.dijkstra(graph, directed=False, indices=landmarks, unweighted=True)
    reached = np.isfinite(steps)
    # A small island should not take up an axis, so it lies at a typical distance from the rest.
    squares = np.where(reached, steps, steps[reached].mean() + 1) ** 2
    squares -= squares.mean(axis=0)
    squares -= squares.mean(axis=1, keepdims=True)
    axes = np.linalg.svd(squares, full_matrices=False).Vh[:2].T
    # The sign of an axis is arbitrary, so fix it by the first region that is clearly off centre.
    return axes * np.sign(axes[np.argmax(np.abs(axes) > 0.1 / np.sqrt(size), axis=0), [0, 1]])


def graph_text(region_map: RegionMap) -> str:
    """The map as a BayesX .gra file."""
    neighbours: list[list[int]] = [[] for _ in region_map.names]
    for first, second in region_map.edges.tolist():
        neighbours[first].append(second)
        neighbours[second].append(first)
    lines = [str(len(neighbours))]
    for name, others in zip(region_map.names, neighbours, strict=True):
        lines += [name, str(len(others)), " ".join(map(str, sorted(others)))]
    return "\n".join(lines) + "\n"


def boundary_text(region_map: RegionMap) -> str:
    """The outlines as a BayesX .bnd file."""
    lines = []
    for name, rings in zip(region_map.names, region_map.outlines or (), strict=True):
        for ring in rings:
            lines += [f'"{name}",{len(ring)}', *(f"{across:.9f},{up:.9f}" for across, up in ring.tolist())]
    return "\n".join(lines) + "\n"
