"""Reports and Diffs as terminal text, HTML, Markdown and CSV."""
