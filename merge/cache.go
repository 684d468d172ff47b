package merge

import (
	"fmt"
	"reflect"
	"sync"

	"k8s.io/utils/lru"

	"github.com/safereconcile/safereconcile/merge/internal/overlay"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
)

var (
	plainPlans sync.Map // reflect.Type to *plan.Node
	// Bounded, since options can be computed at run time and types hardly are.
	customPlans = lru.New(256)
)

type customKey struct {
	typ     reflect.Type
	options string
}

func planFor(t reflect.Type, opts []Option) (*plan.Node, error) {
	if len(opts) > 0 {
		return customPlanFor(t, opts)
	}
	if n, ok := plainPlans.Load(t); ok {
		return n.(*plan.Node), nil
	}
	n, err := plan.Compile(t, nil, overlay.Specialize)
	if err == nil {
		plainPlans.Store(t, n)
	}
	return n, err
}

func customPlanFor(t reflect.Type, opts []Option) (*plan.Node, error) {
	var rules []plan.Rule
	var text []byte
	for _, opt := range opts {
		if r := opt.rule; r.Name != "" {
			rules = append(rules, r)
			text = fmt.Appendf(text, "%s%q%q%q%q%p", r.Name, r.Path, r.Fields, r.Chooser, r.Members, r.Type)
		}
	}
	key := customKey{t, string(text)}
	if n, ok := customPlans.Get(key); ok {
		return n.(*plan.Node), nil
	}
	n, err := plan.Compile(t, rules, overlay.Specialize)
	if err == nil {
		customPlans.Add(key, n)
	}
	return n, err
}
