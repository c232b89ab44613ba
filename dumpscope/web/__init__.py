"""The web app: upload, library, reports and comparisons."""
