package objectkey_test

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/safereconcile/safereconcile/safe/internal/objectkey"
)

func TestOf(t *testing.T) {
	type event struct{ Object metav1.Object }
	type request struct{ *types.NamespacedName }
	secret := corev1.Secret{ObjectMeta: metav1.ObjectMeta{Namespace: "default", Name: "tls"}, StringData: map[string]string{"key": "private"}}
	for i, tt := range []struct {
		subject any
		want    string
	}{
		{"default/tls", "default/tls"},
		{&secret, "default/tls"},
		{secret, "default/tls"},
		{&corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: "node"}}, "node"},
		{event{&secret}, "default/tls"},
		{cache.DeletedFinalStateUnknown{Obj: &secret}, "default/tls"},
		{cache.ObjectName{Namespace: "default", Name: "tls"}, "default/tls"},
		{request{&types.NamespacedName{Name: "node"}}, "node"},
		{types.UID("1a"), "1a"},
		{-7, "-7"},
		{uint8(7), "7"},
		{nil, ""},
		{(*corev1.Secret)(nil), ""},
		{event{}, ""},
		{request{}, ""},
		{&corev1.SecretList{Items: []corev1.Secret{secret}}, ""}, // its String would print the data
		{secret.StringData, ""},
	} {
		if got := objectkey.Of(tt.subject); got != tt.want {
			t.Errorf("case %d: Of(%T) = %q, want %q", i, tt.subject, got, tt.want)
		}
	}
}
