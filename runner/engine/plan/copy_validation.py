"""Validates a file that is copied byte for byte. A copy keeps every line, so its header and footer may be ambiguous."""

from msgspec.structs import replace

from runner.engine.plan.logical_plan import LogicalPlan
from runner.engine.plan.nodes import LogicalNode, Scan, Write
from runner.engine.plan.null_output import NullOutput


class CopyValidationOutput(NullOutput, frozen=True):
    """Reads the rows of a copied file, for its errors and its row count."""


def relax_copied_scans(plan: LogicalPlan) -> LogicalPlan:
    """Return `plan` without the layout checks of the scans whose rows are read only to validate a copy."""

    def relax_scan(node: LogicalNode) -> LogicalNode:
        if isinstance(node, Scan) and all(map(_validates_copy, plan.consumers[node.id])):
            return replace(node, source=node.source.relax_for_copy())
        return node

    return plan.rewrite_nodes(relax_scan)


def _validates_copy(node: LogicalNode) -> bool:
    return isinstance(node, Write) and isinstance(node.output, CopyValidationOutput)
