import pytest

from berth.model.config import parse_config
from berth.model.errors import BadInput
from berth.plugins.registry import build_profiles
from tests.support.asking import NOW, ask, config_json, engine_with, homes
from tests.support.objects import node, node_json, pod, pod_json


def named(*names, **weights):
    return [{"name": name} for name in names] + [{"name": name, "weight": weight} for name, weight in weights.items()]


def profiles(profile=None, **top):
    return build_profiles(parse_config(config_json(profile, **top)))


def test_a_point_overrides_multi_point():
    plugins = {
        "multiPoint": {"enabled": named(ImageLocality=7, NodeAffinity=9)},
        "score": {"enabled": named(NodeAffinity=4)},
    }
    weights = profiles({"plugins": plugins}).first.weights
    assert (weights["ImageLocality"], weights["NodeAffinity"], weights["TaintToleration"]) == (7, 4, 3)


def test_a_star_disables_all_and_a_plugin_named_again_goes_first():
    plugins = {
        "score": {"disabled": named("*"), "enabled": named("ImageLocality")},
        "filter": {"enabled": named("NodePorts")},
    }
    profile = profiles({"plugins": plugins}).first
    assert ([plugin.name for plugin in profile.score], profile.filter[0].name) == (["ImageLocality"], "NodePorts")


def test_a_pod_uses_the_profile_of_its_scheduler_name():
    packing = [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "MostAllocated"}}}]
    config = config_json(profiles=[{"schedulerName": "spread"}, {"schedulerName": "pack", "pluginConfig": packing}])
    objects = [node_json("full"), node_json("empty"), pod_json("there", 2, "8Gi", on="full")]
    for name, home in (("pack", "full"), ("spread", "empty"), ("unknown", "empty")):
        assert homes(ask("simulate", [*objects, pod_json("p", schedulerName=name)], config)) == {"p": home}


@pytest.mark.parametrize(
    ("profile", "message"),
    [
        (
            {"plugins": {"score": {"enabled": named("NodeResourceFit")}}},
            'plugins.score: unknown plugin .* did you mean "NodeResourcesFit"',
        ),
        ({"plugins": {"multiPoint": {"disabled": named("ImageLocalty")}}}, 'did you mean "ImageLocality"'),
        ({"plugins": {"filter": {"enabled": named("ImageLocality")}}}, "does not serve this extension point"),
        ({"plugins": {"queueSort": {"disabled": named("*")}}}, "exactly one"),
        ({"plugin": {}}, 'did you mean "plugins"'),
        (
            {"pluginConfig": [{"name": "InterPodAffinity", "args": {"hardPodAfinityWeight": 1}}]},
            'did you mean "hardPodAffinityWeight"',
        ),
        (
            {"pluginConfig": [{"name": "NodeResourcesFit", "args": {"scoringStrategy": {"type": "Most"}}}]},
            "scoringStrategy.type",
        ),
    ],
)
def test_mistakes_are_named(profile, message):
    with pytest.raises(BadInput, match=message):
        profiles(profile)


def test_each_setting_without_effect_gives_one_warning():
    gangs = {
        "plugins": {"multiPoint": {"enabled": named("Coscheduling")}, "preFilter": {"enabled": named("NodePorts")}}
    }
    warnings = profiles(
        profiles=[gangs, gangs | {"schedulerName": "two"}], parallelism=8, percentageOfNodesToScore=10
    ).warnings
    assert [warning.split()[0] for warning in warnings] == [
        "parallelism",
        "percentageOfNodesToScore",
        "Coscheduling",
    ]


def resource_scores(names, one):
    resources = [{"name": name} for name in names]
    fit = {"scoringStrategy": {"resources": resources}, "ignoredResources": ["x.io/licence"]}
    args = {"NodeResourcesFit": fit, "NodeResourcesBalancedAllocation": {"resources": resources}}
    config = config_json({"pluginConfig": [{"name": name, "args": given} for name, given in args.items()]})
    scores = engine_with(node("a", pods=4), config=config).evaluate(one, NOW).scores()
    return {name: scores[name].tolist() for name in args if name in scores}


@pytest.mark.parametrize("one", [pod("plain"), pod("licensed", None, None, extra={"x.io/licence": 1})])
@pytest.mark.parametrize("name", ["pods", "example.com/gpu"])
def test_neither_the_number_of_pods_nor_a_resource_that_is_not_asked_for_is_scored(name, one):
    assert resource_scores(["cpu", "memory", name], one) == resource_scores(["cpu", "memory"], one)
