"""When berth cannot schedule, it says so."""

import logging

from berth.telemetry import trouble
from tests.support.objects import node_json, pod_json
from tests.support.platform import Platform, bound
from tests.support.programs import Redis, eventually


def test_the_log_says_it_at_once_and_again_every_minute(caplog, monkeypatch):
    now, problem = [0.0], trouble.Trouble(stops_scheduling=True)
    monkeypatch.setattr(trouble, "monotonic", lambda: now[0])
    with caplog.at_level(logging.INFO, "berth"):
        for now[0] in range(0, 130, 10):
            problem.report("cause", f"at {now[0]}")
        problem.clear()
    assert caplog.messages == [*(f"cannot schedule: at {second}" for second in (0, 60, 120)), "recovered"]


def test_a_store_that_is_missing_from_the_start_is_told_of_until_it_comes(tmp_path):
    with Redis(tmp_path) as redis:
        redis.kill()
        platform = Platform(tmp_path, "--redis", redis.url)
        try:
            causes = [f"{service}: store_unavailable" for service in ("watcher", "queue", "worker", "binder")]
            eventually(lambda: platform.readiness() == (503, causes), ignoring=Exception)
            assert platform.metric('berth_cannot_schedule{cause="store_unavailable"') >= 4
            assert platform.log.read_text().count('"service":"berth-queue","message":"cannot schedule: Redis: ') == 1
            reported = [trouble.message for trouble in platform.client.troubles()]
            assert "the queue reports store_unavailable, which stops scheduling; its log has more" in reported
            redis.start()
            eventually(lambda: platform.readiness() == (200, []))
            assert platform.metric("berth_cannot_schedule") == 0
            platform.client.apply([node_json("a"), pod_json("p")])
            assert bound(platform.client, 1) == {"p": "a"}
        finally:
            platform.client.channel.close()
            platform.kill()
