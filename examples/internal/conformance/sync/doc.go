// Package sync tests merge.Sync on a real API server, and beside server-side apply.
package sync
