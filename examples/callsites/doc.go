// Package callsites holds code that exists to be compiled: the README's snippets,
// and each place where the library meets controller-runtime without importing
// it. CI builds it against the oldest and the newest supported versions.
package callsites
