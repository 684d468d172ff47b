package plan

import (
	"maps"
	"reflect"
	"slices"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fault"
	"github.com/safereconcile/safereconcile/merge/internal/shape"
)

// OneOf is a group of fields of a struct, or entries of a map, that exclude
// each other or depend on a discriminator.
type OneOf struct {
	Members       []Member
	Discriminator *Field

	exclusive bool
	onSwitch  func(object Object, choice string)
}

// Member is one field of a OneOf.
type Member struct {
	*Field
	group   int      // members of one group go together
	choices []string // the discriminator's values that admit it
}

// Resolve carries out rule 7. It clears from object what cannot stay beside a layer that sets the
// fields for which picks is true, and sets the discriminator to choice, if that
// is not empty. A map must be the caller's own; a struct may be a shallow copy.
func (o *OneOf) Resolve(object reflect.Value, picks func(*Field) bool, choice string) {
	current := ""
	if o.Discriminator != nil {
		current = o.Discriminator.Text(object)
	}
	if choice != "" && choice != current {
		for _, m := range o.Members {
			if !slices.Contains(m.choices, choice) {
				m.clear(object)
			}
		}
		if o.onSwitch != nil {
			o.onSwitch(ObjectOf(object), choice)
		}
	}
	if !o.exclusive {
		return
	}
	var groups []int
	var picked Member
	for _, m := range o.Members {
		if picks(m.Field) {
			groups, picked = append(groups, m.group), m
		}
	}
	if len(groups) == 0 {
		return
	}
	for _, m := range o.Members {
		if !slices.Contains(groups, m.group) {
			m.clear(object)
		}
	}
	if choice == "" && current != "" && len(groups) == 1 && !slices.Contains(picked.choices, current) {
		ObjectOf(object).SetText(o.Discriminator.Name, picked.choices[0])
	}
}

// Of returns the field of a struct or the entry of a map, which may be invalid.
func (f *Field) Of(object reflect.Value) reflect.Value {
	if object.Kind() == reflect.Map {
		return object.MapIndex(f.keyIn(object))
	}
	return f.In(object)
}

func (f *Field) keyIn(object reflect.Value) reflect.Value {
	return reflect.ValueOf(f.Name).Convert(object.Type().Key())
}

// Text returns the field's value if that is a string, else "".
func (f *Field) Text(object reflect.Value) string {
	if v := unwrap(f.Of(object)); v.Kind() == reflect.String {
		return v.String()
	}
	return ""
}

func (f *Field) clear(object reflect.Value) {
	if object.Kind() == reflect.Map {
		object.SetMapIndex(f.keyIn(object), reflect.Value{})
		return
	}
	f.In(object).SetZero()
}

// oneOfSpec describes a OneOf by JSON names.
type oneOfSpec struct {
	groups        []string // each holds one or more names, separated by spaces
	allBut        []string // if not nil, every other field of the type is a member
	discriminator string
	choices       map[string][]string // by member
	dependent     bool                // the members do not exclude each other, nor imply a choice
	onSwitch      func(object Object, choice string)
}

func (s oneOfSpec) switchedBy(onSwitch func(object Object, choice string)) oneOfSpec {
	s.onSwitch = onSwitch
	return s
}

func either(groups ...string) oneOfSpec { return oneOfSpec{groups: groups} }

// everyField also covers the members that later Kubernetes versions add.
func everyField(except ...string) oneOfSpec {
	return oneOfSpec{allBut: append([]string{}, except...)}
}

func chosenBy(discriminator string, members map[string]string) oneOfSpec {
	choices := map[string][]string{}
	for _, choice := range slices.Sorted(maps.Keys(members)) {
		if member := members[choice]; member != "" {
			choices[member] = append(choices[member], choice)
		}
	}
	return oneOfSpec{discriminator: discriminator, choices: choices, groups: slices.Sorted(maps.Keys(choices))}
}

// namedAfter is Kubernetes' convention: type RollingUpdate goes with the member
// rollingUpdate, and every field but the discriminator is a member.
func namedAfter(discriminator string) oneOfSpec {
	return oneOfSpec{discriminator: discriminator, allBut: []string{discriminator}}
}

func onlyWith(discriminator string, choices map[string][]string) oneOfSpec {
	return oneOfSpec{discriminator: discriminator, choices: choices, groups: slices.Sorted(maps.Keys(choices)), dependent: true}
}

func (n *Node) compileOneOfs(r *rules) error {
	var owners []reflect.Type
	for _, f := range n.Fields {
		if slices.Contains(owners, f.Owner) {
			continue
		}
		owners = append(owners, f.Owner)
		n.compileMends(f.Owner)
		for _, spec := range builtinOneOfs[builtinName(f.Owner)] {
			// A Kubernetes version may lack a field that the table names.
			if o, err := n.compileOneOf(spec, f.Owner); err == nil {
				n.OneOfs = append(n.OneOfs, o)
			}
		}
	}
	if r == nil {
		return nil
	}
	for _, spec := range r.oneOfs {
		o, err := n.compileOneOf(spec, nil)
		if err != nil {
			return err
		}
		n.OneOfs = append(n.OneOfs, o)
	}
	return nil
}

// compileOneOf takes the built-in type that declares spec, or nil for an option.
func (n *Node) compileOneOf(spec oneOfSpec, builtin reflect.Type) (o OneOf, err error) {
	o = OneOf{exclusive: !spec.dependent}
	if spec.discriminator != "" {
		if o.Discriminator, err = n.member(spec.discriminator); err != nil {
			return o, err
		}
		if t := indirect(o.Discriminator.Type); t.Kind() != reflect.String && t != reflect.TypeFor[any]() {
			return o, fault.InField(fault.New("a %s cannot be a discriminator; name a string field", t), spec.discriminator)
		}
	}
	if spec.onSwitch != nil && o.Discriminator.Owner == builtin {
		o.onSwitch = spec.onSwitch
	}
	groups := slices.Clone(spec.groups)
	for _, f := range n.Fields {
		if spec.allBut != nil && f.Owner == builtin && !slices.Contains(spec.allBut, f.Name) {
			groups = append(groups, f.Name)
		}
	}
	for group, names := range groups {
		for _, name := range strings.Fields(names) {
			f, err := n.member(name)
			if err != nil && builtin == nil {
				return o, err
			}
			choices := spec.choices[name]
			if choices == nil {
				choices = []string{strings.ToUpper(name[:1]) + name[1:]}
			}
			if err == nil {
				o.Members = append(o.Members, Member{Field: f, group: group, choices: choices})
			}
		}
	}
	return o, nil
}

func (n *Node) member(name string) (*Field, error) {
	if n.Kind == Map {
		return &Field{Field: shape.Field{Name: name, Type: n.Type.Elem()}}, nil
	}
	if f, ok := n.byName[name]; ok {
		return f, nil
	}
	return nil, noSuchField(name, n.Type, n.FieldNames())
}
