"""Plain data and the arithmetic on it. Imports nothing else of ours."""
