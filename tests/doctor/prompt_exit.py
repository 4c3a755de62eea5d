"""For `--include`: a pool process whose last result goes unread in a warm shutdown waits 1 s, not 30."""

import billiard.pool

billiard.pool.GUARANTEE_MESSAGE_CONSUMPTION_RETRY_LIMIT = 10
