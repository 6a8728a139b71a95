"""What one call may bring and cost. Each limit is well above what real clusters need."""

MAX_MESSAGE_BYTES = 64 * 2**20
MAX_OBJECTS = 500_000
MAX_NESTING = 100
WHAT_IF_SECONDS = 120
WHAT_IFS_AT_ONCE = 4
