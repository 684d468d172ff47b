package crashtest

import (
	"cmp"
	_ "embed"
	"fmt"
	"maps"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"k8s.io/apimachinery/pkg/util/yaml"
)

// edit is a new value for a field. Edits with one name are alternatives, of which the first valid one is tried.
type edit struct {
	name  string // Such as "spec.replicas: set to 0".
	value any    // Nil unsets the field.
}

var (
	//go:embed embedded.yaml
	embeddedYAML  []byte
	embeddedTypes = table[struct {
		Marker  string
		Vary    []string
		Example map[string]any
	}](embeddedYAML)

	//go:embed strings.yaml
	stringsYAML []byte
	stringForms = table[struct{ For, Value string }](stringsYAML)

	// amount matches a quantity, a duration or a percentage.
	amount = regexp.MustCompile(`^\d+(\.\d+)?[a-zA-Z%]*$`)
)

func table[Row any](data []byte) (rows []Row) {
	_ = yaml.Unmarshal(data, &rows) // The tests read these files too.
	return rows
}

// edits returns the values to try in place of current, which is nil if the field is not set.
// In that case the first is an ordinary value for the field.
func (f *field) edits(path string, current any) (edits []edit) {
	add := func(how string, value any) { edits = append(edits, edit{path + ": " + how, value}) }
	setTo := func(values ...any) {
		for _, value := range values {
			if value != nil {
				add(fmt.Sprint("set to ", value), value)
			}
		}
	}
	if _, isList := current.([]any); isList && f.Items == nil && f.Properties != nil {
		f = &field{Type: "array", Items: f} // WithValues has named a path through a list that no schema describes.
	}
	switch {
	case f.given != nil:
		setTo(f.given...)
	case f.Enum != nil:
		setTo(f.Enum...)
	case f.Type == "boolean":
		setTo(true, false)
	case f.Type == "integer" || f.Type == "number" || f.IntOrString && f.Pattern == "":
		n, _ := strconv.ParseFloat(fmt.Sprint(cmp.Or[any](current, f.Default, f.Minimum, 1)), 64)
		add("change", n+1)
		add("change", n-1)
		setTo(0, f.Minimum, f.Maximum)
	case f.Type == "object":
		return f.objectEdits(path, current)
	case f.Type == "array":
		items, _ := cmp.Or(current, f.Default).([]any)
		if extra := f.Items.example(path); extra != nil {
			add("grow", append(slices.Clip(items), extra))
		}
		if len(items) > 0 {
			add("empty", []any{})
			add("shrink", items[1:])
		} else if items = []any{nil}; f.Items.Type != "object" {
			break // The new item has no fields to vary.
		}
		for _, e := range f.Items.edits(path, items[0]) {
			edits = append(edits, edit{e.name, append([]any{e.value}, items[1:]...)})
		}
	default:
		text, _ := cmp.Or(current, f.Default).(string)
		if amount.MatchString(text) {
			add("change", "1"+text)
		}
		for _, form := range stringForms {
			if fits, _ := regexp.MatchString(form.For, strings.ToLower(f.Format+" "+f.Pattern+" "+text+" "+path)); fits {
				add("change", form.Value)
			}
		}
		add("change", text+"vary")
		for _, form := range stringForms { // One may happen to satisfy the pattern or the webhook.
			add("change", form.Value)
		}
	}
	return edits
}

// example returns an ordinary value for f, or nil if none is known.
func (f *field) example(path string) any { return append(f.edits(path, nil), edit{})[0].value }

func (f *field) objectEdits(path string, current any) (edits []edit) {
	fields, isSet := cmp.Or(current, f.Default).(map[string]any)
	// A map is like an object whose fields are one of its keys and a new one.
	if values := f.AdditionalProperties; values != nil {
		f = &field{Properties: maps.Clone(f.Properties)}
		newKey := "vary"
		if values.IntOrString {
			newKey = "ephemeral-storage" // It is a list of resources, which has no free keys.
		}
		f.property(newKey, values)
		f.property(append(slices.Sorted(maps.Keys(fields)), newKey)[0], values)
		edits = []edit{{path + ": empty", map[string]any{}}}
	}
	names, example := slices.Sorted(maps.Keys(f.Properties)), map[string]any{}
	for _, name := range append(f.Required, "name") {
		if f.Properties[name] != nil && !isSet {
			example[name] = f.Properties[name].example(path + "." + name)
		}
	}
	for _, known := range embeddedTypes {
		if !slices.ContainsFunc(append(known.Vary, known.Marker), func(name string) bool { return f.Properties[name] == nil }) {
			names = slices.DeleteFunc(names, func(name string) bool {
				return !f.Properties[name].wanted && (!isSet || !slices.Contains(known.Vary, name))
			})
			example = known.Example
		}
	}
	if !isSet {
		if fields = example; example == nil {
			return nil
		}
		edits = []edit{{path + ": set", example}}
	}
	for _, name := range names {
		inner := strings.TrimPrefix(path+"."+name, ".")
		variants := f.Properties[name].edits(inner, fields[name])
		if path != "" { // A spec that is not set would sidestep all its validation.
			variants = append(variants, edit{inner + ": unset", nil})
		}
		for _, e := range variants {
			edited := maps.Clone(fields)
			if edited[name] = e.value; e.value == nil {
				delete(edited, name)
			}
			edits = append(edits, edit{e.name, edited})
		}
	}
	return edits
}
