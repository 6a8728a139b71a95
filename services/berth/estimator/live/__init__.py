"""The running estimator, which carries plans out. `loops` starts it.

A scale-up, from a pending pod to its bind:

1. A worker refuses the pod. `scale_up_controller` finds the refusal in its replica, and has `planner` plan for it.
2. It writes which pods each new node is for in a note (`store.slots`), and has `resizer` order the nodes.
3. The node joins. The watcher (`watcher.mirror`) reads the note, and logs the node together with the reservations.
4. The queue wakes the pod, a worker places it on its reserved node, and a binder binds it.

A scale-down: `scale_down_controller` chooses a step that `cooldowns` allows, and `drains` runs it with the executor of
`berth.disruption`, which reaches the nodes through `nodes`.

`resizer` alone talks to the provider, and keeps each group's `backoff`.
"""
