// Package finalizer holds the in-memory server of finalizertest to the
// behaviour of a real control plane: every case runs against both.
package finalizer
