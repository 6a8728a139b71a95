"""Answers, for people. Long lists are cut, since `-o json` has everything."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from berth.cli.screen import Screen, few, plural

Answer = dict[str, Any]
_PODS_EXPLAINED = 10


def render(verb: str, answer: Answer) -> None:
    screen = Screen()
    VIEWS[verb](screen, answer)
    for warning in answer.get("warnings", ())[:20]:
        screen.line(f"warning: {warning}", "yellow")
    screen.more(len(answer.get("warnings", ())) - 20, "warnings")


def _leaders(screen: Screen, leaders: Sequence[tuple[str, dict[str, int]]]) -> None:
    plugins = list(leaders[0][1])
    rows = [[plugin, *(scores.get(plugin, 0) for _, scores in leaders)] for plugin in plugins]
    screen.table(
        ["score", *(node for node, _ in leaders)], [*rows, ["total", *(sum(x.values()) for _, x in leaders)]], 30
    )


def _hints(screen: Screen, answer: Answer) -> None:
    if waiting := answer.get("waiting"):
        screen.line(f"Waiting ({waiting['reason']}): {waiting['message']}", "yellow")
    if room := answer.get("preemption"):
        screen.line(f"It would run on {room['node']} by preempting {few(room['victims'])}.")
    if finished := answer.get("finishedPods"):
        screen.line(f"Finished pods that its rules would see with berth.dev/count-finished: {few(finished)}")


def explain(screen: Screen, answer: Answer) -> None:
    alike: dict[str, list[Answer]] = defaultdict(list)
    for pod in answer["pods"]:
        alike[str([value for key, value in pod.items() if key != "pod"])].append(pod)
    if not alike:
        screen.line("No pod is pending.")
    for pod, *others in list(alike.values())[:_PODS_EXPLAINED]:
        name = pod["pod"] + (f" and {len(others)} like it" if others else "")
        total = len(pod["feasible"]) + len(pod["rejected"])
        screen.heading(f"{name}: fits {len(pod['feasible'])} of {plural(total, 'node')}", good=bool(pod["feasible"]))
        if pod["scores"]:
            _leaders(screen, sorted(pod["scores"].items(), key=lambda each: -sum(each[1].values()))[:3])
        by_reason: dict[tuple[str, str], list[str]] = defaultdict(list)
        for node, why in pod["rejected"].items():
            by_reason[why["plugin"], ", ".join(why["reasons"])].append(node)
        screen.table(
            ["nodes", "rejected by", "reason", "such as"], [[len(x), *why, few(x, 2)] for why, x in by_reason.items()]
        )
        screen.line(pod["message"] if not pod["rejected"] else "")
        _hints(screen, pod)
    screen.more(len(alike) - _PODS_EXPLAINED, "kinds of pod")


def _placements(screen: Screen, placements: Iterable[Answer]) -> None:
    by_node: dict[str, list[str]] = defaultdict(list)
    for each in placements:
        by_node[each["node"]].append(each["pod"])
    fullest = sorted(by_node.items(), key=lambda each: (-len(each[1]), each[0]))
    screen.table(["node", "pods", "such as"], [[node, len(pods), few(pods)] for node, pods in fullest])


def _unschedulable(screen: Screen, pods: Iterable[Answer]) -> None:
    by_message: dict[str, list[Answer]] = defaultdict(list)
    for each in pods:
        by_message[each["message"].partition(" preemption: ")[0]].append(each)
    for message, alike in list(by_message.items())[:8]:
        screen.line(f"{few([each['pod'] for each in alike])}: {message}", "red")
        for group, reason in list(alike[0].get("groups", {}).items())[:8]:
            screen.line(f"  {group}: {reason}")
    screen.more(len(by_message) - 8, "reasons")


def _outages(screen: Screen, answer: Answer) -> None:
    rows = [
        [x["lose"], len(x["placements"]), len(x["unschedulable"]), sum(each["add"] for each in x.get("scaleUp", ()))]
        for x in answer.get("outages", ())
    ]
    columns = ["losing", "placed", "unschedulable", *(["nodes to add"] if "scaleUp" in answer else [])]
    screen.table(columns, [row[: len(columns)] for row in sorted(rows, key=lambda row: -row[2])])


def simulate(screen: Screen, answer: Answer) -> None:
    placed, left = answer["placements"], answer["unschedulable"]
    screen.heading(f"{plural(len(placed), 'pod')} placed, {len(left)} unschedulable", good=not left)
    _placements(screen, placed)
    _unschedulable(screen, left)
    screen.table(["preempted", "by"], [[each["pod"], each["by"]] for each in answer["preempted"]])
    _outages(screen, answer)


def why(screen: Screen, answer: Answer) -> None:
    where = f"is on {answer['node']}" if answer["node"] else "is pending"
    fits = answer.get("feasible", 0)
    screen.heading(
        f"{answer['pod']} {where}, and fits {fits} of {plural(answer['nodes'], 'node')} now", good=bool(fits)
    )
    _hints(screen, answer)
    if record := answer.get("recorded"):
        screen.line(f"Decided at {record['time']}, when {record['feasible']} of {record['nodes']} nodes were feasible:")
        _leaders(screen, [(each["node"], each["scores"]) for each in record["leaders"]])
        screen.line(f"trace {record['traceId']}" if record["traceId"] else "")
        for note in record["notes"]:
            screen.line(note, "yellow")
    elif answer["summary"]:
        screen.line(f"When it was bound: {answer['summary']}")
    screen.table(["filter", "reason", "rejects", "left"], [list(each.values()) for each in answer.get("funnel", ())])
    if answer.get("leaders") and not record:
        _leaders(screen, [(each["node"], each["scores"]) for each in answer["leaders"]])
    blockers = [(near["node"], each) for near in answer.get("nearest", ()) for each in near["blockers"]]
    screen.table(["nearest", "blocker", "detail"], [[node, each["reason"], each["detail"]] for node, each in blockers])
    for each in answer.get("remedies", ()):
        screen.line(f"{each['change']} fits {plural(each['fits'], 'node')}", "green")
    screen.line(answer.get("message", "") if fits or not answer.get("funnel") else "")


def capacity(screen: Screen, answer: Answer) -> None:
    screen.heading(f"{answer['replicas']} more of {answer['of']} fit", good=bool(answer["replicas"]))
    screen.table(["node", "replicas"], [[each["node"], each["replicas"]] for each in answer["nodes"]])
    screen.line(f"The next is stopped by: {answer['stoppedBy']}")


def estimate(screen: Screen, answer: Answer) -> None:
    added, left = sum(each["add"] for each in answer["scaleUp"]), answer["unschedulable"]
    price = f" for {answer['pricePerHour']:g} an hour" if answer["pricePerHour"] else ""
    price += f" (no plan is below {answer['lowerBound']:g})" if answer["lowerBound"] else ""
    screen.heading(
        f"Add {plural(added, 'node')}{price}: {len(answer['placements'])} pods run, {len(left)} do not", good=not left
    )
    adds = {each["group"]: each["add"] for each in answer["scaleUp"]}
    coming = Counter(each["group"] for each in answer["newNodes"])
    screen.table(["group", "add", "on their way"], [[x, adds.get(x, 0), n - adds.get(x, 0)] for x, n in coming.items()])
    _unschedulable(screen, left)
    if "scaleDown" in answer:
        screen.heading(f"{plural(len(answer['scaleDown']), 'node')} can be drained", good=True)
        screen.table(
            ["drain", "moves"],
            [[x["node"], few([f"{m['pod']} to {m['to']}" for m in x["moves"]])] for x in answer["scaleDown"]],
        )
    _outages(screen, answer)


def rebalance(screen: Screen, answer: Answer) -> None:
    screen.heading(f"{plural(len(answer['evictions']), 'eviction')}, {len(answer['kept'])} kept", good=True)
    screen.table(
        ["evict", "from", "to", "strategy"],
        [[x["pod"], x["from"], x["to"], x["strategy"]] for x in answer["evictions"]],
    )
    screen.table(["kept", "why"], [[each["pod"], each["why"]] for each in answer["kept"]])


def doctor(screen: Screen, answer: Answer) -> None:
    findings = answer["findings"]
    screen.heading(plural(len(findings), "finding") if findings else "Nothing stands in berth's way", good=not findings)
    screen.table(
        ["about", "finding", "such as"], [[x["about"], x["problem"], few(x["examples"])] for x in findings], 40
    )


def shadow(screen: Screen, answer: Answer) -> None:
    wrong = answer["disagreements"]
    screen.heading(
        f"{plural(answer['judged'], 'bind')} judged, {answer['infeasible']} that berth would refuse", good=not wrong
    )
    screen.table(["pod", "node", "berth says"], [[each["pod"], each["node"], each["reason"]] for each in wrong])
    screen.line(
        f"{answer['agreed']} went to a node with berth's top score. The mean gap is {answer['meanGap']:.1f} points."
    )
    screen.table(
        ["pod", "node", "berth's choice", "gap"], [[x["pod"], x["node"], x["best"], x["gap"]] for x in answer["gaps"]]
    )


VIEWS: dict[str, Callable[[Screen, Answer], None]] = {
    view.__name__: view for view in (explain, simulate, why, capacity, estimate, rebalance, doctor, shadow)
}
