// Package crashtest tests finalizer/crashtest on a real API server: that it finds
// planted bugs, and that it passes correct controllers of many shapes.
package crashtest
