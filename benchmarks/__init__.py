"""The benchmark. docs/benchmarks.md gives its method and its figures."""
