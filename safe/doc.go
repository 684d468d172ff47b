// Package safe turns a panic into an error at every place a Kubernetes
// controller runs your code.
package safe
