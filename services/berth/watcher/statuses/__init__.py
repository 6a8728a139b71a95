"""Writes the status of PodGroups and of berth's Queues. Begin with `keeper`."""
