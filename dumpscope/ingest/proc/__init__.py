"""Linux's /proc/PID files. Text, folders, snapshots and Breakpad's minidumps all hold them."""
