// Package callsites holds code that exists to be compiled: the snippets of the docs,
// and each place where the library meets controller-runtime.
// CI builds it against the oldest and the newest supported versions.
package callsites
