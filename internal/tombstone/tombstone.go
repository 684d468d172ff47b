// Package tombstone unwraps what an informer delivers for a delete that it missed.
package tombstone

import "k8s.io/client-go/tools/cache"

// Unwrap returns the last known object in event, and the tombstone's key if
// there was one.
func Unwrap(event any) (obj any, key string) {
	// Older client-go can put a tombstone in a tombstone, after two relists.
	for {
		stone, ok := event.(cache.DeletedFinalStateUnknown)
		if !ok {
			return event, key
		}
		event, key = stone.Obj, stone.Key
	}
}
