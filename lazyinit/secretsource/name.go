package secretsource

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// The kinds that can be read.
const (
	secretKind    = "Secret"
	configMapKind = "ConfigMap"
)

// validateName refuses what would otherwise look like a missing object for ever.
func validateName(kind, namespace, name string) error {
	switch {
	case name == "":
		return fmt.Errorf(`secretsource: name "" is not a valid %s name: %w`, kind, feed.ErrUnnamed)
	case len(validation.IsDNS1123Label(namespace)) > 0:
		return fmt.Errorf("secretsource: namespace %q is not a valid namespace name", namespace)
	case len(validation.IsDNS1123Subdomain(name)) > 0:
		return fmt.Errorf("secretsource: name %q is not a valid %s name", name, kind)
	}
	return nil
}
