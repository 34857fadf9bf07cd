"""Which regions share a border."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import shapely

from qsim.records.dataset import RegionMap

# Real polygons have tiny gaps. This is the widest gap that is closed, as a share of a typical region's width.
GAP = 1e-4
CORNER = 20  # a contact shorter than this many gaps is a corner


def map_from_rings(rings: Mapping[str, Sequence[np.ndarray]]) -> RegionMap:
    """A map from each region's rings: the outlines of its parts, and of the holes in them."""
    closed = [[_closed(ring) for ring in outline] for outline in rings.values()]
    borders = np.array([shapely.MultiLineString(outline) for outline in closed])
    gap = GAP * float(np.median(_extent(borders)))
    centroids = np.array([_centre(outline) for outline in closed])
    return RegionMap(tuple(rings), _touching(borders, gap), centroids, tuple(map(tuple, closed)))


def _closed(ring: np.ndarray) -> np.ndarray:
    return ring if (ring[0] == ring[-1]).all() else np.vstack([ring, ring[:1]])


def _touching(borders: np.ndarray, gap: float) -> np.ndarray:
    """Regions that meet in more than one place, as in BayesX. A common corner is not enough."""
    pairs = shapely.STRtree(borders).query(borders, predicate="dwithin", distance=gap).T
    pairs = pairs[pairs[:, 0] < pairs[:, 1]]
    pairs = pairs[[_share_border(borders[first], borders[second], gap) for first, second in pairs]]
    return pairs[np.lexsort(pairs.T[::-1])].astype(np.intp)


def _share_border(first: shapely.Geometry, second: shapely.Geometry, gap: float) -> bool:
    if _extent(first.intersection(second)) > CORNER * gap:
        return True
    # Widening a detailed border is slow, so only the stretch near the other region is widened.
    west, south, east, north = first.bounds
    near = shapely.clip_by_rect(second, west - 2 * gap, south - 2 * gap, east + 2 * gap, north + 2 * gap)
    return _extent(first.intersection(near.buffer(gap, quad_segs=2))) > CORNER * gap


def _extent(shapes: Any) -> Any:
    """The diagonal of each shape's bounding box; NaN if it is empty."""
    west, south, east, north = shapely.bounds(shapes).T
    return np.hypot(east - west, north - south)


def _centre(outline: Sequence[np.ndarray]) -> np.ndarray:
    """The centroid of the largest part."""
    largest = max((shapely.Polygon(ring) for ring in outline), key=lambda polygon: polygon.area)
    return shapely.get_coordinates(largest.centroid)[0]
