"""Passes read a process, and return a summary with claims on its memory. They know allocators, not formats."""
