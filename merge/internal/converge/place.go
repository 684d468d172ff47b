package converge

import (
	"reflect"
	"sync"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/safereconcile/safereconcile/merge/internal/applied"
	"github.com/safereconcile/safereconcile/merge/internal/plan"
	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// place is what the plan says about one position in a JSON tree.
type place struct {
	node       *plan.Node // never a pointer's; nil if nothing is known
	role       role
	pointer    bool
	spelledOut bool // within untyped data, where no zero is an accident of a Go type
	builtin    bool // a field of one of Kubernetes' own types
	implied    bool // the kind of a claim template, which protobuf leaves out
	root       bool
	topLevel   bool // like spec or data
	metadata   bool
}

// role says what holds a value.
type role uint8

const (
	untyped role = iota
	inStruct
	inCollection // a typed map or list
)

var objectMeta = sync.OnceValue(func() *plan.Node {
	n, _ := plan.Compile(reflect.TypeFor[metav1.ObjectMeta](), nil, nil) // Only options can fail.
	return n
})

func (p place) is(kind plan.Kind) bool { return p.node != nil && p.node.Kind == kind }

// field returns the place of an object's field, given a value that it has.
func (w *walker) field(p place, name string, value any) place {
	child := w.lookUp(p.node, name, value)
	if p.metadata && child.role == untyped && syncedMetadata.Has(name) && (child.node == nil || !child.node.Custom) {
		child = w.lookUp(objectMeta(), name, value)
	}
	child.topLevel, child.metadata = p.root, name == "metadata"
	child.spelledOut = child.spelledOut || p.spelledOut
	return child
}

func (w *walker) lookUp(n *plan.Node, name string, value any) place {
	switch {
	case n == nil:
	case n.Kind == plan.Map:
		return w.resolve(n.Entry(reflect.ValueOf(name)), inCollection, value)
	case n.Kind == plan.Struct:
		if f := n.Field(name); f != nil && f.Access == shape.Inline {
			return w.lookUp(w.resolve(f.Node, inStruct, nil).node, name, value)
		} else if f != nil {
			p := w.resolve(f.Node, inStruct, value)
			p.builtin = isBuiltinType(f.Owner)
			p.implied = f.Owner == reflect.TypeFor[metav1.TypeMeta]() && isBuiltinType(n.Type)
			return p
		}
	}
	return place{}
}

// entry returns the place of a list's entry.
func (w *walker) entry(p place, value any) (entry place) {
	if p.node != nil && p.node.Elem != nil {
		entry = w.resolve(p.node.Elem, inCollection, value)
	}
	entry.spelledOut = entry.spelledOut || p.spelledOut
	return entry
}

// resolve looks through pointers, and through whatever holds untyped data.
func (w *walker) resolve(n *plan.Node, r role, value any) place {
	p := place{node: n.Target(), role: r, pointer: n.Kind == plan.Pointer}
	switch n = p.node; {
	case n.Twin != nil:
		n = n.Twin
	case n.Type == shape.Unstructured:
		n = n.Fields[0].Node
	case n.Kind == plan.Raw:
		n = n.Elem
	case n.Kind != plan.Dynamic:
		return p
	case isScalar(value):
		return place{}
	default:
		var err error
		if n, err = n.Holding(reflect.TypeOf(value)); err != nil {
			w.err = err
			return place{}
		}
	}
	return place{node: w.resolve(n, untyped, value).node, spelledOut: true}
}

// kind says how a value that is set here is brought in line.
func (p place) kind(value any) applied.Kind {
	switch value.(type) {
	case map[string]any:
		if p.node == nil || (p.is(plan.Struct) || p.is(plan.Map)) && !p.node.Atomic {
			return applied.Object
		}
	case []any:
		if p.is(plan.KeyedList) || p.is(plan.Set) {
			return applied.List
		}
	default:
		return applied.Scalar
	}
	return applied.Whole
}

func (p place) keys() []string {
	if !p.is(plan.KeyedList) {
		return nil
	}
	names := make([]string, len(p.node.Keys))
	for i, key := range p.node.Keys {
		names[i] = key.Name
	}
	return names
}
