#!/bin/sh
# Assembles all the PTX under a directory. A warning is an error, and so is local memory, since
# threads' stacks would take device memory outside the plan. Exits 77 if ptxas is not installed.
set -eu
PATH=$PATH:/usr/local/cuda/bin
command -v ptxas >/dev/null || exit 77
find "$1" -name '*.ptx' | grep -q .
find "$1" -name '*.ptx' -print0 |
  xargs -0 -n 1 ptxas --gpu-name sm_90 --warning-as-error --warn-on-local-memory-usage \
    --output-file /dev/null
