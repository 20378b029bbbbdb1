"""The work on one piece of a file. Each task is picklable, safe to retry, and writes its own part."""
