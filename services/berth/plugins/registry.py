"""From a KubeSchedulerConfiguration to profiles."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from berth.engine.framework import plugin as points
from berth.engine.framework.plugin import Plugin
from berth.engine.framework.post_filter import PostFilter
from berth.engine.framework.profile import Profile, Profiles
from berth.model.config import Config, PluginRef, PluginSet, ProfileConfig
from berth.model.errors import BadInput
from berth.model.strict import convert
from berth.plugins.catalogue import BUILT_IN, DEFAULTS, PRE_BIND_STEPS, WITHOUT_EFFECT, WITHOUT_NUMPY, plugin_class

if TYPE_CHECKING:
    from berth.engine.engine import Engine

Lookup = Callable[[str], type[Plugin]]

# Each extension point's name in the configuration, and the classes that serve it.
POINTS: dict[str, tuple[type[Plugin], ...]] = {
    "pre_enqueue": (points.PreEnqueue,),
    "queue_sort": (points.QueueSort,),
    "pre_filter": (points.PreFilter,),
    "filter": (points.Filter, points.ShapeFilter, points.NodeFilter),
    "post_filter": (PostFilter,),
    "pre_score": (points.PreScore,),
    "score": (points.Score, points.ShapeScore, points.NodeScore),
    "reserve": (points.Reserve,),
    "permit": (points.Permit,),
    "pre_bind": (points.PreBind,),
    "bind": (points.Bind,),
    "post_bind": (points.PostBind,),
}

# kube-scheduler's plugins prepare in PreFilter and PreScore and write in PreBind. berth's need no such steps, but a
# configuration may still name them there.
_IMPLIED = ("pre_filter", "pre_score", "pre_bind")
_ALSO_IMPLIED = {
    ("VolumeBinding", "score"),
    *(("DynamicResources", point) for point in ("pre_enqueue", "post_filter", "score")),
}
_ALWAYS_ON = {"GangScheduling", "TopologyPlacementGenerator"}  # the engine does their work


def build_engine(config: Config | None = None, lookup: Lookup = plugin_class) -> Engine:
    from berth.engine.engine import Engine

    return Engine(build_profiles(config or Config(), lookup))


def build_profiles(config: Config, lookup: Lookup = plugin_class, *, evaluating: bool = True) -> Profiles:
    """Without `evaluating`, the plugins that look at nodes are left out, and NumPy with them."""
    warnings, profiles = config.warnings, []
    for index, written in enumerate(config.profiles):
        try:
            builder = _Builder(written, config, lookup, evaluating)
            profiles.append(builder.profile())
        except BadInput as error:
            raise error.within(f"profiles[{index}]") from None
        warnings += builder.warnings
    if len({profile.queue_sort[0].name for profile in profiles}) > 1:
        raise BadInput("all profiles share one queue, so they need the same queueSort plugin", "profiles")
    return Profiles(profiles, list(dict.fromkeys(warnings)))


class _Builder:
    def __init__(self, written: ProfileConfig, config: Config, lookup: Lookup, evaluating: bool) -> None:
        self._written, self._lookup = written, lookup
        self._stand_ins = {} if evaluating else PRE_BIND_STEPS
        self._left_out = {*WITHOUT_EFFECT, *(() if evaluating else BUILT_IN - WITHOUT_NUMPY)}
        self._plugins: dict[str, Plugin] = {}
        self._args = {entry.name: entry.args for entry in written.plugin_config}
        if len(self._args) < len(written.plugin_config):
            raise BadInput("a plugin is configured twice", "pluginConfig")
        if ignored := config.ignored_resources:
            fit = self._args["NodeResourcesFit"] = dict(self._args.get("NodeResourcesFit", {}))
            if isinstance(listed := fit.get("ignoredResources") or [], list):
                fit["ignoredResources"] = [*listed, *sorted(ignored)]
        self.warnings: list[str] = []

    def profile(self) -> Profile:
        for name in self._usable(self._args):
            self._plugin(name)
        multi = self._multi_point()
        chosen = {point: self._at(point, multi) for point in POINTS}
        if len(chosen["queue_sort"]) != 1:
            raise BadInput("exactly one plugin is needed", _field("queue_sort"))
        if not chosen["bind"]:
            raise BadInput("a plugin is needed", _field("bind"))
        plugins: dict[str, Any] = {
            point: [self._adapted(point, name) for name in names] for point, names in chosen.items()
        }
        # No configuration turns these off: what Reserve has allocated must be carried out.
        plugins["allocation_pre_bind"] = {name: self._plugin(name) for name in PRE_BIND_STEPS}
        return Profile(
            name=self._written.scheduler_name,
            weights=chosen["score"],
            only_own_filters=BUILT_IN.issuperset([*chosen["pre_filter"], *chosen["filter"], *chosen["post_filter"]]),
            **plugins,
        )

    def _usable(self, names: Iterable[str]) -> list[str]:
        self.warnings += [f"{name} has no effect: {WITHOUT_EFFECT[name]}" for name in names if name in WITHOUT_EFFECT]
        return [name for name in names if name not in self._left_out]

    def _weights(self, refs: tuple[PluginRef, ...], point: str) -> dict[str, int]:
        weights = {ref.name: ref.weight for ref in refs}
        if len(weights) < len(refs):
            raise BadInput("a plugin is enabled twice", _field(point))
        return {name: weights[name] for name in self._usable(weights)}

    def _inherited(self, from_: dict[str, int], written: PluginSet, point: str) -> dict[str, int]:
        disabled = {ref.name for ref in written.disabled}
        self.warnings += [
            f"disabling {name} has no effect: {WITHOUT_EFFECT[name]}" for name in sorted(disabled & _ALWAYS_ON)
        ]
        for name in sorted(disabled - {"*", *self._left_out}):
            self._class(name, point)
        return {} if "*" in disabled else {name: weight for name, weight in from_.items() if name not in disabled}

    def _multi_point(self) -> dict[str, int]:
        written = self._written.plugins.multi_point
        defaults = {name: weight for name, weight in DEFAULTS.items() if name not in self._left_out}
        return self._inherited(defaults, written, "multi_point") | self._weights(written.enabled, "multi_point")

    def _at(self, point: str, multi: dict[str, int]) -> dict[str, int]:
        """As in kube-scheduler: plugins named both here and in multiPoint, then multiPoint's, then the rest."""
        written: PluginSet = getattr(self._written.plugins, point)
        serving = {
            name: weight
            for name, weight in multi.items()
            if issubclass(self._class(name, "multi_point"), POINTS[point])
        }
        inherited, own = self._inherited(serving, written, point), self._weights(written.enabled, point)
        for name in [name for name in own if not issubclass(self._class(name, point), POINTS[point])]:
            if name not in BUILT_IN or not (point in _IMPLIED or (name, point) in _ALSO_IMPLIED):
                raise BadInput(f'plugin "{name}" does not serve this extension point', _field(point))
            del own[name]
        order = [*(name for name in own if name in inherited), *inherited, *own]
        return {name: own.get(name, inherited.get(name)) or 1 for name in order}

    def _class(self, name: str, point: str) -> type[Plugin]:
        try:
            return self._lookup(name)
        except BadInput as error:
            raise error.within(_field(point)) from None

    def _plugin(self, name: str) -> Plugin:
        if name not in self._plugins:
            args = {key: value for key, value in self._args.get(name, {}).items() if key not in ("apiVersion", "kind")}
            try:
                kind = self._stand_ins.get(name) or self._lookup(name)
                plugin = self._plugins[name] = kind(convert(args, kind.Args))
            except BadInput as error:
                raise error.within("pluginConfig", name) from None
            except Exception as error:
                raise BadInput(f"cannot be made: {type(error).__name__}: {error}", name) from error
            plugin.name = name
            self.warnings += [f"{name}: {warning}" for warning in getattr(plugin.args, "warnings", ())]
        return self._plugins[name]

    def _adapted(self, point: str, name: str) -> Plugin:
        plugin = self._plugin(name)
        if name in BUILT_IN or point not in ("filter", "score"):
            return plugin
        from berth.engine.framework.adapters import CheckedFilter, CheckedScore

        return CheckedFilter(plugin) if point == "filter" else CheckedScore(plugin)


def _field(point: str) -> str:
    first, *rest = point.split("_")
    return f"plugins.{first}{''.join(word.title() for word in rest)}"
