"""What one file or call may bring and cost. Each limit is well above what real clusters need."""

MAX_MESSAGE_BYTES = 64 * 2**20
MAX_OBJECTS = 500_000  # in one call
MAX_MADE_PODS = 1_000_000  # from the workloads of one input
MAX_NESTING = 100
MAX_ALIASED_VALUES = 5_000_000
WHAT_IF_SECONDS = 120
SETTINGS_SECONDS = 15  # after that, a question goes on without another service's settings
WHAT_IFS_AT_ONCE = 4

MAX_NODE_GROUPS = 5_000
MAX_COMING_NODES = 20_000  # ordered and not joined, in all groups together: the estimator makes each of them
MAX_COUNTED_REPLICAS = 1_000_000  # by `capacity`

# An answer of `explain` has an entry for each pending pod on each node.
MAX_EXPLAINED_PAIRS = 20_000_000
MAX_EXPLAINED_PAIRS_IN_A_CALL = 250_000
MAX_OUTAGE_ENTRIES_IN_A_CALL = 1_000_000  # with `lose_each`, each pending pod and each coming node is in every outage
