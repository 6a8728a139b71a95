"""What one file or call may bring and cost. Each limit is well above what real clusters need."""

MAX_MESSAGE_BYTES = 64 * 2**20
MAX_OBJECTS = 500_000  # in one call
MAX_MADE_PODS = 1_000_000  # from the workloads of one input
MAX_NESTING = 100
MAX_ALIASED_VALUES = 5_000_000
WHAT_IF_SECONDS = 120
WHAT_IFS_AT_ONCE = 4
