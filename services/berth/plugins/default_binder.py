from __future__ import annotations

from berth.engine.framework.plugin import Bind
from berth.model.pod import Pod


class DefaultBinder(Bind):
    """Leaves the pod to the binder, which posts a fenced Binding when no Bind plugin has taken the pod."""

    async def bind(self, pod: Pod, node: str) -> bool:
        return False
