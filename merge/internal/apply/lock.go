package apply

import (
	"cmp"
	"path"
	"slices"
	"strconv"
	"strings"

	"github.com/safereconcile/safereconcile/merge/internal/fieldpath"
	"github.com/safereconcile/safereconcile/merge/internal/schema"
	"github.com/safereconcile/safereconcile/merge/internal/tree"
)

// ValidateLock refuses a path that names nothing in s, since it would lock nothing.
func ValidateLock(s *schema.Schema, steps fieldpath.Path) error {
	if len(steps) == 0 {
		return nil
	}
	switch step := steps[0]; {
	case s.Kind == schema.List && s.Elem != s, s.Kind == schema.Any && step.InList():
		chosen, rest := cutEntries(steps)
		key, _ := fieldpath.Parse(chosen.Name) // A malformed key names no field.
		return fieldpath.In(cmp.Or(ValidateLock(s.Elem, key), ValidateLock(s.Elem, rest)), allEntries)
	case s.Kind == schema.Leaf, step.InList():
		return s.NoParts("WithLocked")
	case s.Kind == schema.Struct && s.Fields[step.Name] == nil:
		return s.Go.NoSuchField(cmp.Or(step.Name, "*"))
	}
	return fieldpath.In(ValidateLock(s.Child(steps[0].Name), steps[1:]), steps[0])
}

var allEntries = fieldpath.Step{Kind: fieldpath.AllEntries}

// cutEntries returns the step that chooses a list's entries, which a path may leave out, and the rest.
func cutEntries(steps fieldpath.Path) (fieldpath.Step, fieldpath.Path) {
	if len(steps) > 0 && steps[0].InList() {
		return steps[0], steps[1:]
	}
	return allEntries, steps
}

// Breach is a locked value that a layer changed.
type Breach struct{ Path, Reason string }

// Breaches returns the locked values that differ between a merge's base and
// its result. Since it compares values, it does not matter how the layer changed one.
func Breaches(s *schema.Schema, locks []fieldpath.Path, base, result *tree.Node) ([]Breach, error) {
	s, err := tree.Refine(s, base, result)
	if err != nil {
		return nil, err
	}
	var c lockChecker
	var unmatched error
	for _, steps := range locks {
		c.err = cmp.Or(c.err, ValidateLock(s, steps))
		c.walk(&schema.Field{Schema: s}, sides{was: base, is: result}, steps)
		for i, step := range steps {
			oneEntry := step.Kind == fieldpath.OneIndex || step.Kind == fieldpath.Matching && (strings.HasSuffix(step.Name, "name") || step.Name == "mountPath")
			if oneEntry && i < len(steps)-1 && !hasValue(s, base, steps[:i+1]) {
				unmatched = cmp.Or(unmatched, fieldpath.In(fieldpath.Errorf(
					"WithLocked names a field of this entry, but the base has no such entry; correct the path, or end it here to forbid the entry"), steps[:i+1]...))
			}
		}
	}
	if c.breaches != nil {
		return c.breaches, c.err
	}
	return nil, cmp.Or(c.err, unmatched)
}

// differ reports whether two nodes differ at a path.
func differ(s *schema.Schema, a, b *tree.Node, steps fieldpath.Path) bool {
	var c lockChecker
	c.walk(&schema.Field{Schema: s}, sides{was: a, is: b}, steps)
	return c.breaches != nil
}

func hasValue(s *schema.Schema, n *tree.Node, steps fieldpath.Path) bool {
	return differ(s, n, nil, steps)
}

type lockChecker struct {
	breaches []Breach
	err      error
	// containers are those of the base's pod that the walk is in.
	containers []*tree.Node
	// claims are the claim templates of the StatefulSet that the walk is in.
	claims sides
}

// sides is one place in the base and in the result. Either node may be nil.
type sides struct {
	was, is *tree.Node
	path    fieldpath.Path
}

func (p sides) field(name string) sides {
	return sides{p.was.Get(name), p.is.Get(name), append(slices.Clip(p.path), fieldpath.Field(name))}
}

// names returns the names of the fields that either side has.
func (p sides) names() (names []string) {
	for _, field := range slices.Concat(p.was.Children(), p.is.Children()) {
		if was := p.was.Get(field.Name); was == field || was == nil && p.is.Get(field.Name) == field {
			names = append(names, field.Name)
		}
	}
	return names
}

// report adds a breach, unless it is inside a value that is reported already.
func (c *lockChecker) report(p sides, verb string) {
	const maxBreaches = 100
	if len(c.breaches) == maxBreaches {
		return
	}
	at := p.path.String()
	if !slices.ContainsFunc(c.breaches, func(b Breach) bool { return strings.HasPrefix(at+".", b.Path+".") }) {
		c.breaches = append(c.breaches, Breach{at, "the field is locked, and may not be " + verb + "; leave it out"})
	}
}

// walk follows steps down both sides, and reports a difference where they end.
func (c *lockChecker) walk(f *schema.Field, p sides, steps fieldpath.Path) {
	s, err := tree.Refine(f.Schema, p.was, p.is)
	switch {
	case err != nil:
		c.err = err
	case len(steps) > 0:
		c.inEntries(s, p, steps)
		c.inFields(s, p, steps)
	case sameMeaning(f, p.was, p.is):
	case sameMeaning(f, p.was, nil):
		c.report(p, "set")
	case sameMeaning(f, p.is, nil):
		c.report(p, "removed")
	default:
		c.report(p, "changed")
	}
}

