// Package holds tests finalizer's holds, wired by ctrlruntime.Complete, on a full
// control plane.
package holds
