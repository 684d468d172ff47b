// Package stores tests every finalizer store on a real API server, and on the
// fake clients that users test with.
package stores
