package crashtest

import (
	"encoding/json"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"sigs.k8s.io/yaml"
)

// firstChoices returns the first alternative of each edit of a field, as "name => value".
func firstChoices(t *testing.T, schema, current string) (choices []string) {
	var f field
	var value any
	if err := yaml.Unmarshal([]byte(schema), &f); err != nil {
		t.Fatal(err)
	}
	if err := yaml.Unmarshal([]byte(current), &value); err != nil {
		t.Fatal(err)
	}
	before, _ := json.Marshal(value)
	for _, e := range slices.CompactFunc(f.edits("f", value), func(a, b edit) bool { return a.name == b.name }) {
		// An edit that changes nothing is dropped after its dry run.
		if data, _ := json.Marshal(e.value); string(data) != string(before) {
			choices = append(choices, e.name+" => "+strings.ReplaceAll(string(data), `"`, ""))
		}
	}
	if after, _ := json.Marshal(value); string(after) != string(before) {
		t.Errorf("the sample has become %s", after)
	}
	return choices
}

func TestEditsAreDerivedFromTheSchema(t *testing.T) {
	const text = "{type: string}"
	for _, test := range []struct {
		name, schema, current string
		want                  []string
	}{
		{"bounds", "{type: integer, minimum: 2, maximum: 9}", "3", []string{"f: change => 4", "f: set to 0 => 0", "f: set to 2 => 2", "f: set to 9 => 9"}},
		{"a default", "{type: integer, default: 7}", "", []string{"f: change => 8", "f: set to 0 => 0"}},
		{"an enum", "{type: string, enum: [a, b, c]}", "a", []string{"f: set to b => b", "f: set to c => c"}},
		{"a boolean", "{type: boolean}", "", []string{"f: set to true => true", "f: set to false => false"}},
		{"a name", text, "web", []string{"f: change => webvary"}},
		{"a duration", text, "30s", []string{"f: change => 130s"}},
		{"a quantity", "{x-kubernetes-int-or-string: true, pattern: KMGTPE}", "", []string{"f: change => 3Gi"}},
		{"a number or a name", "{x-kubernetes-int-or-string: true}", "80", []string{"f: change => 81", "f: set to 0 => 0"}},
		{"a URL leads nowhere", text, "http://127.0.0.1:80", []string{"f: change => https://vary.invalid"}},
		{"a list", "{type: array, items: " + text + "}", "[a, b]",
			[]string{"f: grow => [a,b,vary]", "f: empty => []", "f: shrink => [b]", "f: change => [avary,b]"}},
		{"a list that is not set", "{type: array, items: " + text + "}", "", []string{"f: grow => [vary]"}},
		{"a map", "{type: object, additionalProperties: " + text + "}", "{a: b}",
			[]string{"f: empty => {}", "f.a: change => {a:bvary}", "f.a: unset => {}", "f.vary: change => {a:b,vary:vary}"}},
		{"an object that is not set", "{type: object, required: [timeout], properties: {timeout: " + text + ", b: {type: string, enum: [c]}}}", "",
			[]string{"f: set => {timeout:90s}", "f.b: set to c => {b:c,timeout:90s}", "f.b: unset => {timeout:90s}", "f.timeout: change => {timeout:190s}", "f.timeout: unset => {}"}},
		{"an embedded type", "{type: object, properties: {key: " + text + ", effect: " + text + ", tolerationSeconds: {type: integer}}}", "{key: a}",
			[]string{"f.key: change => {key:avary}", "f.key: unset => {}"}},
		{"an embedded type that is not set", "{type: object, properties: {key: " + text + ", tolerationSeconds: {type: integer}}}", "",
			[]string{"f: set => {key:vary,operator:Exists}"}},
		{"an embedded type that cannot stand alone", "{type: array, items: {type: object, properties: {mountPropagation: " + text + "}}}", "", nil},
	} {
		if diff := cmp.Diff(test.want, firstChoices(t, test.schema, test.current)); diff != "" {
			t.Errorf("%s (-want +got):\n%s", test.name, diff)
		}
	}
}

func TestTheTablesAreRead(t *testing.T) {
	if len(embeddedTypes) != strings.Count(string(embeddedYAML), "marker: ") || len(stringForms) != strings.Count(string(stringsYAML), "value: ") {
		t.Errorf("only %d types and %d forms were read", len(embeddedTypes), len(stringForms))
	}
	for _, form := range stringForms {
		if _, err := regexp.Compile(form.For); err != nil || form.For == "" || form.Value == "" {
			t.Errorf("%+v: %v", form, err)
		}
	}
}
