// Package sync compares merge.Sync with the other ways to keep an object up to date.
package sync
