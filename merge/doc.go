// Package merge lays templates and patch documents over Kubernetes values.
package merge
