package overlay

import "github.com/safereconcile/safereconcile/merge/internal/plan"

// Specialize returns a faster equivalent of the general merge for n, or nil.
func Specialize(*plan.Node) plan.TypedOverlay { return nil }
