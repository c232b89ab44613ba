"""Snapshots of live Linux processes."""
