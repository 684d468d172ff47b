// Package docs tests that what the documentation offers for copying works.
package docs
