"""meshc: an SPMD partitioner and compiler back end that makes a program fit its devices."""
