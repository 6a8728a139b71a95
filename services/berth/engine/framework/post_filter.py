"""The extension point that sees a whole evaluation, and so comes after it."""

from __future__ import annotations

from abc import abstractmethod
from typing import TYPE_CHECKING

from berth.engine.framework.plugin import Plugin
from berth.model.decision import Preemption

if TYPE_CHECKING:
    from berth.engine.framework.evaluation import Evaluation


class PostFilter(Plugin):
    @abstractmethod
    def post_filter(self, judgement: Evaluation) -> Preemption | str:
        """For a pod that fits nowhere: the node and the victims that would make it fit, or why there are none."""
