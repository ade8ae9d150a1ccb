"""Proved optimal tours by integer programming, with SciPy's HiGHS."""

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.optimize import LinearConstraint, linprog, milp
from scipy.sparse.csgraph import connected_components, depth_first_order

Floats = NDArray[np.float64]
Indices = NDArray[np.intp]

# HiGHS's tolerances are absolute, so the longest edge is scaled to a length that dwarfs them.
_LONGEST_EDGE = 1e4
_TOLERANCE = 1e-6


def optimal_tour(distances: Floats) -> Indices:
    """Return a shortest closed tour for a symmetric `[n, n]` distance matrix.

    The linear relaxation with subtour cuts gives a lower bound, and no tour that uses an edge is
    shorter than the bound plus that edge's reduced cost. So the integer program needs only the
    edges whose reduced cost is within the distance between the bound and a known tour.
    """
    if len(distances) <= 3 or distances.max() == 0:
        return np.arange(len(distances))
    program = _Program(distances * (_LONGEST_EDGE / distances.max()))
    bound, reduced_cost = program.relax()
    slack = 0.003 * bound + _TOLERANCE
    while True:
        edges = program.solve(np.flatnonzero(reduced_cost <= slack))
        excess = 2 * slack if edges is None else program.lengths[edges].sum() - bound
        if edges is not None and excess <= slack:
            return depth_first_order(program.graph(edges), 0, directed=False)[0].astype(np.intp)
        slack = excess + _TOLERANCE


class _Program:
    """The Dantzig-Fulkerson-Johnson formulation, with the subtour cuts found so far."""

    def __init__(self, distances: Floats) -> None:
        self.size = len(distances)
        self.ends = np.stack(np.triu_indices(self.size, 1))
        self.lengths = distances[*self.ends]
        edge = np.tile(np.arange(len(self.lengths)), 2)
        self.degree = sparse.csr_array((np.ones(len(edge)), (self.ends.ravel(), edge)))
        self.cuts = sparse.csr_array((0, len(self.lengths)))
        self.limits = np.empty(0)

    def graph(self, edges: Indices) -> sparse.csr_array:
        rows, columns = self.ends[:, edges]
        return sparse.csr_array((np.ones(len(edges)), (rows, columns)), (self.size, self.size))

    def relax(self) -> tuple[float, Floats]:
        """Return the relaxation's bound and each edge's reduced cost."""
        while True:
            result = linprog(
                self.lengths,
                A_ub=self.cuts,
                b_ub=self.limits,
                A_eq=self.degree,
                b_eq=np.full(self.size, 2),
                bounds=(0, 1),
                options={"presolve": False},
            )
            if not any(self.cut_subtours(result.x, level) for level in (_TOLERANCE, 0.51, 0.99)):
                return result.fun, result.lower.marginals

    def solve(self, edges: Indices) -> Indices | None:
        """Return the edges of the shortest tour within `edges`, or None if they hold no tour."""
        while True:
            result = milp(
                self.lengths[edges],
                constraints=[
                    LinearConstraint(self.degree[:, edges], 2, 2),
                    LinearConstraint(self.cuts[:, edges], ub=self.limits),
                ],
                integrality=1,
                bounds=(0, 1),
                options={"mip_rel_gap": 0},
            )
            if result.x is None:
                return None
            used = np.zeros_like(self.lengths)
            used[edges] = result.x.round()
            if not self.cut_subtours(used, 0.5):
                return np.flatnonzero(used)

    def cut_subtours(self, used: Floats, level: float) -> bool:
        """Add the cuts that `used` violates on the components of its edges above `level`."""
        count, labels = connected_components(self.graph(np.flatnonzero(used > level)), False)
        members = labels == np.arange(count)[:, None]
        members ^= members.sum(1, keepdims=True) > self.size / 2  # the same cut, but sparser
        inside = members[:, self.ends[0]] & members[:, self.ends[1]]
        limits = members.sum(1) - 1
        violated = (limits > 0) & (inside @ used > limits + 1e-4)
        self.cuts = sparse.vstack([self.cuts, sparse.csr_array(inside[violated])], "csr")
        self.limits = np.append(self.limits, limits[violated])
        return bool(violated.any())
