"""The tables beside the jobs: the catalog, the counts, events, memos, schedules, statistics and workers."""
