"""The overview page: its data route, and how summaries become rows."""
