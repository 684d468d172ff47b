package plan

import (
	"reflect"

	"github.com/safereconcile/safereconcile/merge/internal/envorder"
)

// OrderEnv moves the variables of a merged list ahead of the layer's references
// to them (rule 6). For each entry, origin returns its position in the layer or -1,
// and whether the layer gave it a value with a reference.
func (n *Node) OrderEnv(list reflect.Value, origin func(i int) (listed int, refers bool)) {
	needed := false
	for i := 0; i < list.Len() && !needed; i++ {
		_, needed = origin(i)
	}
	if !needed {
		return
	}
	vars := make([]envorder.Var, list.Len())
	for i := range vars {
		v, entry := &vars[i], list.Index(i)
		v.Name, v.Value = n.Keys[0].String(entry), n.EnvValue.String(entry)
		v.Listed, v.Overridden = origin(i)
	}
	Permute(list, envorder.Sort(vars))
}
