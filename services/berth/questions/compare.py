"""Places the running pods afresh under two configurations, and measures both results and today's."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator

from berth.engine.engine import Engine
from berth.manifests.settings_files import one_document
from berth.model.config import Config, parse_config
from berth.model.decision import Placed
from berth.model.errors import BadInput
from berth.plugins.registry import build_engine
from berth.questions.answers import CompareAnswer, Layout, UnschedulablePod
from berth.questions.fresh_start import FreshStart
from berth.questions.layouts import LayoutMeter
from berth.questions.requests import CompareRequest, ConfigFile
from berth.questions.world import World


def compare(world: World, request: CompareRequest) -> CompareAnswer:
    if request.call_extenders:
        raise BadInput("compare asks no extenders, since they know only today's placement", "--call-extenders")
    candidates = [_Candidate(request.first, "first"), _Candidate(request.second, "second")]
    start = FreshStart(world.input.objects, world.input.pods, request.scope)
    meter = LayoutMeter(start)
    warnings = [*world.input.warnings, *start.warnings]
    if not start.moving:
        warnings.append("no running pod was chosen to be placed afresh, so the layouts are the same")
    if world.pending:
        warnings.append(f"{len(world.pending)} pending pod(s) have no part in the comparison")

    layouts = [meter.measure("today", {pod.uid: pod.node_name for pod in start.moving})]
    for candidate in candidates:
        layouts.append(candidate.layout(start, meter, world.now))
        warnings += [f"{candidate.name}: {warning}" for warning in candidate.warnings(layouts[-1])]
    return CompareAnswer(pods=len(start.moving), staying=len(start.staying), layouts=layouts, warnings=warnings)


class _Candidate:
    """One configuration, with an engine of its own."""

    def __init__(self, file: ConfigFile, field: str) -> None:
        self.name = file.name or field
        try:
            self._config: Config = parse_config(one_document(file.text.encode()))
            self._engine: Engine = build_engine(self._config)
        except BadInput as error:
            raise error.within(self.name) from None

    def layout(self, start: FreshStart, meter: LayoutMeter, now: float) -> Layout:
        decisions = start.place(self._engine, now)
        assignments = {decision.pod.uid: decision.node for decision in decisions if isinstance(decision, Placed)}
        layout = meter.measure(self.name, assignments)
        layout.left_out = [
            UnschedulablePod(pod=decision.pod.key, message=decision.message, reason=decision.reason)
            for decision in decisions
            if not isinstance(decision, Placed)
        ]
        pods_by_profile = Counter(self._engine.profiles.of(pod).name for pod in start.moving)
        layout.profiles = {name: pods_by_profile[name] for name in self._config.scheduler_names}
        return layout

    def warnings(self, layout: Layout) -> Iterator[str]:
        yield from self._engine.profiles.warnings
        yield from self._engine.adoption.failures.values()
        if self._config.extenders:
            yield f"{len(self._config.extenders)} extender(s) were not asked"
        if (queue_sort := self._engine.profiles.first.queue_sort[0].name) != "PrioritySort":
            yield f"{queue_sort} has no effect: both configurations get the pods in one order"
        if any(layout.profiles.values()):
            for name in (name for name, pods in layout.profiles.items() if not pods):
                yield f"no pod used the profile {name}; to try it, make it the only one"
