"""Settings, records, errors and storage: what every other package builds on."""
