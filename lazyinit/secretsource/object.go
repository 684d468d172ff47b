package secretsource

import (
	"fmt"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/safereconcile/safereconcile/lazyinit"
	"github.com/safereconcile/safereconcile/lazyinit/internal/feed"
)

// The kinds that can be read.
const (
	secretKind    = "Secret"
	configMapKind = "ConfigMap"
)

// object identifies a Secret or a ConfigMap. The name alone is not enough, since
// tenants may be in different clusters, or read as different users.
type object struct {
	kind, namespace, name string
	// reader identifies the clientset or the informer. It is comparable.
	reader any
}

// source completes p, which says how the object is read. It refuses an invalid name,
// which would otherwise look like an object that is missing for ever.
func (o object) source(p feed.Part) lazyinit.Source {
	p.Name, p.ID = o.kind+" "+o.namespace+"/"+o.name, o
	switch {
	case o.name == "":
		p.Misuse = fmt.Errorf(`secretsource: name "" is not a valid %s name: %w`, o.kind, feed.ErrUnnamed)
	case len(validation.IsDNS1123Label(o.namespace)) > 0:
		p.Misuse = fmt.Errorf("secretsource: namespace %q is not a valid namespace name", o.namespace)
	case len(validation.IsDNS1123Subdomain(o.name)) > 0:
		p.Misuse = fmt.Errorf("secretsource: name %q is not a valid %s name", o.name, o.kind)
	}
	return lazyinit.Source(feed.Of(p))
}
