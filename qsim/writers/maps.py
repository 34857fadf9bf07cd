"""Maps in the text formats of BayesX."""

from qsim.records.dataset import RegionMap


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