func (c *lockChecker) inFields(s *schema.Schema, p sides, steps fieldpath.Path) {
	locked := steps[0].Name
	if steps[0].InList() {
		return
	}
	isPod, other := s.Is("core.PodSpec"), cmp.Or(s.Field(locked).OtherSpelling, locked)
	if isPod {
		c.containers = slices.Concat(p.was.Get("containers").Children(), p.was.Get("initContainers").Children())
		dropRepeatsOfPodContext(s, p)
	} else if s.Is("apps.StatefulSetSpec") {
		c.claims = p.field("volumeClaimTemplates")
	}
	for _, name := range p.names() {
		switch {
		case name == locked, steps[0].Kind == fieldpath.AllFields, isPod && coversContainers(locked, name):
			c.walk(s.Field(name), p.field(name), steps[1:])
		case name == other:
			// The other spelling may repeat the locked value. Maps are excluded, since the same
			// text means different things in data and stringData.
			if again := p.is.TextOf(name); again == "" || again != p.was.TextOf(locked) {
				c.walk(s.Field(name), p.field(name), steps[1:])
			}
		case (s.Untyped || s.Loose && s.Kind == schema.Struct) && (strings.EqualFold(name, locked) || strings.EqualFold(name, other)):
			// encoding/json ignores case. So securitycontext could replace all of securityContext, even as a null.
			c.walk(s.Field(name), p.field(name), nil)
		}
	}
	if isPod {
		c.inPod(s, p, steps)
	}
}

func (c *lockChecker) inEntries(s *schema.Schema, p sides, steps fieldpath.Path) {
	chosen, rest := cutEntries(steps)
	entries := c.pairEntries(s, p, chosen, rest)
	guarded := chosen.Kind == fieldpath.Matching && len(entries) > 0 && hasValue(s.Elem, entries[0].was, rest)
	for _, e := range entries {
		c.walk(&schema.Field{Schema: s.Elem}, e, rest)
		if guarded && e.was == nil && !hasValue(s.Elem, e.is, rest) {
			c.report(e, "set") // A second variable or mount of that name could override the locked one.
		}
		if s.Elem.Is("core.VolumeMount") && hasValue(s.Elem, e.was, rest) {
			// An added mount would hide this one.
			for _, mount := range c.pairEntries(s, p, fieldpath.Match("mountPath", e.was.TextOf("mountPath")), nil) {
				if mount.was == nil {
					c.report(mount, "set")
				}
			}
		}
	}
}

// pairEntries returns the chosen entries of a list, the base's first. They are paired by
// their keys, since a layer may move them. In a list without keys, they are paired by name.
func (c *lockChecker) pairEntries(s *schema.Schema, p sides, chosen fieldpath.Step, rest fieldpath.Path) (entries []sides) {
	shownBy := "name"
	if s.Keys != nil {
		shownBy = s.Keys[0].Name
	}
	unpaired := map[string][]int{}
	for side, list := range []*tree.Node{p.was, p.is} {
		for i, n := range list.Children() {
			if list.Kind != tree.List || !selects(s, chosen, n, i) {
				continue
			}
			id, step := n.TextOf("name"), fieldpath.Index(i)
			if s.Keys != nil {
				id = tree.Identity(s, n)
			}
			if key := cmp.Or(chosen.Name, shownBy); keyText(s, n, key) != "" {
				step = fieldpath.Match(key, keyText(s, n, key))
			}
			switch at := append(slices.Clip(p.path), step); {
			case side == 0:
				unpaired[id], entries = append(unpaired[id], len(entries)), append(entries, sides{was: n, path: at})
			case len(unpaired[id]) > 0:
				entries[unpaired[id][0]].is, unpaired[id] = n, unpaired[id][1:]
			default:
				entries = append(entries, sides{c.modelOf(s.Elem, p.was, n, rest), n, at})
			}
		}
	}
	return entries
}

// keyText returns the text of an entry's field. A missing protocol is TCP.
func keyText(s *schema.Schema, entry *tree.Node, name string) string {
	return cmp.Or(entry.Get(strings.Split(name, ".")...).Text(), schema.KeyDefault(name, len(s.Keys)-1))
}

// selects reports whether step selects the entry at index.
func selects(s *schema.Schema, step fieldpath.Step, entry *tree.Node, index int) bool {
	if step.Kind != fieldpath.Matching {
		return step.Kind == fieldpath.AllEntries || step.Value == strconv.Itoa(index)
	}
	matches := func(text string) bool {
		// A mount at another spelling of a path, or below it, hides what is mounted there.
		return text == step.Value || step.Name == "mountPath" && strings.HasPrefix(path.Join("/", text)+"/", path.Join("/", step.Value)+"/")
	}
	return matches(keyText(s, entry, step.Name)) ||
		slices.ContainsFunc(entry.Items, func(field *tree.Node) bool { return strings.EqualFold(field.Name, step.Name) && matches(field.Text()) })
}
