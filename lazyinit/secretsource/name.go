package secretsource

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/safereconcile/safereconcile/lazyinit"
)

var errAbsent = fmt.Errorf("%w: create the Secret", lazyinit.ErrNoCredentials)

// validateName refuses what would otherwise look like a missing Secret for ever.
func validateName(namespace, name string) error {
	if len(validation.IsDNS1123Label(namespace)) > 0 {
		return fmt.Errorf("secretsource: namespace %q is not a valid namespace name", namespace)
	}
	if len(validation.IsDNS1123Subdomain(name)) > 0 {
		return fmt.Errorf("secretsource: name %q is not a valid Secret name", name)
	}
	return nil
}
