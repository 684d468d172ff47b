package schema

import (
	"bytes"
	"testing"

	"go.yaml.in/yaml/v3"
)

// The package ignores a misspelt property, so a test must catch it.
func TestBuiltinTableHasOnlyKnownProperties(t *testing.T) {
	decoder := yaml.NewDecoder(bytes.NewReader(builtinYAML))
	decoder.KnownFields(true)
	var table map[string]Builtin
	if err := decoder.Decode(&table); err != nil {
		t.Fatal(err)
	}
	for name, b := range table {
		for field, rule := range b.Fields {
			switch rule.Option {
			case WithKey, WithSet, WithGranular, atomic:
			default:
				t.Errorf("%s.%s: unknown option %q", name, field, rule.Option)
			}
		}
	}
}
