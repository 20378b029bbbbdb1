"""Where work runs and where it lands: executors, work folders, locks and publishing."""
