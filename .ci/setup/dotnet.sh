#!/bin/bash
# .NET 6 has a segment heap; 8 and 10 have regions, and different type layouts.
exec bash "$(dirname "$0")/../../tests/workloads/dotnet/install.sh" 6 8 10
