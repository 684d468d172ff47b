// Package merge holds the benchmarks of package merge beside its peers. The
// figures are in docs/benchmarks.md.
package merge
