package mergocompat_test

import (
	"fmt"

	"dario.cat/mergo"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/utils/ptr"

	"github.com/safereconcile/safereconcile/merge/mergocompat"
)

func ExampleMerge() {
	type Storage struct {
		Size   resource.Quantity
		Backup *bool
	}
	defaults := func() Storage { return Storage{Size: resource.MustParse("1Gi"), Backup: ptr.To(true)} }
	user := Storage{Size: resource.MustParse("500M"), Backup: ptr.To(false)}

	before := defaults()
	err := mergo.Merge(&before, user, mergo.WithOverride)
	fmt.Println("mergo:      ", &before.Size, *before.Backup, err)

	after := defaults()
	err = mergocompat.Merge(&after, user, mergo.WithOverride)
	fmt.Println("mergocompat:", &after.Size, *after.Backup, err)
	// Output:
	// mergo:       1Gi true <nil>
	// mergocompat: 500M false <nil>
}
