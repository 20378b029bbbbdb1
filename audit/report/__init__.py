"""HTML, Markdown and terminal text, made from report.json and manifest.json alone."""
