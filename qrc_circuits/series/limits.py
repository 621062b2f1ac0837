"""The largest files that are read. Each limit keeps reading within about 2 GB of memory."""

MAX_FILE_BYTES = 100_000_000
MAX_UNPACKED_BYTES = 300_000_000
MAX_ROWS = 2_000_000
MAX_CELLS = 20_000_000
