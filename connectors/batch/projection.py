"""The columns that the consumers of a batch need."""

from collections.abc import Iterable

from msgspec import Struct


class Projection(Struct, frozen=True):
    """The columns that downstream operators require."""

    names: frozenset[str] = frozenset()
    all_columns: bool = False
    deferred_names: frozenset[str] = frozenset()
    """The columns that are required only for the rows that pass a filter."""
    extract_all_keys: bool = False
    """Whether all keys of every JSON record will be extracted, so a reader should do that while it validates them."""

    def __or__(self, other: Projection) -> Projection:
        return Projection(
            names=self.names | other.names,
            all_columns=self.all_columns or other.all_columns,
            deferred_names=self.deferred_names | other.deferred_names,
            extract_all_keys=self.extract_all_keys or other.extract_all_keys,
        )

    def defer_columns(self) -> Projection:
        """Return the projection above a filter, where the named columns are required only for the rows that pass."""
        return Projection(all_columns=self.all_columns, deferred_names=self.names | self.deferred_names)

    def select_columns(self, header: Iterable[str]) -> list[str]:
        """Return the names in `header` that are required, ignoring case."""
        casefolded_names = {name.casefold() for name in self.names | self.deferred_names}
        return [name for name in header if self.all_columns or name.casefold() in casefolded_names]


ALL_COLUMNS = Projection(all_columns=True)
EXTRACT_ALL_KEYS = Projection(extract_all_keys=True)


def project_columns(names: Iterable[str]) -> Projection:
    return Projection(frozenset(names))
