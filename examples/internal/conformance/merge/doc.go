// Package merge holds the tests that check package merge against Kubernetes
// itself: client-go's newest schema, and a real API server.
package merge
