"""Label selectors and node selectors."""

from typing import Annotated, Literal

from msgspec import Meta, field

from berth.model.errors import BadInput
from berth.model.selectors import NOTHING, NodeTerm, Operator, Requirement, Selector
from berth.model.shape import NodePreference
from berth.model.wire.base import Wire

Name = Annotated[str, Meta(min_length=1)]
Weight = Annotated[int, Meta(ge=1, le=100)]

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"


class Expression(Wire):
    unread = ""

    key: Name
    operator: Operator
    values: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        if self.operator in ("In", "NotIn") and not self.values:
            raise BadInput(f"the operator {self.operator} needs values")
        if self.operator in ("Exists", "DoesNotExist") and self.values:
            raise BadInput(f"the operator {self.operator} takes no values")
        if self.operator in ("Gt", "Lt") and len(self.values) != 1:
            raise BadInput(f"the operator {self.operator} needs exactly one value")

    def requirement(self) -> Requirement:
        return Requirement(self.key, self.operator, self.values)


class LabelExpression(Expression):
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist"]


class FieldExpression(Expression):
    key: Literal["metadata.name"]
    operator: Literal["In", "NotIn"]


class LabelSelector(Wire):
    unread = ""

    match_labels: dict[str, str] = {}
    match_expressions: tuple[LabelExpression, ...] = ()


def selector(written: LabelSelector | None) -> Selector:
    """An empty selector matches everything, and an absent one nothing."""
    if written is None:
        return NOTHING
    return Selector.of(written.match_labels) & Selector(
        tuple(expression.requirement() for expression in written.match_expressions)
    )


class NodeSelectorTerm(Wire):
    unread = ""

    match_expressions: tuple[Expression, ...] = ()
    match_fields: tuple[FieldExpression, ...] = ()

    def term(self) -> NodeTerm:
        return NodeTerm(
            tuple(expression.requirement() for expression in self.match_expressions),
            tuple(expression.requirement() for expression in self.match_fields),
        )


class NodeSelector(Wire):
    unread = ""

    node_selector_terms: tuple[NodeSelectorTerm, ...] = ()

    def terms(self) -> tuple[NodeTerm, ...]:
        return tuple(term.term() for term in self.node_selector_terms)


class PreferredNodeTerm(Wire):
    unread = ""

    weight: Weight
    preference: NodeSelectorTerm = field(default_factory=NodeSelectorTerm)


class NodeAffinity(Wire):
    unread = ""

    required: NodeSelector | None = field(default=None, name=REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=PREFERRED)

    def terms(self) -> tuple[NodeTerm, ...] | None:
        return None if self.required is None else self.required.terms()

    def preferences(self) -> tuple[NodePreference, ...]:
        return tuple(NodePreference(preference.weight, preference.preference.term()) for preference in self.preferred)
