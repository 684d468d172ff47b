// Package ctrlruntime tests finalizer/ctrlruntime, and the recipes in the docs,
// with real managers on a real API server.
package ctrlruntime
