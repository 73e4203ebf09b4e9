"""Self-contained HTML pages: a shell, and charts as inline SVG. No script, and nothing fetched."""
