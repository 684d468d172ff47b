// Package finalizer holds package finalizer, and the in-memory server of
// finalizertest, to the behaviour of a real control plane. Every case runs against
// both servers, and random forests are deleted with the library and without it.
package finalizer
