// Package lazyinit holds the tests of the library's lazyinit that need a
// clientset, a manager or a real API server.
package lazyinit
