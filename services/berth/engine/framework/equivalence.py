"""Which pods the filters cannot tell apart.

There is one key for that, made of what the profile's plugins declare that they read. Pods of an Indexed Job, say,
differ in a label, and share a key as long as no selector reads it.
"""

from __future__ import annotations

from collections.abc import Hashable, Iterable

from berth.engine.framework.profile import Profile
from berth.engine.state.cluster import Cluster
from berth.engine.state.pod_claims import claims_key
from berth.model.pod import Pod


def equivalence_key(pod: Pod, profile: Profile, cluster: Cluster, also_labels: Iterable[str] = ()) -> Hashable:
    """Pods with one key get one verdict on each node, and the same victims, for as long as the cluster stays as it is.

    `also_labels` names the labels that pods read which are not in the cluster yet.
    """
    read_fields = profile.read_fields
    if read_fields is None:
        return pod.uid  # a plugin may read anything
    label_keys = {*also_labels, *profile.labels_always_read}
    for plugin in profile.label_readers if pod.labels else ():
        label_keys.update(plugin.labels_read(pod, cluster))
    labels = frozenset([label for label in pod.labels.items() if label[0] in label_keys])
    shares, queue = cluster.shares, ""
    if shares.queues and (shares.protects_pods or shares.has_quota(pod)):
        queue = shares.queue_of(pod)  # which decides whether it may preempt, and whom
    return profile, labels, queue, read_fields(pod), pod.resource_claims and claims_key(pod, cluster)
