"""The watcher's spans and the services' names, as a real OTLP receiver gets them."""

import asyncio
import contextlib
import time

import pytest
from msgspec.structs import replace

from berth.telemetry import tracing
from berth.watcher.spans import PodSpans
from tests.support.collector import collecting
from tests.support.objects import pod
from tests.support.stores import open_mirror


@contextlib.contextmanager
def tracing_as_watcher(**more_env):
    with collecting() as (env, spans), pytest.MonkeyPatch.context() as patch:
        for name, value in (env | more_env).items():
            patch.setenv(name, value)
        tracing.configure("watcher")
        try:
            yield spans
        finally:
            tracing.shutdown()


@pytest.mark.parametrize(
    ("env", "name"),
    [
        ({}, "berth-watcher"),
        ({"OTEL_SERVICE_NAME": ""}, "berth-watcher"),
        ({"OTEL_SERVICE_NAME": "scheduler"}, "scheduler"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "team=a,service.name=placer"}, "placer"),
        ({"OTEL_RESOURCE_ATTRIBUTES": "service.name=placer", "OTEL_SERVICE_NAME": "scheduler"}, "scheduler"),
    ],
)
def test_the_environment_names_the_service_and_an_attribute_still_says_which_it_is(env, name):
    with tracing_as_watcher(**env) as spans:
        tracing.record("work", [pod("p")], time.time())
    assert [(span.attributes["service.name"], span.attributes["berth.service"]) for span in spans] == [
        (name, "watcher")
    ]


def test_the_watcher_traces_the_first_sight_and_the_bind_of_our_pods_only(redis):
    ours, foreign, running = (
        pod("ours", schedulerName="berth"),
        pod("foreign"),
        pod("old", on="a", schedulerName="berth"),
    )
    relabelled = replace(ours, labels={"new": "label"})
    bound = [replace(relabelled, node_name="a"), replace(foreign, node_name="a")]

    async def main():
        async with open_mirror(redis) as mirror:
            mirror.spans = PodSpans.if_tracing(["berth"])
            for batch in ([ours, foreign, running], [relabelled], bound, [replace(bound[0], phase="Running")]):
                for changed in batch:
                    mirror.put(changed)
                await mirror.flush()

    with tracing_as_watcher() as spans:
        asyncio.run(main())
        trace_id = tracing.trace_id(ours.uid)
    assert [(span.name, span.trace_id, span.attributes.get("k8s.node.name")) for span in spans] == [
        ("observe pod", trace_id, None),
        ("confirm bind", trace_id, "a"),
    ]


def test_without_an_endpoint_the_watcher_keeps_no_spans():
    assert PodSpans.if_tracing(["berth"]) is None
