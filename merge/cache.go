package merge

import (
	"fmt"
	"reflect"
	"slices"
	"sync"

	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/utils/lru"

	"github.com/safereconcile/safereconcile/merge/internal/converge"
	"github.com/safereconcile/safereconcile/merge/internal/lock"
	"github.com/safereconcile/safereconcile/merge/internal/overlay"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

// compiled is what a type and its options come to.
type compiled struct {
	plan  *plan.Node
	locks lock.Set
	opts  []Option
}

var (
	plainPlans sync.Map // reflect.Type to *compiled
	// Bounded, since options can be computed at run time and types hardly are.
	customPlans = lru.New(256)
)

type customKey struct {
	typ     reflect.Type
	options string
}

func planFor(t reflect.Type, opts []Option) (*plan.Node, error) {
	c, err := compile(t, opts)
	if err != nil {
		return nil, err
	}
	return c.plan, nil
}

func compile(t reflect.Type, opts []Option) (*compiled, error) {
	if len(opts) > 0 {
		return compileCustom(t, opts)
	}
	if c, ok := plainPlans.Load(t); ok {
		return c.(*compiled), nil
	}
	n, err := plan.Compile(t, nil, overlay.Specialize)
	if err != nil {
		return nil, err
	}
	c := &compiled{plan: n}
	plainPlans.Store(t, c)
	return c, nil
}

func compileCustom(t reflect.Type, opts []Option) (*compiled, error) {
	var rules []plan.Rule
	var locked []string
	var text []byte
	for _, opt := range opts {
		r := opt.rule
		text = fmt.Appendf(text, "%s%q%q%q%q%p", r.Name, r.Path, r.Fields, r.Chooser, r.Members, r.Type)
		if r.Name == plan.WithLocked {
			locked = append(locked, r.Fields...)
		} else if r.Name != "" {
			rules = append(rules, r)
		}
	}
	key := customKey{t, string(text)}
	if c, ok := customPlans.Get(key); ok {
		return c.(*compiled), nil
	}
	n, err := plan.Compile(t, rules, overlay.Specialize)
	if err != nil {
		return nil, err
	}
	locks, err := lock.Compile(n, locked)
	if err != nil {
		return nil, err
	}
	c := &compiled{n, locks, slices.Clone(opts)}
	customPlans.Add(key, c)
	return c, nil
}

// forKind adds the schema of the first value that is untyped and of a built-in kind.
func (c *compiled) forKind(values ...any) (*compiled, error) {
	if slices.ContainsFunc(c.opts, func(o Option) bool { return o.rule.Name == plan.WithSchema && o.rule.Path == "" }) {
		return c, nil
	}
	for _, value := range values {
		var object unstructured.Unstructured
		switch value := value.(type) {
		case map[string]any:
			object.Object = value
		case unstructured.Unstructured:
			object = value
		case *unstructured.Unstructured:
			if value != nil {
				object = *value
			}
		}
		if schema := converge.Schema(&object); schema != nil {
			return compile(c.plan.Type, append([]Option{{plan.Rule{Name: plan.WithSchema, Type: schema}}}, c.opts...))
		}
	}
	return c, nil
}
