"""The watcher: the one writer of the cluster's objects into the store, and the keeper of the epoch."""
