"""A bound that tenants share, and at which the heaviest is refused first."""


class SharedLimit:
    """Counts how much of a resource each tenant holds, so that a busy one cannot shut the others out.

    One tenant alone may use the whole bound. Once that is reached, a reserve of the same size opens to the tenants
    that hold little: each may have half of what an equal division of the bound would give it.
    """

    __slots__ = ("_bound", "_held", "_total")

    def __init__(self, bound: int) -> None:
        self._bound = bound
        self._held: dict[str, int] = {}
        self._total = 0

    def has_room(self, tenant: str, more: int = 0) -> bool:
        """Says whether the tenant may take `more` of the resource. Without `more`, says whether it may take any."""
        total = self._total + max(more, 1)
        if total <= self._bound:
            return True
        tenants = len(self._held) + (tenant not in self._held)
        return total <= 2 * self._bound and self._held.get(tenant, 0) + more <= self._bound / tenants / 2

    def add(self, tenant: str, amount: int) -> None:
        """Records that the tenant has taken `amount`, or with a negative amount, that it has given some back."""
        self._total += amount
        if held := self._held.pop(tenant, 0) + amount:
            self._held[tenant] = held
