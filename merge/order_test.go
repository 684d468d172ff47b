package merge_test

import (
	"encoding/json"
	"os"
	"testing"

	corev1 "k8s.io/api/core/v1"
)

// The order of the output is frozen: a change to the result in this file would
// roll users' pods. Nothing regenerates it.
func TestGoldenOrder(t *testing.T) {
	file, err := os.ReadFile("testdata/order.yaml")
	must(t, err)
	golden := decode[struct{ Base, Layer, Want json.RawMessage }](t, string(file))
	for name, check := range map[string]checker{"Overlay": checkOverlay[corev1.Pod], "Patch": checkPatch[corev1.Pod]} {
		t.Run(name, func(t *testing.T) { check(t, string(golden.Base), string(golden.Layer), string(golden.Want)) })
	}
}
